"""Telling what kind of object a user has passed, without importing its library."""

import os
import sys
from typing import Any, TypeGuard


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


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
