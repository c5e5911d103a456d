"""Points in any of the forms that users keep them, with the names of their rows and columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from ...io.arrays import finite_array
from ...io.kinds import is_a, is_frame, is_path
from ...io.labels import Labels, labels_of, with_index
from ...io.location import Location, PathLike
from .lazy import LazyPoints
from .leaving import left_in_place

if TYPE_CHECKING:
    from ...io.files import FileReader

#: Points as rows: an array of any kind, a sparse matrix, a DataFrame, an AnnData, or a path.
PointsLike: TypeAlias = Union[ArrayLike, PathLike, "PointSet"]


class PointSet(NamedTuple):
    values: Any  # a matrix of our own, in NumPy or CSR form, or `LazyPoints`
    name: str  # what messages call them
    columns: Sequence[Any] | None = None
    labels: Labels | None = None


def are_text(names: Sequence[Any] | None) -> bool:
    return names is not None and all(isinstance(name, str) for name in names)


def read_both(X: Any, Y: Any, columns: Any, obsm: str | None) -> tuple[PointSet, PointSet]:
    if obsm is not None and not (is_a(X, "anndata", "AnnData") or is_a(Y, "anndata", "AnnData")):
        raise ValueError("obsm is for AnnData, and neither X nor Y is one")
    first, second = (None, None) if columns is None else _for_each_side(columns)
    return open_points(X, "X", first, obsm), open_points(Y, "Y", second, obsm)


def open_points(value: Any, name: str, columns: Any = None, obsm: str | None = None) -> PointSet:
    """As `read_points`, but large points in a store or a Dask collection are left there."""
    if isinstance(value, LazyPoints):
        return PointSet(value, name)
    if left := left_in_place(value, name, None if columns is None else list(columns)):
        return PointSet(left.values, left.values.name, left.columns, left.labels)
    return read_points(value, name, columns, obsm)


def _for_each_side(columns: Any) -> tuple[Any, Any]:
    names = [columns] if isinstance(columns, str) else list(columns)
    if len(names) == 2 and all(side is None or np.ndim(side) == 1 for side in names):
        return names[0], names[1]
    return names, names


def read_points(value: Any, name: str, columns: Any = None, obsm: str | None = None) -> PointSet:
    if isinstance(value, PointSet):
        return value
    if is_path(value):
        from ...io.files import FileReader

        return read_file(FileReader(), value, None if columns is None else list(columns))
    if is_a(value, "anndata", "AnnData"):
        return _from_anndata(value, name, columns, obsm)
    if is_frame(value):
        from ...io.frames import in_pandas

        frame, indexed = in_pandas(value, name, None if columns is None else list(columns))
        names = _numeric_columns(frame, name) if frame.ndim == 2 else None
        return PointSet(as_matrix(frame, name), name, names, labels_of(frame) if indexed else None)
    if columns is not None:
        raise ValueError(f"columns is for files and DataFrames, and {name} is neither")
    value = with_index(value)
    names = list(across.index) if (across := labels_of(value, 1)) else None
    return PointSet(as_matrix(value, name), name, names, labels_of(value))


def read_file(reader: "FileReader", path: Any, columns: Sequence[str] | None) -> PointSet:
    name = str(Location.of(path))
    values, names, labels = reader.contents(path, columns, (2,))
    return PointSet(as_matrix(values, name), name, names if names and all(names) else None, labels)


def _numeric_columns(table: Any, name: str) -> list[Any]:
    """The columns' names, or an error that names one at fault, which is often one of ids."""
    for label, column in table.select_dtypes(exclude=["number", "bool"]).items():
        try:
            np.asarray(column, object).astype(np.float64)
        except (ValueError, TypeError):
            raise ValueError(
                f"the column {label!r} of {name} does not hold numbers; leave it out, or make it "
                "the index if it holds ids. columns= chooses those to use"
            ) from None
    return list(table.columns)


def _from_anndata(data: Any, name: str, columns: Any, obsm: str | None) -> PointSet:
    if data.X is None if obsm is None else obsm not in data.obsm:
        lack = "no X" if obsm is None else f"no obsm[{obsm!r}]"
        raise ValueError(f"the AnnData {name} has {lack}; pass obsm= one of {list(data.obsm)}")
    values = data.X if obsm is None else data.obsm[obsm]
    if hasattr(values, "to_memory"):  # a sparse matrix that is still in its file
        values = values.to_memory()
    points = read_points(values, name, columns)
    names = list(data.var_names) if obsm is None else points.columns
    return points._replace(columns=names, labels=Labels.of_index(data.obs_names))


def as_matrix(value: Any, name: str) -> Any:
    """A copy of the points, with a row for each."""
    if issparse(getattr(value, "_meta", None)):
        value = value.compute()
    points = value if issparse(value) else finite_array(value, name)
    if points.ndim not in (1, 2) or 0 in points.shape:
        raise ValueError(f"{name} must hold points as rows, but has shape {points.shape}")
    points = points.reshape(points.shape[0], -1)
    if issparse(points):
        return _checked_csr(points, name)
    return points.astype(points.dtype.newbyteorder("="), order="C")


def _checked_csr(points: Any, name: str) -> csr_array:
    if points.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {points.dtype}")
    matrix = csr_array(points, copy=True)
    matrix.sum_duplicates()
    if not (finite := np.isfinite(matrix.data)).all():
        at = np.argmin(finite)
        row, value = np.searchsorted(matrix.indptr, at, "right") - 1, matrix.data[at]
        what = "NaN" if np.isnan(value) else value
        raise ValueError(f"{name}[{row}, {matrix.indices[at]}] is {what}; it must be finite")
    return matrix
