"""The class of each point."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..io.labels import aligned
from .domains import Domain


class Classes(NamedTuple):
    names: Array  # in sorted order
    codes: Array  # each point's place among them

    def one_hot(self) -> Array:
        return self.codes[:, None] == np.arange(len(self.names))

    def check_discrete(self) -> None:
        """A class for each point would make the penalty as large as the cost."""
        fractions = self.names.dtype.kind == "f" and (self.names % 1).any()
        if fractions and len(self.names) > max(len(self.codes) // 2, 2):
            raise ValueError(
                f"reg_cl needs classes, but ys looks continuous: it has {len(self.names):,} values"
            )


def encode(labels: Any, domain: Domain, name: str) -> Classes:
    labels, size = aligned(labels, domain.labels, name, domain.side), len(domain.points)
    # NumPy would spell a NaN in a list of strings as the class "nan".
    cells = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if cells.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must hold {size} labels, but has shape {cells.shape}")
    cells = cells.ravel()
    missing = np.array([*map(_is_missing, cells)]) if cells.dtype == object else cells != cells
    if np.ma.is_masked(labels):
        missing = missing | np.ma.getmaskarray(labels).ravel()
    if missing.any():
        raise ValueError(
            f"{name}[{missing.argmax()}] is missing ({cells[missing.argmax()]}); give every point "
            "a class, or drop those that have none"
        )
    try:
        return Classes(*np.unique(np.asarray(labels).ravel(), return_inverse=True))
    except TypeError:
        kinds = " and ".join(sorted({type(cell).__name__ for cell in cells}))
        raise ValueError(f"{name} mixes {kinds}, which cannot be sorted; use one type") from None


def _is_missing(cell: Any) -> bool:
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # pandas' NA is neither true nor false
        return True
