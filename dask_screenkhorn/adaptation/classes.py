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


def known_codes(labels: Any, domain: Domain, sources: Classes) -> tuple[Array, Array]:
    """Each source's and each target's place among the sources' classes, or -1 if it is not known.

    As in POT, the label -1 is unknown on either side. So is a missing one among the targets.
    """
    cells, missing = _cells(aligned(labels, domain.labels, "yt", domain.side), domain, "yt")
    places = {name: k for k, name in enumerate(sources.names.tolist())} | {-1: -1}
    names = [-1 if absent else cell for cell, absent in zip(cells.tolist(), missing, strict=True)]
    if foreign := [name for name in names if name not in places]:
        raise ValueError(
            f"yt has the class {foreign[0]!r}, and ys has not; use -1 or None for unknown"
        )
    own = np.array([places[name] for name in sources.names.tolist()])
    return own[sources.codes], np.array([places[name] for name in names])


def _cells(labels: Any, domain: Domain, name: str) -> tuple[Array, Array]:
    """Labels that are in the order of the points as a vector, and which of them are missing."""
    size = len(domain.points)
    # NumPy would spell a NaN in a list of strings as the class "nan".
    cells = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if cells.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must hold {size} labels, but has shape {cells.shape}")
    cells = cells.ravel()
    missing = np.array([*map(_is_missing, cells)]) if cells.dtype == object else cells != cells
    if np.ma.is_masked(labels):
        missing |= np.ma.getmaskarray(labels).ravel()
    return cells, missing


def encode(labels: Any, domain: Domain, name: str) -> Classes:
    labels = aligned(labels, domain.labels, name, domain.side)
    cells, missing = _cells(labels, domain, name)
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
