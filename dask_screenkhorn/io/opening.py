"""Finding the one array that a path or a zarr object stands for, and the labels along its axes."""

from __future__ import annotations

import posixpath
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..arrays import Array
from .formats import read_stamp
from .kinds import is_path
from .limits import check_rows
from .location import Location, Options
from .packing import unpacked, zarr_attributes

if TYPE_CHECKING:
    import xarray as xr
    import zarr

    from .checked import CheckedArray

    Node = zarr.Array[Any] | zarr.Group

SPARSE_ADVICE = (
    "a sparse matrix does not say what its absent entries cost. Make it dense, with 0 or inf "
    "(a forbidden pair) in their place; for a big one, do so block by block in a Dask array"
)
NAME_COMPONENT = "Name one with component= or --component, or add its name to the path"
_MEANING = ("units", "calendar", "dtype")  # the attributes by which xarray decodes times


@dataclass(frozen=True)
class StoredArray:
    """A zarr array in the store at `root`."""

    array: zarr.Array[Any]
    root: Location
    allow_missing: bool = False

    @classmethod
    def open(
        cls,
        source: Any,
        component: str | None = None,
        options: Options = None,
        allow_missing: bool = False,
        dimensions: tuple[int, ...] = (2,),
        advice: str = NAME_COMPONENT,
    ) -> StoredArray:
        """The named array of a group, or its only one with a fitting number of dimensions."""
        import zarr

        if is_path(source):
            node = open_node(root := Location.of(source, options))
        else:
            node, root = _reopen(source)
        if isinstance(node, zarr.Group):
            if (found := read_stamp(node.attrs, root)) and component is None:
                raise ValueError(f"{root} holds a {found['format']}, not an array")
            node = _choose(node, root, component, dimensions, advice)
        elif component is not None:
            raise ValueError(f"{root} is a single array, so it has no {component!r}")
        if not isinstance(node, zarr.Array):
            reason = SPARSE_ADVICE if _is_sparse(node) else "it is a group, not an array"
            raise ValueError(f"cannot use {root / node.path}: {reason}")
        if not read_stamp(node.attrs, root).get("complete", True):
            raise ValueError(f"{root} is incomplete: its writing was cut short. Write it again")
        return cls(node, root, allow_missing)

    @property
    def location(self) -> Location:
        return self.root / self.array.path

    def checked(self) -> CheckedArray:
        from .checked import CheckedArray

        return CheckedArray(self.array, self.location, self.allow_missing)

    def read(self) -> Array:
        """All the values, checked and decoded."""
        check_rows(self.location, self.array.shape, self.array.dtype.itemsize)
        return unpacked(self.checked().read_all(), zarr_attributes(self.array), self.location)

    def coordinates(self) -> xr.Dataset | None:
        """The labels of the array's dimensions, if xarray stored any beside it."""
        found = {
            name: coordinate
            for name, size in zip(self.dimensions, self.array.shape, strict=False)
            if name and (coordinate := self._coordinate(name, size))
        }
        if not found:
            return None
        import xarray as xr

        return xr.decode_cf(xr.Dataset(coords=found), mask_and_scale=False)

    @property
    def dimensions(self) -> tuple[str, ...]:
        return _dimensions(self.array)

    def _coordinate(self, name: str, size: int) -> tuple[str, Array, dict[str, Any]] | None:
        """xarray keeps a dimension's labels in the array of the same name, in the same group."""
        import zarr

        store, root = (self.array.store, self.root) if self.array.path else self._parent()
        path = posixpath.join(posixpath.dirname(self.array.path), name)
        try:
            with root.discreetly():
                array = zarr.open_array(
                    store, path=path, mode="r", zarr_format=self.array.metadata.zarr_format
                )
        except (FileNotFoundError, zarr.errors.BaseZarrError):
            return None
        if _dimensions(array) != (name,):
            return None
        if array.shape != (size,):
            raise ValueError(
                f"{self.location} has {size:,} entries along {name!r}, but {array.shape[0]:,} "
                "labels for them. Write the store again"
            )
        # xarray leaves out a chunk that holds only the fill value, such as a lone label 0. A
        # chunk that is lost shows as repeated labels.
        values = StoredArray(array, root, True).read()
        if len(set(values.astype(str) if values.dtype.kind == "f" else values)) < size:
            values = StoredArray(array, root, self.allow_missing).read()
        return name, values, {k: v for k, v in array.attrs.items() if k in _MEANING}

    def _parent(self) -> tuple[Any, Location]:
        """The store above an array that was opened by its own path."""
        from zarr.storage import FsspecStore, LocalStore

        store = self.array.store
        if isinstance(store, LocalStore):
            store = LocalStore(store.root.resolve().parent, read_only=True)
        elif isinstance(store, FsspecStore):
            store = FsspecStore(store.fs, True, posixpath.dirname(store.path))
        return store, locate(store)


def open_node(location: Location, path: str = "") -> Node:
    """Open an array or a group, read-only and afresh."""
    import zarr

    try:
        with location.discreetly():
            return zarr.open(location.store(), mode="r", path=path, use_consolidated=False)
    except (FileNotFoundError, zipfile.BadZipFile, ValueError, KeyError) as error:
        if not location.exists():
            raise FileNotFoundError(f"{location} does not exist") from None
        raise ValueError(
            f"{location / path} is not a zarr array or group, or its writing was cut short"
        ) from error


def locate(store: Any) -> Location:
    """Where a zarr store is. One that has no path gets a name for messages."""
    from zarr.storage import FsspecStore, LocalStore, ZipStore

    if isinstance(store, LocalStore | ZipStore):
        return Location.of(store.root if isinstance(store, LocalStore) else store.path)
    if isinstance(store, FsspecStore):
        options = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
        return Location.of(store.fs.unstrip_protocol(store.path), options)
    return Location(f"unnamed://{type(store).__name__}")


def _reopen(node: Node) -> tuple[Node, Location]:
    """A zarr object in a form that is safe to send to workers, and where its store is.

    A relative path means something else on a worker, and a writable zip would be emptied there.
    """
    from zarr.storage import LocalStore, ZipStore

    root = locate(node.store)
    return open_node(root, node.path) if type(node.store) in (LocalStore, ZipStore) else node, root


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
    candidates = [
        name
        for name, member in sorted(members.items())
        if _is_sparse(member) or getattr(member, "ndim", None) in dimensions
    ]
    candidates = [name for name in candidates if not _is_coordinate(members[name])] or candidates
    if component is None and len(candidates) == 1:
        return group[candidates[0]]
    names = f"Candidates: {', '.join(candidates) or 'none'}"
    if component:
        raise ValueError(f"{location} has no {component!r}. {names}")
    raise ValueError(f"{location} holds {len(candidates)} possible arrays. {advice}. {names}")


def _dimensions(node: Any) -> tuple[str, ...]:
    """The names of an array's axes, as either zarr format stores them."""
    names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names or ())


def _is_coordinate(node: Node) -> bool:
    return _dimensions(node) == (node.basename,)


def _is_sparse(node: Node) -> bool:
    return node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")
