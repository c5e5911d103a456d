"""Arrays small enough for the driver: points, weights and features."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from .graphs import checked_graph
from .hdf5 import Hdf5Array
from .kinds import comes_from, is_a, is_path, is_sparse, is_tabular
from .labels import with_index
from .limits import check_rows
from .opening import open_array
from .packing import Packing, read_packing, unpacked

if TYPE_CHECKING:
    import xarray as xr

JOINED = 2**24  # bytes that any worker has room to join


def as_array(value: object, name: str, *, allow_missing: bool = False) -> Array:
    """A real NumPy array, from anything array-like. Missing chunks are an error unless allowed."""
    loaded = _loaded(value, name, allow_missing=allow_missing)
    if np.ma.is_masked(loaded):
        raise ValueError(f"{name} has masked entries; fill them first")
    try:
        array = np.asarray(loaded)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # such as JAX's bfloat16
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def finite_array(value: object, name: str, first: int = 0) -> Array:
    """A real NumPy array, or an error that names the first entry that is NaN or infinite.

    If it is a block of a larger array, `first` is the number of its first row.
    """
    array = as_array(value, name)
    check_rows(name, array.shape, 0)  # a mapped or broadcast array may be of any size
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        at = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
        what = "NaN" if np.isnan(array[at]) else array[at]
        place = [k + first for k in at[:1]] + list(at[1:])
        raise ValueError(f"{name}[{', '.join(map(str, place))}] is {what}; it must be finite")
    return array


def xarray_data(array: "xr.DataArray", name: str) -> tuple[Any, Packing | None]:
    """The NumPy or Dask array inside an xarray array, and the packing that its attributes give."""
    packing = read_packing(array.attrs, array.dtype, name)
    on_disk = array.chunks is None and "preferred_chunks" in array.encoding
    data = (array.chunk("auto") if on_disk and array.dtype != object else array).data
    if packing and not is_a(data, "dask.array", "Array"):  # whose graph may prove it to be raw
        packing.check_repeatable(name)
    return data, packing


def _computed(array: Any) -> Any:
    """A Dask array's values. Dask would join a large image's blocks on one worker, so we do."""
    if array.ndim < 2 or array.npartitions == 1 or not array.nbytes > JOINED:
        return array.compute()
    import dask

    blocks = np.empty(array.numblocks, object)
    for k, block in enumerate(dask.compute(*array.to_delayed().ravel())):
        blocks.flat[k] = block
    masked = any(np.ma.isMaskedArray(own) for own in blocks.flat)
    return array.compute() if masked else np.block(blocks.tolist())


def _loaded(
    value: Any, name: str, declared: Packing | None = None, allow_missing: bool = False
) -> Any:
    """The values of a stored, lazy or foreign array, in a form that NumPy takes."""
    if is_sparse(value):
        advice = f"pass {name}.toarray()" if hasattr(value, "toarray") else "make it dense"
        raise ValueError(f"{name} is sparse; {advice}")
    if is_tabular(value):
        return with_index(value)
    if is_a(value, "zarr", "Array", "Group") or is_path(value):
        return open_array(value, allow_missing=allow_missing, dimensions=(1, 2)).read_decoded()
    if is_a(value, "dask.array", "Array"):
        if not np.isnan(value.shape).any():
            check_rows(name, value.shape, value.dtype.itemsize)
        return _computed(checked_graph(value, name, allow_missing, declared))
    if comes_from(value, "torch") and hasattr(value, "detach"):
        narrow = str(value.dtype).startswith(("torch.bfloat16", "torch.float8"))  # not in NumPy
        return (value.float() if narrow else value).numpy(force=True)
    if comes_from(value, "anndata") and hasattr(value, "X"):  # NumPy would index it for ever
        if (matrix := value.X) is None:
            raise ValueError(f"{name} is an AnnData with no X; pass an entry of its obsm")
        return _loaded(matrix, f"{name}.X")
    if comes_from(value, "h5py") and getattr(value, "shape", None):
        check_rows(name, value.shape, value.dtype.itemsize)
        return unpacked(Hdf5Array(value, allow_missing)[...], value.attrs, name)
    if comes_from(value, "xarray") and hasattr(value, "variable"):
        check_rows(name, value.shape, value.dtype.itemsize)
        data, packing = xarray_data(value, name)
        values = as_array(_loaded(data, name, packing, allow_missing), name)
        return packing.unpack(values) if packing else values
    return value
