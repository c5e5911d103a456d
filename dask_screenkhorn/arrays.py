"""Names for the array types that every layer passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Some rows or columns: a run of them, or their positions in increasing order.
Pick: TypeAlias = slice | Array
