"""The class of each point."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..io.labels import aligned_vector
from .domains import Domain


class Classes(NamedTuple):
    names: Array  # in sorted order
    codes: Array  # each point's place among the names

    @classmethod
    def of(cls, labels: Any, domain: Domain, name: str) -> "Classes":
        cells = _cells(labels, domain, name)
        if None in cells:
            raise ValueError(
                f"{name}[{cells.index(None)}] is missing; give every point a class, or drop those "
                "that have none"
            )
        try:
            return cls(*np.unique(np.array(cells, np.asarray(labels).dtype), return_inverse=True))
        except TypeError:
            kinds = " and ".join(sorted({type(cell).__name__ for cell in cells}))
            raise ValueError(f"{name} mixes {kinds}, which cannot be sorted") from None

    def shared_with(self, yt: Any, targets: Domain) -> tuple[Array, Array]:
        """The sources' and the targets' codes, with -1 for a label that is missing or -1."""
        places = {name: k for k, name in enumerate(self.names)} | {-1: -1, None: -1}
        cells = _cells(yt, targets, "yt")
        if foreign := [cell for cell in cells if cell not in places]:
            raise ValueError(f"yt has the class {foreign[0]}, and ys has not; use -1 for unknown")
        own = np.array([places[name] for name in self.names])
        return own[self.codes], np.array([places[cell] for cell in cells])

    def one_hot(self) -> Array:
        return self.codes[:, None] == np.arange(len(self.names))

    def check_discrete(self) -> None:
        """A class for each point would make the penalty as large as the cost."""
        fractions, size = self.names.dtype.kind == "f" and (self.names % 1).any(), len(self.names)
        if fractions and size > max(len(self.codes) // 2, 2):
            raise ValueError(f"reg_cl needs classes, but ys looks continuous, with {size:,} values")


def _cells(labels: Any, domain: Domain, name: str) -> list[Any]:
    """A label for each point, in the points' order, with None for one that is missing."""
    labels, size = aligned_vector(labels, domain.labels, name, domain.side), len(domain.points)
    # NumPy would spell a NaN in a list of strings as the class "nan".
    cells = np.asanyarray(labels, object if isinstance(labels, list | tuple) else None)
    if cells.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must hold {size} labels, but has shape {cells.shape}")
    # NaN does not equal itself, and pandas' NA and a masked entry give no truth value at all.
    return [c if (c == c) is True or (c == c) is np.True_ else None for c in cells.flat]
