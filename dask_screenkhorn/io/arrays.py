"""Arrays small enough for the driver: points, weights and features."""

from __future__ import annotations

import os
import re
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from .hdf5 import Hdf5Array
from .limits import check_rows
from .location import Location, Options
from .opening import NAME_COMPONENT, find_array, open_node, read_whole, reopen
from .packing import Packing, read_packing, zarr_attributes

if TYPE_CHECKING:
    import dask.array as da
    import zarr

# The names of Dask's layers that move values and change none.
_REARRANGES = re.compile(
    r"(from-zarr|array|rechunk(-\w+)?|getitem|transpose|reshape|concatenate|stack)-[0-9a-f]+$"
)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_a(value: object, module: str, *names: str) -> bool:
    """`isinstance` without the import: nothing has a type from a module that is not loaded."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def library_of(value: object) -> str:
    """The package that defines a value's type, so that optional ones need no import."""
    return type(value).__module__.partition(".")[0]


def comes_from(value: object, library: str) -> bool:
    """Whether a package defines a value's type, or one that it derives from."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(value).__mro__)


def is_sparse(value: Any) -> bool:
    """Whether this is a sparse matrix of SciPy, pydata, torch or anndata, in memory or stored."""
    value = value._meta if is_a(value, "dask.array", "Array") else value
    if comes_from(value, "torch"):
        return str(getattr(value, "layout", "")).startswith("torch.sparse")
    if comes_from(value, "anndata"):
        return getattr(value, "format", None) in ("csr", "csc")
    if comes_from(value, "h5py"):
        return getattr(value, "attrs", {}).get("encoding-type") in ("csr_matrix", "csc_matrix")
    return is_a(value, "scipy.sparse", "sparray", "spmatrix") or library_of(value) == "sparse"


def as_array(value: Any, name: str) -> Array:
    """A real NumPy array, from anything array-like."""
    value = _loaded(value, name)
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them first")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def finite_array(value: Any, name: str) -> Array:
    """The same, naming the first entry that is NaN or infinite."""
    array = as_array(value, name)
    check_rows(name, array.shape, 0)  # a mapped or broadcast array may be of any size
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        at = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
        what = "NaN" if np.isnan(array[at]) else array[at]
        raise ValueError(f"{name}[{', '.join(map(str, at))}] is {what}; it must be finite")
    return array


def _loaded(value: Any, name: str, unpack: bool = True) -> Any:
    """The values of a stored, lazy or foreign array, in a form that NumPy takes."""
    if is_sparse(value):
        advice = f"pass {name}.toarray()" if hasattr(value, "toarray") else "make it dense"
        raise ValueError(f"{name} is sparse; {advice}")
    if is_a(value, "zarr", "Array", "Group") or is_path(value):
        return read_zarr(value)
    if is_a(value, "dask.array", "Array"):
        if not np.isnan(value.shape).any():
            check_rows(name, value.shape, value.dtype.itemsize)
        return checked_graph(value, unpack=unpack).compute()
    if comes_from(value, "torch") and hasattr(value, "detach"):
        narrow = str(value.dtype).startswith(("torch.bfloat16", "torch.float8"))  # not in NumPy
        return (value.float() if narrow else value).numpy(force=True)
    if comes_from(value, "anndata") and hasattr(value, "X"):  # NumPy would index it for ever
        if (matrix := value.X) is None:
            raise ValueError(f"{name} is an AnnData with no X; pass an entry of its obsm")
        return _loaded(matrix, f"{name}.X")
    if comes_from(value, "h5py") and getattr(value, "shape", None):
        check_rows(name, value.shape, value.dtype.itemsize)
        whole = (slice(0, size) for size in value.shape)
        return _unpacked(Hdf5Array(value, False).read(*whole), value.attrs, name)
    if comes_from(value, "xarray") and hasattr(value, "variable"):
        check_rows(name, value.shape, value.dtype.itemsize)
        values = _loaded(xarray_data(value), name, unpack=not value.attrs)
        return _unpacked(as_array(values, name), value.attrs, name)
    return value


def xarray_data(array: Any) -> Any:
    """What an xarray array wraps. One that is still on disk becomes a Dask array."""
    on_disk = array.chunks is None and "preferred_chunks" in array.encoding
    return (array.chunk("auto") if on_disk and array.dtype != object else array).data


def read_zarr(
    source: Any,
    component: str | None = None,
    options: Options = None,
    allow_missing: bool = False,
    dimensions: tuple[int, ...] = (1, 2),
    advice: str = NAME_COMPONENT,
) -> Array:
    """All of a zarr array, given as an object or by its path, checked and unpacked."""
    if is_path(source):
        node = open_node(location := Location.of(source, options))
    else:
        node, location = reopen(source)
    array = find_array(node, location, component, dimensions, advice)
    check_rows(name := location / array.path, array.shape, array.dtype.itemsize)
    return _unpacked(read_whole(array, location, allow_missing), zarr_attributes(array), name)


def _unpacked(values: Array, attributes: Any, name: object) -> Array:
    packing = read_packing(attributes, values.dtype, name)
    return packing.unpack(values) if packing else values


def checked_graph(array: da.Array, allow_missing: bool = False, unpack: bool = True) -> da.Array:
    """A Dask array whose zarr inputs are whole: Dask and xarray would fill what is lost.

    With `unpack`, one that only rearranges stored values is unpacked, as its store would be.
    """
    for found in zarr_inputs(array):
        from .checked import CheckedArray

        node, location = reopen(found)
        stored = find_array(node, location, None)
        CheckedArray(stored, location / stored.path, allow_missing).check_complete()
    packing = _packing_behind(array) if unpack else None
    return array.map_blocks(packing.unpack, dtype=packing.dtype) if packing else array


def _packing_behind(array: da.Array) -> Packing | None:
    """None for an array that computes anything, since that may be its own decoding."""
    graph, packings = array.dask, []
    for name, layer in graph.layers.items():
        if not graph.dependencies[name]:
            packings.append(next(filter(None, map(_packing_of, _constants(layer))), None))
        elif not _REARRANGES.match(str(name)):
            return None
    if any(packing != packings[0] for packing in packings):
        raise ValueError(
            "a Dask array joins stored arrays that differ in scale_factor, add_offset, _FillValue "
            "or missing_value; open each with xarray, which decodes it, and join those"
        )
    return packings[0]


def _packing_of(constant: Any) -> Packing | None:
    """That of a bare stored array. Behind xarray's adapters, it is xarray's to decode."""
    stored = constant.value if type(constant).__name__ == "DataNode" else constant
    if is_a(stored, "zarr", "Array"):
        return read_packing(zarr_attributes(stored), stored.dtype, reopen(stored)[1] / stored.path)
    if is_a(stored, "h5py", "Dataset"):
        return read_packing(stored.attrs, stored.dtype, f"{stored.file.filename}:{stored.name}")
    return None


def zarr_inputs(array: Any) -> list[zarr.Array[Any]]:
    """The zarr arrays behind a zarr, Dask or xarray array, or behind one of our readers.

    A store that a task opens for itself does not show in the graph, and is not listed.
    """
    if is_a(array, "xarray", "DataArray"):
        array = array.variable._data
    if is_a(array, "dask.array", "Array"):
        held = [value for layer in array.dask.layers.values() for value in _constants(layer)]
    else:
        held = [getattr(array, "zarr_array", array)]
    found = (value for value in map(_unwrapped, held) if is_a(value, "zarr", "Array"))
    return list({id(value): value for value in found}.values())


def _constants(layer: Any) -> list[Any]:
    """Where Dask keeps the array that it reads: in a layer of its own, or inline in each task."""
    if is_a(layer, "dask.blockwise", "Blockwise"):
        return [*layer.task.args, *(value for value, axes in layer.indices if axes is None)]
    return list(layer.values()) if layer.is_materialized() and len(layer) == 1 else []


def _unwrapped(value: Any) -> Any:
    """What Dask's data node and xarray's indexing adapters hold."""
    while library_of(value) in ("dask", "xarray"):
        names = ("value", "array", "_array")
        value = next((getattr(value, name) for name in names if hasattr(value, name)), None)
    return value
