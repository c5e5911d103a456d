"""Finding the one array that a path or a zarr object stands for."""

from __future__ import annotations

import zipfile
from typing import TYPE_CHECKING, Any

from ..arrays import Array
from .formats import read_stamp
from .location import Location

if TYPE_CHECKING:
    import zarr

    Node = zarr.Array[Any] | zarr.Group

SPARSE_ADVICE = (
    "a sparse matrix does not say what its absent entries cost. Make it dense, with 0 or inf "
    "(a forbidden pair) in their place; for a big one, do so block by block in a Dask array"
)
NAME_COMPONENT = "Name one with component= or --component, or add its name to the path"


def open_node(location: Location, path: str = "") -> Node:
    """Open an array or a group, read-only and afresh."""
    import zarr

    if not location.exists():
        raise FileNotFoundError(f"{location} does not exist")
    try:
        with location.discreetly():
            return zarr.open(location.store(), mode="r", path=path, use_consolidated=False)
    except (zarr.errors.BaseZarrError, zipfile.BadZipFile, ValueError, KeyError) as error:
        raise ValueError(
            f"{location / path} is not a zarr array or group, or its writing was cut short"
        ) from error


def reopen(node: Node) -> tuple[Node, Location]:
    """A zarr object in a form that is safe to send to workers, and where its store is."""
    from zarr.storage import FsspecStore, LocalStore, ZipStore

    store = node.store
    if isinstance(store, LocalStore | ZipStore):
        # A relative path means something else on a worker; a writable zip would be emptied there.
        location = Location.of(store.root if isinstance(store, LocalStore) else store.path)
        return open_node(location, node.path), location
    if isinstance(store, FsspecStore):
        options = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
        return node, Location.of(store.fs.unstrip_protocol(store.path), options)
    return node, Location(f"unnamed://{type(store).__name__}")


def find_array(
    node: Node,
    location: Location,
    component: str | None,
    dimensions: tuple[int, ...] = (2,),
    advice: str = NAME_COMPONENT,
) -> zarr.Array[Any]:
    """The named array of a group, or its only one with a fitting number of dimensions."""
    import zarr

    if isinstance(node, zarr.Group):
        if (found := read_stamp(node.attrs, location)) and component is None:
            raise ValueError(f"{location} holds a {found['format']}, not an array")
        node = _choose(node, location, component, dimensions, advice)
    elif component is not None:
        raise ValueError(f"{location} is a single array, so it has no {component!r}")
    if not isinstance(node, zarr.Array):
        reason = SPARSE_ADVICE if _is_sparse(node) else "it is a group, not an array"
        raise ValueError(f"cannot use {location / node.path}: {reason}")
    if not read_stamp(node.attrs, location).get("complete", True):
        raise ValueError(f"{location} is incomplete: its writing was cut short. Write it again")
    return node


def read_whole(
    array: zarr.Array[Any], location: Location, allow_missing: bool = False, ours: bool = False
) -> Array:
    """All of an array in the store at `location`, checked, as a copy in memory."""
    from .checked import CheckedArray

    return CheckedArray(array, location / array.path, allow_missing, ours).read_all()


def _choose(
    group: zarr.Group,
    location: Location,
    component: str | None,
    dimensions: tuple[int, ...],
    advice: str,
) -> Node:
    if component is not None and component in group:
        return group[component]
    candidates = {
        name: member
        for name, member in sorted(group.members(max_depth=None))
        if _is_sparse(member) or getattr(member, "ndim", None) in dimensions
    }
    if component is None and len(candidates) == 1:
        return candidates.popitem()[1]
    listed = f"Candidates: {', '.join(candidates) or 'none'}"
    if component:
        raise ValueError(f"{location} has no {component!r}. {listed}")
    raise ValueError(f"{location} holds {len(candidates)} possible arrays. {advice}. {listed}")


def _is_sparse(node: Node) -> bool:
    return node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")
