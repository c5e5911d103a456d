"""Telling what kind of object a user has passed, without importing its library."""

import os
import sys
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from .location import Location, PathLike

if TYPE_CHECKING:
    import zarr
    from numpy.typing import ArrayLike

#: A matrix in memory or in a store. Dask, xarray, pandas, zarr and h5py arrays are `ArrayLike`.
MatrixLike: TypeAlias = "ArrayLike | os.PathLike[str] | zarr.Group"
TEXT, PARQUET, NUMPY = (".csv", ".tsv", ".txt"), (".parquet", ".pq"), (".npy", ".npz")


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def format_of(path: PathLike) -> str:
    """One of "text", "parquet", "numpy" and "zarr": by the extension, or by what a folder holds."""
    name = repr(location := Location.of(path)).lower()
    formats = {"text": TEXT, "parquet": PARQUET, "numpy": NUMPY, "zarr": (".zarr", ".zip")}
    if kind := next((kind for kind, ends in formats.items() if name.endswith(ends)), None):
        return kind
    inside = [] if ".zarr/" in name or name.startswith("http") else location.names()
    if {"zarr.json", ".zarray", ".zgroup"} & set(inside):
        return "zarr"
    parts = any(own.lower().endswith(PARQUET) or "=" in own for own in inside)
    return "parquet" if parts or name.endswith("*") else "zarr"


def is_table(value: object) -> bool:
    """Whether this is the path of a CSV file or of Parquet."""
    return is_path(value) and format_of(value) in ("text", "parquet")


def is_frame(value: object) -> bool:
    """Whether this is a frame or a column of pandas, Dask, Polars or Arrow."""
    indexed = (is_a(value, name, "DataFrame", "Series") for name in ("pandas", "dask.dataframe"))
    arrow = is_a(value, "pyarrow", "Table", "RecordBatch", "ChunkedArray")
    return arrow or any(indexed) or is_a(value, "polars", "DataFrame", "LazyFrame", "Series")


def is_tabular(value: object) -> bool:
    return is_frame(value) or is_table(value)


def is_a(value: object, module: str, *names: str) -> bool:
    """`isinstance` without the import: nothing has a type from a module that is not loaded."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def library_of(value: object) -> str:
    """The package that defines a value's type."""
    return type(value).__module__.partition(".")[0]


def comes_from(value: object, library: str) -> bool:
    """Whether a package defines a value's type, or one that it derives from."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(value).__mro__)


def is_sparse(value: Any) -> bool:
    """Whether this is a sparse matrix of SciPy, pydata, torch or anndata, in memory or stored."""
    if is_a(value, "dask.array", "Array"):
        value = sys.modules["dask.array"].utils.meta_from_array(value)
    if comes_from(value, "torch"):
        return str(getattr(value, "layout", "")).startswith("torch.sparse")
    if comes_from(value, "anndata"):
        return getattr(value, "format", None) in ("csr", "csc")
    if comes_from(value, "h5py"):
        return getattr(value, "attrs", {}).get("encoding-type") in ("csr_matrix", "csc_matrix")
    return is_a(value, "scipy.sparse", "sparray", "spmatrix") or library_of(value) == "sparse"
