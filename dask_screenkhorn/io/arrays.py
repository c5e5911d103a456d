"""Arrays small enough for the driver: points, weights and features."""

import os
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse
import zarr

from ..arrays import Array
from .checked import CheckedArray
from .location import Location, Options
from .opening import find_array, open_node, read_whole, reopen
from .packing import read_packing, unpack


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def library_of(value: object) -> str:
    """The package that defines a value's type, so that optional ones need no import."""
    return type(value).__module__.partition(".")[0]


def as_array(value: Any, name: str) -> Array:
    """A real NumPy array, from anything array-like."""
    if scipy.sparse.issparse(value):
        raise ValueError(f"{name} is sparse; pass {name}.toarray()")
    if isinstance(value, zarr.Array | zarr.Group) or is_path(value):
        value = read_zarr(value)
    elif isinstance(value, da.Array):
        check_zarr_inputs(value)
        value = value.compute()
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them first")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def finite_array(value: Any, name: str) -> Array:
    """The same, naming the first entry that is NaN or infinite."""
    array = as_array(value, name)
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        at = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
        what = "NaN" if np.isnan(array[at]) else array[at]
        raise ValueError(f"{name}[{', '.join(map(str, at))}] is {what}; it must be finite")
    return array


def read_zarr(
    source: Any,
    component: str | None = None,
    options: Options = None,
    allow_missing: bool = False,
    dimensions: tuple[int, ...] = (1, 2),
) -> Array:
    """All of a zarr array, given as an object or by its path, checked and unpacked."""
    if is_path(source):
        node = open_node(location := Location.of(source, options))
    else:
        node, location = reopen(source)
    array = find_array(node, location, component, dimensions)
    values = read_whole(array, location, allow_missing)
    return unpack(*packing, values) if (packing := read_packing(array.attrs)) else values


def check_zarr_inputs(array: da.Array) -> None:
    """Dask and xarray read a lost chunk as the fill value, so look for one before they do."""
    for layer in array.dask.layers.values():
        for value in layer.values() if layer.is_materialized() and len(layer) == 1 else ():
            # Unwrap Dask's data node and xarray's indexing adapters.
            while not isinstance(value, zarr.Array | None) and library_of(value) != "numpy":
                names = (
                    ("value", "array", "_array") if library_of(value) in ("dask", "xarray") else ()
                )
                value = next((getattr(value, n) for n in names if hasattr(value, n)), None)
            if isinstance(value, zarr.Array):
                node, location = reopen(value)
                stored = find_array(node, location, None)
                CheckedArray(stored, location / stored.path, False).check_complete()
