"""`Pairs`: a cost given as the list of its allowed pairs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Array
from ...io.kinds import is_sparse
from ...io.labels import UNLABELLED, Pair
from ...runtime.memory import check_size
from ...runtime.source import Matrix, working_dtype
from .chunks import PairList
from .listed import ListedCost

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
        matrix = compressed(entries.row, entries.col, entries.data, S.shape)
        super().__init__(Matrix(PairList.of(matrix)), {"pairs": matrix})

    def __repr__(self) -> str:
        return f"Pairs({self.shape[0]} × {self.shape[1]}, {self.size:,} pairs, {self.dtype})"


def compressed(
    rows: Array, cols: Array, costs: Array, shape: tuple[int, int], labels: Pair = UNLABELLED
) -> "csr_array":
    """Check some pairs and sort them into a new matrix. Those that cost inf are left out."""
    from scipy.sparse import csr_array

    def name(row: int, col: int) -> str:
        ids: list[Any] = [
            own.index[[k]].tolist()[0] if own else int(k)
            for own, k in zip(labels, (row, col), strict=True)
        ]
        return f"the pair of source {ids[0]!r} and target {ids[1]!r}"

    costs = costs.astype(working_dtype(costs.dtype, "the cost"), copy=False)
    if (bad := ~(costs > -np.inf)).any():
        k = int(np.argmax(bad))
        what = "has no cost" if np.isnan(costs[k]) else "costs -inf"
        raise ValueError(f"{name(rows[k], cols[k])} {what}. Give it a number, or leave it out")
    matrix = csr_array((costs, (rows, cols)), shape)
    if matrix.nnz < len(costs):  # SciPy has added up the repeats
        keys = np.sort(rows.astype(np.int64) * shape[1] + cols)
        repeated = divmod(int(keys[np.argmax(keys[1:] == keys[:-1])]), shape[1])
        raise ValueError(f"{name(*repeated)} is listed more than once. Keep one cost for each pair")
    if not (allowed := costs < np.inf).all():
        return csr_array((costs[allowed], (rows[allowed], cols[allowed])), shape)
    return matrix
