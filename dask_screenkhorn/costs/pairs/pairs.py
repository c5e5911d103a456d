"""`Pairs`: a cost given as the list of its allowed pairs."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Self

from ...io.frames import TableLike
from ...io.kinds import is_path, is_sparse
from ...io.labels import UNLABELLED, Pair
from ...io.location import Location, PathLike
from ...runtime.memory import check_size
from ...runtime.source import Matrix
from .building import Collector, compressed
from .chunks import PairList
from .listed import ListedCost
from .tables import list_table

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix


class Pairs(ListedCost):
    """A cost in which only the listed pairs are allowed. Time and memory follow their number.

    `S` is a SciPy sparse matrix. Its stored entries, zeros included, are the allowed pairs and
    their costs. A pair that is stored twice, or whose cost is NaN, is an error.
    """

    def __init__(self, S: "sparray | spmatrix") -> None:
        if not is_sparse(S) or not hasattr(S, "tocsr") or len(S.shape) != 2 or 0 in S.shape:
            raise ValueError(
                "Pairs takes a SciPy sparse matrix with rows and columns. For a table of pairs, "
                "use Pairs.from_table; a dense matrix is a cost as it is"
            )
        if S.format in ("dia", "bsr"):
            raise ValueError(
                f"a {S.format} matrix pads its entries with zeros, which would be pairs of cost "
                "0. Build it in coo or csr format"
            )
        check_size(S.shape)
        entries = S.tocoo()
        self._hold(compressed(entries.row, entries.col, entries.data, S.shape), UNLABELLED, None)

    @classmethod
    def from_table(
        cls,
        table: TableLike,
        source: Hashable,
        target: Hashable,
        cost: Hashable,
        *,
        workdir: PathLike | None = None,
        progress: bool | None = None,
    ) -> Self:
        """The pairs of a long table, with a row for each. The three arguments name its columns.

        `table` is a frame of pandas, Polars, Arrow or Dask, or the path of a CSV file or of
        Parquet. Each side's ids, in sorted order, become its labels. Weights may have further ids,
        which are then points with no allowed pair, and come last.

        A list too long for the driver is sorted into zarr chunks in a temporary folder, or in
        `workdir`, which all workers must see. They are removed when the cost is no longer in use.
        """
        columns = [source, target, cost]
        pairs, labels = list_table(table, columns, Collector.within(workdir), progress)
        recipe = {"path": repr(Location.of(table)), "table": columns} if is_path(table) else None
        return cls.__new__(cls)._hold(pairs, labels, recipe)

    def _hold(
        self, pairs: "csr_array | PairList", labels: Pair, recipe: Mapping[str, Any] | None
    ) -> Self:
        """A result keeps a copy of pairs that are in memory, and needs the `recipe` for others."""
        if not isinstance(pairs, PairList):
            pairs, recipe = PairList.of(pairs), {"pairs": pairs}
        super().__init__(Matrix(pairs), recipe, labels)
        return self
