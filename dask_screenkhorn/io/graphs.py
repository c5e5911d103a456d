"""Dask arrays that read from zarr or HDF5: making their reads strict, and decoding packed values.

One rule says when a packed store's values are decoded: only if the Dask array provably holds them
unchanged. An array that computes on the packed numbers may or may not have decoded them, so it is
refused. The proof is a run of the graph on stand-ins for the stores, which can be moved but not
computed with.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .hdf5 import Hdf5Array
from .kinds import is_a, library_of
from .opening import open_array
from .packing import Packing, read_packing, zarr_attributes

if TYPE_CHECKING:
    import dask.array as da
    import zarr

_CONTAINERS = (tuple, list, dict, set, frozenset, slice, partial, str, int, float, type(None))
_MOVES = (
    np.concatenate,
    np.expand_dims,
    np.reshape,
    np.squeeze,
    np.swapaxes,
    np.take,
    np.transpose,
)


def checked_graph(
    array: da.Array, name: str, allow_missing: bool = False, declared: Packing | None = None
) -> da.Array:
    """The same array with strict reads, and decoded if it holds the values of packed stores.

    `declared` is the packing in the attributes of an xarray array. The caller decodes by that.
    """
    everything = _Parts(array)
    if not (declared or any(map(_is_store, everything.leaves))):
        return array
    parts = _Parts(array, ("dask",))  # where a store that xarray reads is inside one of its objects
    packings = {id(leaf): _packing_of(leaf, declared) for leaf in parts.leaves}
    packed = [packing for packing in packings.values() if packing]
    unchanged = bool(packed) and _only_rearranges(parts, {k for k in packings if packings[k]})
    if not unchanged and any(packings[id(leaf)] for leaf in filter(_is_store, parts.leaves)):
        raise ValueError(
            f"{name} is computed from the raw numbers of a store that has a scale_factor, "
            "add_offset, _FillValue or missing_value, so it may or may not be decoded. Pass the "
            "store itself, or open it with xarray, which decodes it, and compute on that"
        )
    if unchanged and any(packing != packed[0] for packing in packed):
        raise ValueError(
            f"{name} joins stored arrays that differ in scale_factor, add_offset, _FillValue or "
            "missing_value; open each with xarray, which decodes it, and join those"
        )
    if declared and not unchanged:
        declared.check_repeatable(name)
    array = everything.rebuilt(lambda leaf: _checked(leaf, allow_missing))
    if unchanged and not declared:
        return array.map_blocks(packed[0].unpack, dtype=packed[0].dtype)
    return array


def zarr_inputs(array: da.Array) -> list[zarr.Array[Any]]:
    """The zarr arrays that a result of `checked_graph` reads.

    A store that a task opens for itself does not show in the graph, and is not listed.
    """
    return [leaf.store.array for leaf in _Parts(array).leaves if is_a(leaf, "zarr", "Array")]


class _Parts(pickle.Pickler):
    """A Dask array taken apart, so that it can be put together with other stores in it.

    Pickling is the one public way to reach all that a graph holds, however it was fused or wrapped.
    It enters only containers and the objects of `libraries`. The `leaves` are kept, not copied.
    """

    def __init__(self, array: object, libraries: tuple[str, ...] = ("dask", "xarray")) -> None:
        self._file, self._libraries = io.BytesIO(), libraries
        self._leaves: dict[int, Any] = {}
        super().__init__(self._file)
        self.dump(array)
        self.leaves = list(self._leaves.values())

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, _CONTAINERS) or library_of(value) in self._libraries:
            return None
        self._leaves[id(value)] = value
        return id(value)

    def rebuilt(self, replacement: Callable[[Any], Any]) -> da.Array:
        leaves = {key: replacement(value) for key, value in self._leaves.items()}

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: int) -> Any:
                return leaves[key]

        return Unpickler(io.BytesIO(self._file.getvalue())).load()


def _is_store(value: Any) -> bool:
    """Whether this is a user's zarr array or HDF5 dataset, and not one that `_checked` made."""
    if is_a(value, "zarr", "Array"):
        return library_of(value.store) != __name__.partition(".")[0]
    return is_a(value, "h5py", "Dataset")


def _checked(leaf: Any, allow_missing: bool) -> Any:
    if not _is_store(leaf):
        return leaf
    if is_a(leaf, "h5py", "Dataset"):
        return Hdf5Array(leaf, allow_missing)
    return open_array(leaf, allow_missing=allow_missing).strict


def _packing_of(leaf: Any, declared: Packing | None) -> Packing | None:
    """The packing of a store, or of one that xarray reads without decoding it."""
    if _is_store(leaf):
        attributes = zarr_attributes(leaf) if is_a(leaf, "zarr", "Array") else leaf.attrs
        return read_packing(attributes, leaf.dtype, f"the stored array {leaf.name}")
    if library_of(leaf) != "xarray" or not hasattr(leaf, "dtype"):
        return None
    stores = filter(_is_store, _Parts(leaf).leaves)
    raw = [store for store in stores if store.dtype == leaf.dtype and leaf.dtype.kind in "iu"]
    return declared or (_packing_of(raw[0], None) if raw else None)


class _StandIn(np.ndarray):
    """An array whose entries have no bytes. It can be sliced, turned and joined, and no more."""

    def __setitem__(self, *_: Any) -> None:
        raise TypeError

    def __array_function__(self, function: Any, *arguments: Any) -> Any:
        if function not in _MOVES:
            raise TypeError
        return super().__array_function__(function, *arguments).view(_StandIn)


def _require_stand_in(block: object) -> None:
    if not isinstance(block, _StandIn):
        raise TypeError


def _only_rearranges(parts: _Parts, stores: set[int]) -> bool:
    """Whether each entry of an array is an unchanged entry of the leaves that have these ids."""
    import dask

    try:
        trial = parts.rebuilt(lambda leaf: _StandIn(leaf.shape, []) if id(leaf) in stores else leaf)
        trial = trial.map_blocks(_require_stand_in, meta=np.empty(0))
        dask.get(trial.dask, trial.__dask_keys__(), callbacks=())
    except Exception:  # whatever a task raises when it computes on a stand-in
        return False
    return True
