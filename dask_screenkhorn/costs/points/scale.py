"""The largest, the mean and the median of a cost's finite entries."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.masks import TileMask
from ...kernels.tiles import Tile, dense, subtile
from ...runtime.layout import spans
from ...runtime.memory import Needs
from ...runtime.passes import WHOLE, Field, Pass, Results, Side, summed
from ...runtime.runner import Runner
from ..passes.summing import check_entries
from ..tiled import TiledCost
from .boxes import Boxes
from .clouds import Cloud
from .lazy import LazyPoints
from .nearby import in_best_order
from .sparse import SparseCloud

NO_SAMPLE = 2**17  # entries: all those of so small a cost are tallied
# A sample takes one pair in so many, up to this size. A larger one would narrow the bracket.
SAMPLED, LARGEST_SAMPLE = 256, 2**24
LAZY_VALUES = 2**23  # coordinates that the driver reads for the sample, of points left in place
SIGMAS = 4.0  # the half-width of the bracket, in standard errors of the sample's median
MOST_VALUES = 2**24  # in a tally, at 16 bytes each
STRIP = 2**17  # entries


def statistic(cost: TiledCost, name: str, runner: Runner) -> float:
    """Compute one of `STATISTICS` over all the finite entries of a cost."""
    cost = in_best_order(cost, name == "max", balls=False).on(runner, Needs())
    return median(cost, runner) if name == "median" else (maximum if name == "max" else mean)(cost)


def _summarise(tile: Tile, rows: Side, cols: Side) -> Results:
    values = dense(tile)
    if not np.isfinite(whole := values.sum(dtype=np.float64)):
        check_entries(values, rows.index, cols.index)
        values = values[np.isfinite(values)]
        whole = values.sum(dtype=np.float64)
    return {"most": values.max(initial=-np.inf), "sum": whole, "count": values.size}


def _summary(tiles: TiledCost, tile_mask: TileMask | None = None) -> Results:
    fields = {"most": Field(WHOLE, max), "sum": summed(WHOLE), "count": summed(WHOLE)}
    return tiles.run(Pass("scale", _summarise, fields, tile_mask=tile_mask))


def maximum(tiles: TiledCost) -> float:
    """Find the largest entry in one pass, which skips the cells that cannot hold it."""
    boxes = tiles.bounds
    tile_mask = boxes.may_hold_the_largest() if isinstance(boxes, Boxes) else None
    return float(_summary(tiles, tile_mask)["most"])


def mean(tiles: TiledCost) -> float:
    """Find the mean entry in one pass."""
    found = _summary(tiles)
    return float(found["sum"] / max(found["count"], 1))


class _Tally(NamedTuple):
    """How many entries have each value, where values that differ in the last `shift` bits are one.

    `shift` stays 0 until there are more than `MOST_VALUES` of them.
    """

    parts: list[tuple[Array, Array]]  # keys, and their counts
    shift: int = 0

    @classmethod
    def of(cls, values: Array) -> "_Tally":
        keys = _flipped(values.astype(np.float64).view(np.int64))
        return cls([np.unique(keys, return_counts=True)])

    def merge(self, other: "_Tally") -> "_Tally":
        shift = max(self.shift, other.shift)
        both = _Tally([*self._shifted(shift), *other._shifted(shift)], shift)
        if sum(len(keys) for keys, _ in both.parts) > MOST_VALUES:
            while len((both := both.joined()).parts[0][0]) > MOST_VALUES // 2:
                both = _Tally(both._shifted(both.shift + 3), both.shift + 3)
        return both

    def joined(self) -> "_Tally":
        keys, counts = map(np.concatenate, zip(*self.parts, strict=True))
        keys, at = np.unique(keys, return_inverse=True)
        return _Tally([(keys, np.bincount(at, counts, len(keys)).astype(np.int64))], self.shift)

    def around(self, rank: int) -> tuple[float, float] | None:
        """The least and the greatest value that the entry of this rank, from 1, may have."""
        ((keys, counts),) = self.parts
        if not 0 < rank <= counts.sum():
            return None
        key = int(keys[counts.cumsum().searchsorted(rank)])
        ends = np.array([key << self.shift, (key + 1 << self.shift) - 1])
        low, high = _flipped(ends).view(np.float64).tolist()
        return low, high

    def _shifted(self, shift: int) -> list[tuple[Array, Array]]:
        by = shift - self.shift
        return [(keys >> by, counts) for keys, counts in self.parts] if by else self.parts


def _flipped(bits: Array) -> Array:
    """Turn the bits of floats into integers that have the floats' order, or back."""
    return np.asarray(bits ^ ((bits >> 63) & (2**63 - 1)))


def _collect(low: float, high: float, tile: Tile, rows: Side, cols: Side) -> Results:
    """Count the entries below a bracket and tally those in it, by strips that stay in cache."""
    least, most, count, below, inside = np.inf, -np.inf, 0, 0, []
    for top in range(0, len(rows), height := -(-STRIP // len(cols))):
        values = dense(subtile(tile, slice(top, top + height), slice(None)))
        ends = values.min(), values.max()
        if not np.isfinite(ends).all():
            check_entries(values, rows.index[top:], cols.index)
            values = values[np.isfinite(values)]
            ends = values.min(initial=np.inf), values.max(initial=-np.inf)
        least, most, count = min(least, ends[0]), max(most, ends[1]), count + values.size
        below += int(np.count_nonzero(under := values < low))
        inside.append(values[under ^ (values <= high)])
    tally = _Tally.of(np.concatenate(inside))
    return {"least": least, "most": most, "count": count, "below": below, "inside": tally}


def _bracket(cloud: Cloud | SparseCloud, runner: Runner) -> tuple[float, float]:
    """Two costs that very likely have the median between them, from a sample of the pairs.

    The sample pairs random groups of sources with random groups of targets. It uses the points
    equally often, so a point that is far from all others has the same weight as in the whole cost.
    """
    if (entries := math.prod(cloud.shape)) <= NO_SAMPLE:
        return -np.inf, np.inf
    rng, size = np.random.default_rng(0), min(entries // SAMPLED, LARGEST_SAMPLE)
    used = [
        min(
            own.shape[0], size, LAZY_VALUES // own.shape[1] if isinstance(own, LazyPoints) else size
        )
        for own in (cloud.x, cloud.y)
    ]
    groups = min(max(math.prod(used) // size, 1), *used)
    longer = int(np.argmax(used))
    used[longer] -= used[longer] % groups
    rows, cols = (rng.permutation(n)[:k] for n, k in zip(cloud.shape, used, strict=True))
    read = cloud.compare(cloud.x[rows], cloud.y[cols])
    down, across = (spans(np.arange(groups + 1) * k // groups) for k in used)
    sample = np.concatenate([dense(read(i, j)).ravel() for i, j in zip(down, across, strict=True)])
    runner.entries += sample.size
    if not (sample := sample[np.isfinite(sample)]).size:
        return -np.inf, np.inf
    left_out = sum(1 / k - 1 / n for n, k in zip(cloud.shape, used, strict=True))
    uneven = (groups / min(used)) ** 2 / max(used)  # the shorter side's groups differ by a point
    margin = min(SIGMAS / 2 * math.sqrt(1 / sample.size + left_out + uneven), 0.5)
    low, high = np.quantile(sample, [0.5 - margin, 0.5 + margin], method="nearest").tolist()
    return low, high


def median(tiles: TiledCost, runner: Runner) -> float:
    """Find the median of a cloud's cost, in one pass that tallies the entries near a sample's.

    It takes another pass if the sample misled it, or if that tally had to join values.
    """
    cloud = tiles.matrix.source
    assert isinstance(cloud, Cloud | SparseCloud)
    fields = {"least": Field(WHOLE, min), "most": Field(WHOLE, max), "count": summed(WHOLE)}
    fields |= {"below": summed(WHOLE), "inside": Field(WHOLE, _Tally.merge)}
    low, high = _bracket(cloud, runner)
    while True:
        found = tiles.run(Pass("scale", partial(_collect, low, high), fields))
        least, most, count = float(found["least"]), float(found["most"]), int(found["count"])
        if not count:
            return np.nan
        tally, ranks = found["inside"].joined(), np.array([count + 1, count + 2]) // 2
        first, second = (
            tally.around(rank) or ((least, low) if rank <= 0 else (high, most))
            for rank in ranks - found["below"]
        )
        low, high = float(np.fmax(first[0], least)), float(np.fmin(second[1], most))
        if first[0] == first[1] and second[0] == second[1]:
            return (_on_grid(low, least, most) + _on_grid(high, least, most)) / 2


def _on_grid(value: float, low: float, high: float) -> float:
    """Round up by at most 2**-42 of the range. The fingerprints of stored results rely on it."""
    for _ in range(3):
        edges = np.linspace(low, high, 2**14 + 1)
        at = int(edges.searchsorted(value))
        low, high = edges[max(at - 1, 0)], edges[at]
    return float(high)


STATISTICS = ("max", "mean", "median")
