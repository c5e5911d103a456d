"""Finding the one array that a path or a zarr object stands for."""

from __future__ import annotations

import zipfile
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from .formats import STAMP, read_stamp
from .location import Location, Options, PathLike

if TYPE_CHECKING:
    import zarr
    from zarr.abc.store import Store

    from .checked import CheckedArray

    Node = zarr.Array[Any] | zarr.Group

SPARSE_ADVICE = (
    "a sparse matrix does not say what its absent entries cost. If they are forbidden pairs, pass "
    "Pairs(M), with M as a SciPy matrix. If they cost 0, make it dense"
)
_NAME_COMPONENT = "Name one with component= or --component, or add its name to the path"


def open_array(
    source: PathLike | Node,
    component: str | None = None,
    options: Options = None,
    allow_missing: bool = False,
    dimensions: tuple[int, ...] = (2,),
    advice: str = _NAME_COMPONENT,
) -> CheckedArray:
    """A zarr array; or a group's `component`, or its only array with so many `dimensions`."""
    import zarr

    from .checked import CheckedArray

    if isinstance(source, zarr.Array | zarr.Group):
        node, root = source, locate(source.store)
        # A relative path means something else on a worker, and a writable zip is emptied there.
        if type(node.store) in (zarr.storage.LocalStore, zarr.storage.ZipStore):
            node = open_node(root, node.path)
    else:
        node = open_node(root := Location.of(source, options), wait=False)  # it may be mistyped
    if isinstance(node, zarr.Group):
        if (found := read_stamp(node.attrs, root)) and component is None:
            raise ValueError(f"{root} holds a {found['format']}, not an array")
        node = _choose(node, root, component, dimensions, advice)
    elif component is not None:
        raise ValueError(f"{root} is a single array, so it has no {component!r}")
    if not isinstance(node, zarr.Array):
        reason = SPARSE_ADVICE if _is_sparse(node) else "it is a group, not an array"
        raise ValueError(f"cannot use {root / node.path}: {reason}")
    if not (found := read_stamp(node.attrs, root)).get("complete", True):
        raise ValueError(f"{root} is incomplete: its writing was cut short. Write it again")
    if found.get("labels"):  # they can take megabytes, and every task is sent this array
        metadata = node.metadata.update_attributes({**node.attrs, STAMP: found | {"labels": True}})
        node = zarr.Array(zarr.AsyncArray(metadata, node.store_path))
    return CheckedArray(node, root, allow_missing)


def open_own(root: Location, path: str = "") -> CheckedArray:
    """An array that this package wrote with all its chunks, so that a missing one is lost."""
    from .checked import CheckedArray

    array: Any = open_node(root, path)
    return CheckedArray(array, root, allow_missing=False, ours=True)


def open_node(location: Location, path: str = "", wait: bool = True) -> Node:
    """Open an array or a group, read-only and afresh. With `wait`, outlast a brief outage."""
    import zarr

    try:
        with location.discreetly():
            read = partial(zarr.open, location.store(), mode="r", path=path, use_consolidated=False)
        return location.request(read, wait=wait)
    except (FileNotFoundError, zipfile.BadZipFile, ValueError, KeyError) as error:
        location.existing()  # asked last, since an HTTP server may deny that any folder exists
        raise ValueError(
            f"{location / path} is not a zarr array or group, or its writing was cut short"
        ) from error


def locate(store: Store) -> Location:
    """Where a zarr store is. One that has no path gets a name for messages."""
    from zarr.storage import FsspecStore, LocalStore, ZipStore

    if isinstance(store, LocalStore | ZipStore):
        return Location.of(store.root if isinstance(store, LocalStore) else store.path)
    if isinstance(store, FsspecStore):
        options = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
        return Location.of(store.fs.unstrip_protocol(store.path), options)
    return Location(f"unnamed://{type(store).__name__}")


def dimension_names(node: Node) -> tuple[str, ...]:
    """The names of an array's axes, in either of the ways that xarray stores them."""
    names: Any = getattr(node.metadata, "dimension_names", None)
    return tuple(names or dict[str, Any](node.attrs).get("_ARRAY_DIMENSIONS") or ())


def _choose(
    group: zarr.Group,
    location: Location,
    component: str | None,
    dimensions: tuple[int, ...],
    advice: str,
) -> Node:
    import zarr

    if component is not None and component in group:
        return group[component]
    members: dict[str, Any] = {}
    with suppress(FileNotFoundError):
        members = dict(group.members(max_depth=None))
    if not members:  # an HTTP server may list nothing, but xarray also stores a list of the arrays
        with suppress(FileNotFoundError):
            listed = zarr.open_group(group.store, mode="r", path=group.path)
            members = dict(listed.members(max_depth=None))
    fitting = [
        name
        for name, member in sorted(members.items())
        if _is_sparse(member) or getattr(member, "ndim", None) in dimensions
    ]
    # xarray names a dimension's labels after it, and lists other labels in an attribute.
    labels = {name for member in members.values() for name in dimension_names(member)}
    labels.update(*(str(m.attrs.get("coordinates", "")).split() for m in members.values()))
    candidates = [name for name in fitting if name.split("/")[-1] not in labels] or fitting
    if component is None and len(candidates) == 1:
        return group[candidates[0]]
    names = f"Candidates: {', '.join(candidates) or 'none'}"
    if component:
        raise ValueError(f"{location} has no {component!r}. {names}")
    raise ValueError(f"{location} holds {len(candidates)} possible arrays. {advice}. {names}")


def _is_sparse(node: Node) -> bool:
    return node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")
