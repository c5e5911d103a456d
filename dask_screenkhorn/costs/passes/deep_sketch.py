"""A deep sketch: entries of the cost itself, drawn from far below those that carry the plan.

It tells what the plan would be at distant potentials, which a sketch of its mass cannot.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.deep import COST, OTHER, PRIORITY, SLOPES, offer
from ...kernels.hashing import position_hashes
from ...kernels.masks import TileMask
from ...kernels.pairs import PairTile
from ...kernels.sparse import Sparse
from ...kernels.tiles import Tile, dense, subtile
from ...runtime.passes import COLS, ROWS, Field, Results, Side
from .sketches import Sketch

HEIGHT, WIDTH = 256, 504  # of the blocks that are offered at once
LINK_BYTES = 8 * 3 * SLOPES  # for each slot of each point


class DeepRequest(NamedTuple):
    """Each point draws `slots` - 1 entries in proportion to P**slope, for each of three slopes."""

    slopes: tuple[float, float, float]
    slots: int
    seed: int


class DeepSketch(NamedTuple):
    """The entries that a `DeepRequest` drew, with what makes sums over them unbiased."""

    pattern: Sketch
    logs: Array  # log P at the pattern's entries
    log_weights: Array  # minus the log of each entry's chance of being drawn
    bars: tuple[Array, Array]  # by side: the log of P above which a point was sure to draw an entry


def _best(x: Array, y: Array) -> Array:
    both, slots = np.concatenate([x, y], axis=-1), x.shape[-1]
    chosen = np.argsort(both[..., PRIORITY, :], axis=-1)[..., None, slots:]  # least first
    return np.take_along_axis(both, chosen, axis=-1)


FIELDS = {"row links": Field(ROWS, _best, -np.inf), "col links": Field(COLS, _best, -np.inf)}


def draw(
    tile: Tile,
    tile_mask: TileMask | None,
    rows: Side,
    cols: Side,
    f: Array,
    reg: float,
    asked: DeepRequest,
) -> Results:
    """Draw each row's and each column's candidate entries within one tile."""
    (n, m), slopes = tile.shape, np.array(asked.slopes)
    by_row, by_col = (
        (
            np.array(potential), position_hashes(side["place"], 2 * asked.seed + 1001 + axis),
            side["place"].astype(np.int64), np.full((len(side), SLOPES, 3, asked.slots), -np.inf),
        )
        for axis, (side, potential) in enumerate(((rows, f), (cols, cols["g"])))
    )  # fmt: skip
    flags = np.empty(WIDTH, np.uint8)
    scratch = np.empty((SLOPES, WIDTH + 1)), np.empty(WIDTH), flags, flags.view(np.uint64)
    for part, wanted in tile_mask.parts(HEIGHT) if tile_mask else [(slice(0, n), np.arange(m))]:
        for start in range(0, len(wanted), WIDTH):
            j = wanted[start : start + WIDTH]
            across = tuple(values[j] for values in by_col)
            pick = slice(j[0], j[-1] + 1) if j[-1] - j[0] < len(j) else j
            for first in range(part.start, part.stop, HEIGHT):
                i = slice(first, min(first + HEIGHT, part.stop))
                costs = np.array(dense(subtile(tile, i, pick)), np.float64)
                offer(costs, tuple(values[i] for values in by_row), across, reg, slopes, *scratch)
            by_col[-1][j] = across[-1]
    return {"row links": by_row[-1], "col links": by_col[-1]}


def draw_listed(tile: PairTile, logs: Array, rows: Side, cols: Side, asked: DeepRequest) -> Results:
    """The same within a list of pairs, whose entries of log P are `logs`."""
    noise = np.random.default_rng([asked.seed, rows.start, cols.start]).exponential(size=len(logs))
    found = Results()
    for axis, (name, other) in enumerate(zip(FIELDS, (cols, rows), strict=True)):
        heaps = (
            tile.best(axis, s * logs + noise, other["place"], asked.slots) for s in asked.slopes
        )
        found[name] = np.stack(list(heaps), axis=1)
    return found


def collect(sides: list[Array], f: Array, g: Array, reg: float, asked: DeepRequest) -> DeepSketch:
    """Merge all the points' draws into a deep sketch that has each entry once.

    This is priority sampling: a point's lowest kept priority is the threshold that gives the chance
    of each of its other entries.
    """
    (n, m), keys, costs = (len(f), len(g)), [], []
    for axis, links in enumerate(sides):
        drawn = links[:, :, PRIORITY, 1:] > -np.inf
        own, other = np.nonzero(drawn)[0], links[:, :, OTHER, 1:][drawn].astype(np.int64)
        keys.append(other * m + own if axis else own * m + other)
        costs.append(links[:, :, COST, 1:][drawn])
    key, first = np.unique(np.concatenate(keys), return_index=True)
    i, j = np.divmod(key, m)
    logs = f[i] + (g[j] - np.concatenate(costs)[first] / reg)
    down, across = (np.ascontiguousarray(links[:, :, PRIORITY, 0].T) for links in sides)
    log_chances = np.full(len(logs), -np.inf)
    for slope, row_bar, col_bar in zip(asked.slopes, down, across, strict=True):
        np.maximum(log_chances, slope * logs - np.minimum(row_bar[i], col_bar[j]), out=log_chances)
    log_weights = np.clip(-log_chances, 0, np.log(max(n, m)) + 3).astype(np.float32)
    starts = i.searchsorted(np.arange(n + 1)).astype(np.uint64)
    pattern = Sketch(Sparse(starts, j.astype(np.uint32), log_weights, m))
    return DeepSketch(pattern, logs, log_weights, (down[0], across[0]))
