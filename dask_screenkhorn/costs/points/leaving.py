"""Which points are left where they are, and how each kind of store is cut into blocks."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from ...arrays import Array
from ...io.graphs import checked_graph, zarr_inputs
from ...io.kinds import format_of, is_a, is_path, is_sparse
from ...io.labels import Labels, labels_of, stored_labels
from ...io.location import Location, Options, is_url
from ...io.names import find_column
from ...io.opening import open_array
from ...io.packing import Packing, read_packing, zarr_attributes
from ...io.parquet import Dataset, open_parquet
from ...io.revisions import store_revision
from ...io.tables import UNNAMED_INDEX, Table
from .lazy import LazyPoints, digest_of

if TYPE_CHECKING:
    import dask.array as da

    from ...io.checked import CheckedArray

# Points are copied to the driver, where they can be sorted, unless they pass both of these limits.
COPIED_BYTES, COPIED_DIMENSIONS = 2**26, 12
# A block aims for the first size. A stored chunk is one block, up to the second.
BLOCK_BYTES, LARGEST_BLOCK = 2**25, 2**28


class Left(NamedTuple):
    values: LazyPoints
    columns: Sequence[Hashable] | None = None
    labels: Labels | None = None


def left_in_place(
    value: Any, name: str, columns: Sequence[Any] | None = None, allow_missing: bool = False
) -> Left | None:
    """Large points in zarr, Parquet or Dask, without reading them. None means: make a copy."""
    kind = format_of(value) if is_path(value) else None
    if kind == "parquet":
        return _from_parquet(open_parquet(Location.of(value)), columns)
    if (kind == "zarr" and len(columns or ()) < 2) or (
        is_a(value, "zarr", "Array") and not columns
    ):
        try:
            stored = open_array(value, columns[0] if columns else None, None, allow_missing)
        except ValueError:  # the copy's reader has the better message
            return None
        return _from_zarr(stored) if _is_large(stored.shape, stored.dtype) else None
    if is_a(value, "dask.dataframe", "DataFrame"):
        return _from_frame(value, name, list(columns or value.columns))
    if is_a(value, "dask.array", "Array") and not (columns or is_sparse(value)):
        if value.ndim == 2 and np.isnan(value.shape[0]) and value.shape[1] > COPIED_DIMENSIONS:
            value = value.copy().compute_chunk_sizes()
        return Left(_from_dask(value, name)) if _is_large(value.shape, value.dtype) else None
    return None


def place_of(points: LazyPoints) -> Mapping[str, Any] | None:
    """What `reopened` needs to find these points, or None if no store holds them as they are."""
    if not (place := points.place and {**points.place, "order": points.order}):
        return None
    if points.graph and digest_of(reopened(place, None)) != digest_of(points):
        return None  # the Dask array has changed the values of the store that it reads
    return place


def reopened(place: Mapping[str, Any], options: Options) -> LazyPoints:
    path, options = place["path"], options if is_url(place["path"]) else None
    if "columns" in place:
        found = _from_parquet(open_parquet(Location.of(path, options)), place["columns"], True)
    else:
        fill = place["missing_chunks"] == "fill"
        found = _from_zarr(open_array(path, place["component"], options, fill))
    if not found:
        raise ValueError(f"{path} no longer holds the points; pass the cost with load(path, M)")
    return replace(found.values, order=place["order"])


def _is_large(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    wide = len(shape) == 2 and shape[1] > COPIED_DIMENSIONS and dtype.kind in "biuf"
    return wide and math.prod(shape) * dtype.itemsize > COPIED_BYTES


def _edges(shape: tuple[int, ...], dtype: np.dtype[Any], chunk: int) -> Array:
    """Cut the rows into blocks of whole chunks, unless a chunk's rows are too many for one."""
    row = shape[1] * dtype.itemsize
    height = max(BLOCK_BYTES // row, 1)
    height = max(height // chunk, 1) * chunk if chunk * row <= LARGEST_BLOCK else height
    return np.r_[0 : shape[0] : height, shape[0]]


def _zarr_place(stored: "CheckedArray") -> dict[str, Any] | None:
    place = {"path": repr(stored.root), "component": stored.zarr_array.path or None}
    place["missing_chunks"] = "fill" if stored.allow_missing else "error"
    return None if stored.root.url.startswith("unnamed://") else place


def _from_zarr(stored: "CheckedArray") -> Left:
    array, name, (n, d) = stored.zarr_array, str(stored.location), stored.shape
    packing = read_packing(zarr_attributes(array), stored.dtype, name)
    dtype = packing.dtype if packing else stored.dtype.newbyteorder("=")
    edges = _edges((n, d), dtype, stored.chunks[0])
    blocks = [Task(None, _read_zarr, stored, packing, *span) for span in pairwise(edges.tolist())]
    revision, (rows, cols) = partial(store_revision, array), stored_labels(stored)
    points = LazyPoints(name, (n, d), dtype, edges, blocks, revision, _zarr_place(stored))
    return Left(points, list(map(str, cols.index)) if cols else None, rows)


def _read_zarr(stored: "CheckedArray", packing: Packing | None, start: int, stop: int) -> Array:
    values = stored.read(slice(start, stop), slice(0, stored.shape[1]))
    return packing.unpack(values) if packing else values


def _from_dask(array: "da.Array", name: str) -> LazyPoints:
    array, shape = checked_graph(array, name), (int(array.shape[0]), int(array.shape[1]))
    edges, stores = _edges(shape, array.dtype, max(array.chunks[0])), zarr_inputs(array)
    array = array.rechunk((tuple(np.diff(edges).tolist()), -1))
    graph = dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
    blocks = [TaskRef((array.name, k, 0)) for k in range(len(edges) - 1)]
    alike = [store for store in stores if store.shape == shape]
    place = _zarr_place(open_array(alike[0])) if alike else None
    revision, dtype = partial(_revision, array.name, stores), array.dtype.newbyteorder("=")
    return LazyPoints(name, shape, dtype, edges, blocks, revision, place, graph)


def _revision(name: str | None, stores: Sequence[Any]) -> Hashable:
    """A Dask array's name fixes its values, as long as the stores that it reads are unchanged."""
    revisions = (name, *map(store_revision, stores))
    return revisions if all(revisions) else None


def _from_frame(frame: Any, name: str, columns: list[Any]) -> Left | None:
    kinds = [frame.dtypes.get(column, np.dtype(object)) for column in columns]
    if len(columns) <= COPIED_DIMENSIONS or any(kind.kind not in "biuf" for kind in kinds):
        return None
    dtype = np.result_type(*(kind if isinstance(kind, np.dtype) else float for kind in kinds))
    labels = labels_of(frame[columns[0]])
    if not (labels and _is_large((labels.size, len(columns)), dtype)):
        return None
    array = frame[columns].astype(dtype).to_dask_array(lengths=True)
    return Left(_from_dask(array, name), columns, labels)


def _from_parquet(
    dataset: Dataset, wanted: Sequence[str] | None, any_size: bool = False
) -> Left | None:
    location, header = dataset.location, dataset.schema.empty_table()
    index = header.to_pandas().index.names
    kinds = header.to_pandas(ignore_metadata=bool(wanted)).dtypes  # the index counts only if named
    stored = list(map(str, kinds.index))
    chosen = [find_column(name, stored, location) for name in wanted or ()] or range(len(stored))
    names, kinds = [stored[k] for k in chosen], [kinds.iloc[k] for k in chosen]
    dtype = np.dtype(np.float32 if all(kind == np.float32 for kind in kinds) else np.float64)
    shape, row = (dataset.rows, len(names)), len(names) * dtype.itemsize
    if any(kind.kind not in "biuf" for kind in kinds) or not (any_size or _is_large(shape, dtype)):
        return None
    parts = [part for part in dataset.parts(BLOCK_BYTES // row) if part.rows]
    edges = np.cumsum([0, *(part.rows for part in parts)])
    if np.diff(edges).max() * row > LARGEST_BLOCK and not any_size:  # a row group is read whole
        return None
    blocks = [
        Task(None, partial(_read_parquet, part, names, first))
        for part, first in zip(parts, edges.tolist(), strict=False)
    ]
    place, revision = {"path": repr(location), "columns": names}, partial(_revision, None, ())
    labels = None
    if all(index) and set(index) <= set(header.column_names) - {UNNAMED_INDEX}:
        labels = Labels.of_index(dataset.read(index).to_pandas().index)
    points = LazyPoints(str(location), shape, dtype, edges, blocks, revision, place)
    return Left(points, names, labels)


def _read_parquet(part: Dataset, names: list[str], first: int) -> Array:
    cells = part.read(names).to_pandas(ignore_metadata=True)
    cells.index += first + 1
    return Table(part.location, cells, names, None).numbers((), None)[0]
