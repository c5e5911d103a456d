"""The visit that sums a tile of squared distances by series, and sweeps the cells that it can't."""

from dataclasses import dataclass, replace

import numpy as np

from ...kernels import series
from ...kernels.masks import TileMask
from ...kernels.tiles import PointTile, Tile
from ...logs import log_sum
from ...runtime.passes import Results, Side
from .summing import Moments, SumTile


@dataclass(frozen=True)
class SumBySeries:
    """Like `SumTile`, with no fit and no sketch. The vectors "allowed" limit each line's error."""

    sweep: SumTile
    dimensions: int

    def __call__(
        self, tile: Tile, rows: Side, cols: Side, tile_mask: TileMask | None = None
    ) -> Results:
        if not (tile_mask and isinstance(tile, PointTile)):
            return self.sweep(tile, rows, cols, tile_mask)
        f, reg, origin = rows["base"], self.sweep.reg, tile.x[:, :1].astype(np.float64)
        scale = np.sqrt(2 * float(tile.dtype.type(tile.factor)) / reg)  # as a sweep rounds it
        x, y = ((own - origin)[: self.dimensions] * scale for own in (tile.x, tile.y))
        down = series.Side.of(x, tile_mask.rows, f, rows["allowed"])
        across = series.Side.of(y, tile_mask.cols, cols["g"], cols["allowed"])
        done, *found = series.sum_cells(down, across, tile_mask)
        log_masses, costs, logs, log_errors = (own[done] for own in found)
        log_sums, log_cols, forbids = down.log_sums - f, across.log_sums, False
        moments = Moments.of(log_masses, reg * costs, logs)
        if not done.all():
            rest = tile_mask.picked(~done)
            inexact = replace(cols, vectors={**cols.vectors, "exact": np.zeros(len(cols), bool)})
            swept = self.sweep(tile, rows, inexact, rest)
            log_sums = np.logaddexp(log_sums, swept["log sums"])
            log_cols = np.logaddexp(log_cols, swept["log cols"])
            moments, forbids = moments.merge(swept["moments"]), swept["forbids"]
            self.sweep.sum_faint_again(tile, rest, f, cols, moments, log_cols)
        return {
            "log sums": log_sums, "log cols": log_cols, "moments": moments, "forbids": forbids,
            "log error": log_sum(np.append(log_errors, -np.inf)),
        }  # fmt: skip
