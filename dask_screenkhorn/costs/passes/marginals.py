"""The pass of the entropic solvers, which finds the marginals of P = exp(f + g - C/reg)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.masks import TileMask
from ...logs import finite_or_zero, log_sum
from ...runtime.engine import RunsPasses
from ...runtime.passes import COLS, ROWS, WHOLE, Field, Pass, Results
from . import deep_sketch
from .bounds import Bounds, Peaks, Series
from .deep_sketch import DeepRequest, DeepSketch
from .series import SumBySeries
from .sketches import Sketch
from .skipping import Negligible, Skipped, skippable
from .summing import DROPPED, MARGIN, Moments, SumTile, disjoint_groups, merge_entries
from .unsorted import WIDE, Unsorted

LOST = np.log(0.1)  # a row whose bound is more than this share of its sum was skipped too boldly
SHARERS = 16  # cells whose series share the error that a line is allowed


class SketchRequest(NamedTuple):
    """Asks for a sketch of the plan: a random sparse matrix whose expectation is the plan.

    Entry (i, j) is kept with probability min(1, P_ij (row_rate_i + col_rate_j) / exp(log_unit)).
    """

    rates: tuple[Array, Array]
    quotas: tuple[Array, Array]  # each point's part of the most entries that may come back
    log_unit: float
    seed: int


class Fit(NamedTuple):
    """A Sinkhorn update of one side's potential: `base - strength × log(sum)`.

    The sum is that of the row or column without its own potential. In a balanced problem, `base` is
    the log of the weights and `strength` is 1.
    """

    base: Array
    strength: float


@dataclass(frozen=True)
class Request:
    """The argument of `Cost.marginals`: the plan P_ij = exp(f_i + g_j - C_ij / reg).

    Only `f`, `g` and `reg` bind a cost. The other fields allow a shortcut or ask for a by-product,
    and a cost that ignores them leaves the defaults in `Marginals`.
    """

    f: Array
    g: Array
    reg: float
    name: str = "sweep"  # the name of the pass in progress bars and Dask keys
    #: The updates of f and of g. A cost may apply the one for its `unsplit_axis` before it sums.
    fits: tuple[Fit, Fit] | None = None
    #: Masks of the rows and columns to sum exactly even if their share of the mass is tiny. Other
    #: such lines may get an upper bound, which is quicker.
    exact: tuple[Array, Array] | None = None
    sketch: SketchRequest | None = None  # asks for `Marginals.sketch`
    deep: DeepRequest | None = None  # asks for `Marginals.deep`
    negligible: Negligible | None = None  # the mass that skipped tiles may hold
    rank: Array | None = None  # a number for each row; asks for `Marginals.reach`
    double: bool = False  # exponentiate a float32 cost in float64

    def transposed(self) -> "Request":
        sketch = self.sketch and self.sketch._replace(
            rates=_swap(self.sketch.rates), quotas=_swap(self.sketch.quotas)
        )
        return replace(
            self, f=self.g, g=self.f, fits=self.fits and _swap(self.fits), sketch=sketch,
            exact=self.exact and _swap(self.exact),
            negligible=self.negligible and self.negligible.transposed(),
        )  # fmt: skip


@dataclass(frozen=True)
class Marginals:
    """The answer of `Cost.marginals`. A new kind of cost fills only the fields with no default."""

    f: Array  # f and g are the request's, unless one of them was `fitted`
    g: Array
    log_rows: Array  # log P1
    log_cols: Array  # log Pᵀ1
    mean_cost: float  # Σ Q_ij C_ij, where Q is P divided by its total mass
    mean_log: float  # Σ Q_ij log Q_ij
    forbids: bool  # whether some cost is infinite
    fitted: int | None = None  # the axis whose update in `Request.fits` was applied
    #: The log of an upper bound on the mass in skipped tiles, and on what cut series leave out.
    log_skipped: float = -np.inf
    sketch: Sketch | None = None
    deep: DeepSketch | None = None
    reach: Array | None = None  # the highest rank among the rows that may send to each column


def _swap(pair: tuple) -> tuple:  # type: ignore[type-arg]
    return pair[1], pair[0]


def sum_plan(passes: RunsPasses, request: Request, bounds: Bounds | None = None) -> Marginals:
    """Sum P by rows and by columns, in one pass."""
    if series := _series(request, bounds):
        bounds = series.bounds
    whole = passes.unsplit_axis if request.fits and not series else None
    flipped = whole == COLS and request.rank is None
    if not (flipped or whole == ROWS):
        request = replace(request, fits=None)
    skipped = None
    if request.rank is not None and request.negligible:  # only forbidden cells may be left out
        request = replace(request, negligible=request.negligible._replace(share=0.0))
    if not flipped:
        skipped = skippable(bounds, request.f, request.g, request.reg, request.negligible)
    peaks = bounds if isinstance(bounds, Peaks) and not flipped else None
    sums = _sum(passes, request, skipped, flipped, peaks, series)
    if skipped is None:
        return sums
    lost = skipped.log_lines(ROWS, sums.f - request.f)
    if request.negligible and (lost > sums.log_rows + LOST).any():
        # The potentials were far from those expected. What was found is a floor to go by.
        floors = request.negligible._replace(log_rows=sums.log_rows)
        request = replace(request, f=sums.f)
        skipped = skippable(bounds, request.f, request.g, request.reg, floors)
        sums = _sum(passes, request, skipped, False, peaks, series)
        if skipped is None:
            return sums
        lost = skipped.log_lines(ROWS, sums.f - request.f)
    # A column that lies mostly in skipped cells gets its bound, which makes a cautious step.
    log_cols = np.maximum(sums.log_cols, skipped.log_lines(COLS, sums.f - request.f))
    log_skipped = float(np.logaddexp(sums.log_skipped, log_sum(lost)))
    return replace(sums, log_cols=log_cols, log_skipped=log_skipped)


def faint(log_lines: Array) -> Array:
    """Mark the lines with so small a share of the mass that they need `Request.exact`."""
    return np.asarray(log_lines < log_sum(log_lines) + DROPPED + MARGIN + 5)


def _sum(
    passes: RunsPasses,
    request: Request,
    skipped: Skipped | None,
    flipped: bool,
    peaks: Peaks | None,
    series: Series | None,
) -> Marginals:
    """Run the pass. A `flipped` one works on the transpose, so that it sees whole rows."""
    asked = request.transposed() if flipped else request
    work = _work(asked, peaks, skipped, flipped)
    work = _by_series(work, request, series) if series else work
    found = passes.run(work.transposed() if flipped else work)

    f, g, log_sums = asked.f, asked.g, found["log sums"]
    if asked.fits:
        f = asked.fits[0].base - asked.fits[0].strength * finite_or_zero(log_sums)
    log_rows = f + log_sums
    floor = np.where(work.cols["exact"], -np.inf, log_sum(log_rows) + DROPPED)
    lines = log_rows, np.maximum(found["log cols"], floor)
    if peaks:
        peaks.record(f, g, asked.reg, _peak_table(peaks, found), skipped and skipped.tile_mask)
    groups = disjoint_groups(found.pop("entries", {}))
    moments: Moments = found["moments"]
    (f, g), lines = map(_swap, ((f, g), lines)) if flipped else ((f, g), lines)
    sketch: Sketch | None = None
    deep = None
    if asked.sketch and not asked.fits and len(g) > WIDE:
        sketch = Unsorted(groups, len(f), len(g))
    elif asked.sketch:
        sketch = Sketch.of(groups, len(f), len(g), flipped)
    if asked.deep:
        sides = [found.pop(name) for name in deep_sketch.FIELDS]
        deep = deep_sketch.collect(sides[::-1] if flipped else sides, f, g, asked.reg, asked.deep)
    return Marginals(
        f, g, *lines, mean_cost=moments.mean_cost, mean_log=moments.mean_log,
        forbids=found["forbids"], fitted=int(flipped) if asked.fits else None,
        sketch=sketch, deep=deep, reach=found.get("reach"),
        log_skipped=found.get("log error", -np.inf),
    )  # fmt: skip


def _work(request: Request, peaks: Peaks | None, skipped: Skipped | None, flipped: bool) -> Pass:
    (n, m), fit, sketch = (len(request.f), len(request.g)), request.fits, request.sketch
    exact = request.exact[1] if request.exact else np.ones(m, bool)
    if skipped and not request.exact:  # the bounds serve the faint columns
        exact = np.zeros(m, bool)
    rows: dict[str, Array] = {"base": fit[0].base if fit else request.f}
    cols: dict[str, Array] = {"g": request.g, "exact": exact}
    fields = {
        "log sums": Field(ROWS, np.logaddexp, -np.inf),
        "log cols": Field(COLS, np.logaddexp, -np.inf),
        "moments": Field(WHOLE, Moments.merge),
        "forbids": Field(WHOLE, bool.__or__),
    }
    if sketch or request.deep:
        rows["place"], cols["place"] = np.arange(n, dtype=np.int32), np.arange(m, dtype=np.int32)
    if request.deep:
        fields |= deep_sketch.FIELDS
    if sketch:
        rows["rate"], cols["rate"] = (rates.astype(np.float32) for rates in sketch.rates)
        rows["quota"] = sketch.quotas[0].astype(np.float32)
        fields["entries"] = Field(ROWS, merge_entries)
    if request.rank is not None:
        rows["rank"], fields["reach"] = request.rank, Field(COLS, np.maximum, -np.inf)
    if peaks:
        rows["cell"], cols["cell"] = peaks.cell_of
        fields["peaks"] = Field(WHOLE, list.__add__)
    width = deep_sketch.LINK_BYTES // 8 * request.deep.slots if request.deep else 1
    visit = SumTile(
        request.reg, fit[0].strength if fit else 0.0, request.double,
        sketch and (sketch.log_unit, sketch.seed), request.deep, flipped,
    )  # fmt: skip
    tile_mask = skipped and skipped.tile_mask
    return Pass(request.name, visit, fields, rows, cols, width, tile_mask=tile_mask, streams=True)


def _series(request: Request, bounds: Bounds | None) -> Series | None:
    """Series give only the sums. They must be twice as quick where a sweep would fit a side too."""
    if request.sketch or request.deep or request.rank is not None or not request.negligible:
        return None
    series = bounds and bounds.for_series(request.reg, request.negligible.share)
    return series if series and series.gain >= (2 if request.fits else 1) else None


def _by_series(work: Pass, request: Request, series: Series) -> Pass:
    """The same pass on the series' grid, with the error that a cell may add to each line."""
    assert request.negligible
    assert isinstance(work.visit, SumTile)
    share = np.log(request.negligible.share / SHARERS)
    rows, cols = (
        {**own, "allowed": np.full(len(potential), np.inf) if logs is None else logs + share}
        for own, potential, logs in zip(
            (work.rows, work.cols), (request.f, request.g), request.negligible[:2], strict=True
        )
    )
    return replace(
        work, visit=SumBySeries(work.visit, series.dimensions), rows=rows, cols=cols,
        fields={**work.fields, "log error": Field(WHOLE, np.logaddexp)},
        tile_mask=(work.tile_mask or TileMask.full(*series.bounds.edges)).split(*series.edges),
    )  # fmt: skip


def _peak_table(peaks: Peaks, found: Results) -> Array:
    table = np.full([len(edges) - 1 for edges in peaks.edges], -np.inf)
    for rows, cols, values in found["peaks"]:
        np.maximum.at(table, (rows, cols), values)
    return table
