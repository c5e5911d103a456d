"""Drawing from the rows of a plan on a grid, one coordinate at a time."""

import numpy as np

from ...arrays import Array
from .cells import Cells
from .products import Blocks, Stage, log_product

SCRATCH = 2**18  # probabilities that are held at once


def draw_targets(
    cells: tuple[Cells, Cells], spacing: tuple[float, ...], blocks: Blocks | None,
    g: Array, reg: float, rows: Array, rng: np.random.Generator,
) -> Array:  # fmt: skip
    """For each of `rows`, draw a column j with a chance in proportion to exp(g_j - C_ij / reg).

    The first coordinate is drawn from the sum over all the others, the second from the sum over
    those after it, and so on. That takes one product, and one line of the grid for each draw.
    """
    sources, targets = cells
    stages = [
        Stage(across, down, size**2 / reg)
        for down, across, size in zip(sources.axes, targets.axes, spacing, strict=True)
    ]
    sums = [targets.boxed(g, -np.inf)]  # the k-th has targets' axes up to k, and then the sources'
    for k in range(len(stages) - 1, 0, -1):
        summed = log_product(np.moveaxis(sums[0], k, -1), stages[k : k + 1], blocks)
        sums.insert(0, np.moveaxis(summed, -1, k))
    flat = rows if sources.mask is None else np.flatnonzero(sources.mask)[rows]
    at = np.array(np.unravel_index(flat, sources.shape))
    for k, (stage, logs) in enumerate(zip(stages, sums, strict=True)):
        lines, step = np.moveaxis(logs, k, -1), max(SCRATCH // stage.source.size, 1)
        starts, ends = stage.target.places[at[k]], stage.source.places
        for some in (slice(first, first + step) for first in range(0, len(rows), step)):
            line = lines[tuple(np.delete(at[:, some], k, axis=0))]
            at[k, some] = _draw(line - stage.w * (starts[some, None] - ends) ** 2, rng)
    flat = np.ravel_multi_index(tuple(at), targets.shape)
    return np.asarray(
        flat if targets.mask is None else np.flatnonzero(targets.mask).searchsorted(flat)
    )


def _draw(logs: Array, rng: np.random.Generator) -> Array:
    """A position in each row, with chances in proportion to exp(logs)."""
    totals = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
    return np.asarray((totals < (1 - rng.random((len(logs), 1))) * totals[:, -1:]).sum(axis=1))
