"""Opening a cost matrix in any of the forms that users keep one."""

import math
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from ..io.arrays import as_array, xarray_data
from ..io.formats import read_stamp
from ..io.graphs import checked_graph
from ..io.hdf5 import Hdf5Array
from ..io.kinds import MatrixLike, comes_from, is_a, is_path, is_sparse
from ..io.labels import labels_of, stored_labels, with_index
from ..io.limits import MOST_CHUNKS, POINT_BYTES, check_memory, sides
from ..io.location import Location, Options, is_url
from ..io.npy import NpyMatrix
from ..io.opening import SPARSE_ADVICE, open_array
from ..io.packing import Packing, read_packing, zarr_attributes
from ..runtime.source import TILE, Adjustment, Matrix, Source
from .cost import Cost
from .matrices import Chunked, InMemory, Stored
from .tiled import TiledCost

if TYPE_CHECKING:
    from ..io.checked import CheckedArray

#: A `Cost`, an array of any kind that `open_cost` takes, or the path or URL of a stored one.
CostLike: TypeAlias = Union[Cost, "MatrixLike"]


def as_cost(M: CostLike, storage_options: Options = None) -> Cost:
    """Convert any form of `M` to a `Cost`, without a pass over its entries."""
    if isinstance(M, Cost):
        return M
    if is_a(M, "anndata", "AnnData"):
        raise ValueError("M is an AnnData, which holds points; pass PointCloud(source, target)")
    return open_cost(M, storage_options=storage_options if is_url(M) else None)


def open_cost(
    path: MatrixLike,
    *,
    component: str | None = None,
    storage_options: Options = None,
    missing_chunks: str = "error",
) -> TiledCost:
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
    M: Any,
    component: str | None = None,
    options: Options = None,
    missing_chunks: str = "error",
) -> tuple[TiledCost, dict[str, Any]]:
    """Open a cost, a kernel or a plan. Also give its store's stamp, if this package wrote it."""
    if isinstance(M, Cost):
        raise ValueError(f"{M!r} is a cost already; give it to a solver as it is")
    if missing_chunks not in ("error", "fill"):
        raise ValueError(f"missing_chunks must be 'error' or 'fill', not {missing_chunks!r}")
    if options and not is_url(M):
        raise ValueError("storage_options apply only to a URL, such as s3://bucket/cost.zarr")
    allow_missing = missing_chunks == "fill"
    is_npy = is_path(M) and repr(Location.of(M)).lower().endswith(".npy")
    if is_a(M, "zarr", "Array", "Group") or (is_path(M) and not is_npy):
        stored = open_array(M, component, options, allow_missing)
        return _from_zarr(stored), read_stamp(stored.zarr_array.attrs, stored.root)
    if component is not None:
        raise ValueError("component applies only to a zarr group")
    if is_npy:
        return _from_npy(Location.of(M, options)), {}
    M = with_index(M)
    return TiledCost(_from_object(M, allow_missing), None, (labels_of(M, 0), labels_of(M, 1))), {}


def _from_zarr(matrix: "CheckedArray") -> TiledCost:
    array, attributes = matrix.zarr_array, zarr_attributes(matrix.zarr_array)
    _check_shape(array.shape)
    by_xarray = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes
    if by_xarray and array.fill_value == 0:
        matrix.zero_is_missing, attributes = True, dict(array.attrs)
    small = math.prod(matrix.stored_chunks) <= TILE
    source = Stored(matrix, matrix.stored_chunks if small else matrix.chunks)
    unpacked = _unpacked(source, read_packing(attributes, array.dtype, matrix.location))
    recipe = {"path": repr(matrix.root), "component": array.path or None}
    recipe["missing_chunks"] = "fill" if matrix.allow_missing else "error"
    named = not matrix.root.url.startswith("unnamed://")
    return TiledCost(unpacked, recipe if named else None, stored_labels(matrix))


def _from_npy(location: Location) -> TiledCost:
    matrix = NpyMatrix(location.existing())
    _check_shape(matrix.shape)
    _check_points(location, matrix.shape)
    # Any box can be read, but one that runs along the file reads faster.
    n, m = matrix.shape
    block = (1, min(m, 2**15)) if matrix.by_rows else (min(n, 2**15), 1)
    return TiledCost(Matrix(Stored(matrix, block)), {"path": repr(location)})


def _from_object(M: Any, allow_missing: bool) -> Matrix:
    packing = None
    if comes_from(M, "xarray"):
        if not hasattr(M, "variable"):
            raise ValueError(f"M is an xarray Dataset; pass one of {list(M.data_vars)}")
        M, packing = xarray_data(M, "M")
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
        return _unpacked(stored, read_packing(M.attrs, M.dtype, "M"))
    if not is_a(M, "dask.array", "Array"):
        values = as_array(M, "M")
        _check_shape(values.shape)
        return _unpacked(InMemory(values), packing)
    if np.isnan(M.shape).any():
        raise ValueError("M has unknown chunk sizes; call M.compute_chunk_sizes() first")
    _check_shape(M.shape)
    if M.npartitions > MOST_CHUNKS:
        raise ValueError(
            f"M has {M.npartitions:,} chunks, and the limit is {MOST_CHUNKS:,}. Make it with "
            "larger chunks, of about a million entries"
        )
    return _unpacked(Chunked(checked_graph(M, "M", allow_missing, packing)), packing)


def _check_points(name: object, shape: tuple[int, ...]) -> None:
    """Refuse a file with more rows and columns than the driver can keep a record of."""
    check_memory(POINT_BYTES * sum(shape), f"{name}, of shape {sides(shape)},")


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"M must be a matrix with rows and columns, but has shape {tuple(shape)}")


def _unpacked(source: Source, packing: Packing | None) -> Matrix:
    return Matrix(source, (Adjustment(packing.label, packing.unpack),) if packing else ())
