"""Opening a cost matrix in any of the forms that users keep one."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..io.arrays import as_array, checked_graph, comes_from, is_a, is_path, is_sparse, xarray_data
from ..io.formats import read_stamp
from ..io.hdf5 import Hdf5Array
from ..io.limits import MOST_CHUNKS, POINT_BYTES, check_memory, sides
from ..io.location import Location, Options, is_url
from ..io.npy import NpyMatrix
from ..io.opening import SPARSE_ADVICE, find_array, open_node, reopen
from ..io.packing import read_packing, zarr_attributes
from .cost import TILE, Adjustment, Cost, Source
from .matrices import Chunked, InMemory, Stored


def open_cost(
    path: Any,
    *,
    component: str | None = None,
    storage_options: Options = None,
    missing_chunks: str = "error",
) -> Cost:
    """Open a stored cost, with options that a bare path cannot carry.

    Parameters
    ----------
    path
        A path or URL of a zarr array, a zarr group, a zipped store or a `.npy` file; or an open
        zarr array or group, HDF5 dataset, xarray array or Dask array.
    component
        The array to take from a group that holds more than one matrix.
    storage_options
        For fsspec, if `path` is a URL. They appear in no result, log or message.
    missing_chunks
        "error", or "fill" for a store whose writer left out chunks that hold only the fill
        value. zarr does that by default, and such a chunk looks the same as a lost one.
    """
    cost, details = open_matrix(path, component, storage_options, missing_chunks)
    if details.get("holds", "cost") != "cost":
        advice = "; pass Kernel(path), or --kernel" if details["holds"] == "kernel" else ""
        raise ValueError(f"this store holds a {details['holds']}, not a cost{advice}")
    return cost


def open_matrix(
    M: Any, component: str | None = None, options: Options = None, missing_chunks: str = "error"
) -> tuple[Cost, dict[str, Any]]:
    """Any matrix, and the stamp on its store if we wrote that."""
    if missing_chunks not in ("error", "fill"):
        raise ValueError(f"missing_chunks must be 'error' or 'fill', not {missing_chunks!r}")
    if options and not is_url(M):
        raise ValueError("storage_options apply only to a URL, such as s3://bucket/cost.zarr")
    allow_missing = missing_chunks == "fill"
    if is_path(M):
        location = Location.of(M, options)
        if not repr(location).lower().endswith(".npy"):
            return _from_zarr(open_node(location), location, component, allow_missing)
    elif is_a(M, "zarr", "Array", "Group"):
        return _from_zarr(*reopen(M), component, allow_missing)
    if component is not None:
        raise ValueError("component applies only to a zarr group")
    if is_path(M):
        return _from_npy(location), {}
    return _from_object(M, allow_missing), {}


def _from_zarr(
    node: Any, location: Location, component: str | None, allow_missing: bool
) -> tuple[Cost, dict[str, Any]]:
    from ..io.checked import CheckedArray, ZeroIsMissing

    array = find_array(node, location, component)
    _check_shape(array.shape)
    place, attributes = location / array.path, zarr_attributes(array)
    reader = CheckedArray
    if (
        array.metadata.zarr_format == 2
        and "_ARRAY_DIMENSIONS" in attributes
        and array.fill_value == 0
    ):
        reader, attributes = ZeroIsMissing, dict(array.attrs)
    matrix = reader(array, place, allow_missing)
    small = math.prod(matrix.stored_chunks) <= TILE
    source = Stored(matrix, matrix.stored_chunks if small else matrix.chunks)
    cost = _unpacked(source, attributes, array.dtype, place)
    if not location.url.startswith("unnamed://"):
        recipe = {"path": repr(location), "component": array.path or None}
        cost = replace(
            cost, recipe={**recipe, "missing_chunks": "fill" if allow_missing else "error"}
        )
    return cost, read_stamp(array.attrs, location)


def _from_npy(location: Location) -> Cost:
    if not location.exists():
        raise FileNotFoundError(f"{location} does not exist")
    matrix = NpyMatrix(location)
    _check_shape(matrix.shape)
    _check_points(location, matrix.shape)
    # Any box can be read, but one that runs along the file reads faster.
    n, m = matrix.shape
    block = (1, min(m, 2**15)) if matrix.by_rows else (min(n, 2**15), 1)
    return Cost(Stored(matrix, block), recipe={"path": repr(location)})


def _from_object(M: Any, allow_missing: bool) -> Cost:
    attributes: Mapping[str, Any] = {}
    if comes_from(M, "xarray"):
        if not hasattr(M, "variable"):
            raise ValueError(f"M is an xarray Dataset; pass one of {list(M.data_vars)}")
        attributes, M = M.attrs, xarray_data(M)
    if is_sparse(M):
        raise ValueError(f"M is sparse, and {SPARSE_ADVICE}")
    if comes_from(M, "anndata"):
        raise ValueError("M is an AnnData; pass the matrix that is the cost, or a PointCloud")
    if comes_from(M, "h5py"):
        if not hasattr(M, "chunks"):
            raise ValueError(f"M is an HDF5 group; pass one of its datasets: {', '.join(M)}")
        _check_shape(M.shape or ())
        _check_points("M", M.shape)
        stored = Stored(Hdf5Array(M, allow_missing), M.chunks or (1, M.shape[1]))
        return _unpacked(stored, M.attrs, M.dtype, "M")
    if not is_a(M, "dask.array", "Array"):
        values = as_array(M, "M")
        _check_shape(values.shape)
        return _unpacked(InMemory(values), attributes, values.dtype, "M")
    if np.isnan(M.shape).any():
        raise ValueError("M has unknown chunk sizes; call M.compute_chunk_sizes() first")
    _check_shape(M.shape)
    if M.npartitions > MOST_CHUNKS:
        raise ValueError(
            f"M has {M.npartitions:,} chunks, and the limit is {MOST_CHUNKS:,}. Make it with "
            "larger chunks, of about a million entries"
        )
    source = Chunked(checked_graph(M, allow_missing, unpack=not attributes))
    return _unpacked(source, attributes, M.dtype, "M")


def _check_points(name: object, shape: tuple[int, ...]) -> None:
    """For a file without chunks, whose every row or column gets an entry in a list of blocks."""
    check_memory(POINT_BYTES * sum(shape), f"{name}, of shape {sides(shape)},")


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"M must be a matrix with rows and columns, but has shape {tuple(shape)}")


def _unpacked(source: Source, attributes: Mapping[str, Any], stored: Any, name: object) -> Cost:
    if packing := read_packing(attributes, stored, name):
        return Cost(source).adjusted(Adjustment(packing.label, packing.unpack))
    return Cost(source)
