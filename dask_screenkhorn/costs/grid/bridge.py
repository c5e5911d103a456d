"""Where an entropic plan's mass is on its way across a grid: the Schrödinger bridge.

The kernel exp(-|x - y|²/reg) is the sum over z of exp(-|x - z|²/(t reg) - |z - y|²/((1 - t) reg)),
but for a constant. So the mass at z, at time t, is the product of two blurred images. Each pair's
mass then lies around (1 - t) x + t y, with a variance of t (1 - t) reg/2 along each axis.
"""

import math
from itertools import product

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Array
from ...logs import log_sum
from .cells import Axis, Cells
from .products import Blocks, Stage, log_product

RESOLVED = 0.6  # places: a Gaussian at least this wide has the same sum, to 0.2%, wherever it lies
REACH = 5.0  # standard deviations beyond which a pair has no mass worth keeping
MOST_SHIFTS = 32  # places within a cell, each of which takes two products
NARROW = 0.5  # cells: a plan with a smaller standard deviation is better drawn pair by pair


def bridge(
    cells: tuple[Cells, Cells], spacing: tuple[float, ...], blocks: Blocks | None,
    shape: tuple[int, ...], potentials: tuple[Array, Array], reg: float, t: float,
) -> Array | None:  # fmt: skip
    """The share of the mass in each cell of the whole grid, at a time 0 < t < 1.

    It is None if the paths are too narrow for a few places in each cell to resolve them.
    """
    widths = math.sqrt(reg / 2) / np.array(spacing) * (np.array(shape) > 1)
    spreads = math.sqrt(t * (1 - t)) * widths
    counts = [math.ceil(min(RESOLVED / own, 1e6)) if own else 1 for own in spreads]
    if widths.max() < NARROW or math.prod(counts) > MOST_SHIFTS:
        return None
    spans = []
    for start, end, spread, size in zip(cells[0].axes, cells[1].axes, spreads, shape, strict=True):
        low, high = (1 - t) * start.places[[0, -1]] + t * end.places[[0, -1]]
        margin = min(REACH * spread, size)
        spans.append(np.arange(math.floor(low - margin), math.ceil(high + margin) + 1))
    boxes = [side.boxed(own, -np.inf) for side, own in zip(cells, potentials, strict=True)]
    image, log_total = np.zeros(shape), -np.inf
    for shifts in product(*(np.arange(count) / count for count in counts)):
        places = [Axis(len(own), own[0] + shift) for own, shift in zip(spans, shifts, strict=True)]
        logs: Array = np.zeros(())
        for side, box, time in zip(cells, boxes, (t, 1 - t), strict=True):
            sharpness = np.square(spacing) / (time * reg)
            logs = logs + log_product(box, list(map(Stage, side.axes, places, sharpness)), blocks)
        before, log_total = log_total, np.logaddexp(log_total, log_sum(logs.ravel()))
        part = np.exp(logs - log_total)
        for k, size in enumerate(shape):
            part = _into_cells(part, k, spans[k], shifts[k], size)
        image = image * np.exp(before - log_total) + part
    return np.asarray(image / image.sum())


def _into_cells(masses: Array, axis: int, cells: Array, shift: float, size: int) -> Array:
    """Share mass at `cells + shift` between the two nearest cells. The grid's edges reflect it."""
    both = np.concatenate([cells, cells + 1]) % (2 * size)
    at = np.minimum(both, 2 * size - 1 - both), np.tile(np.arange(len(cells)), 2)
    shares = csr_array((np.repeat([1 - shift, shift], len(cells)), at), (size, len(cells)))
    lines = np.moveaxis(masses, axis, 0)
    return np.moveaxis(
        (shares @ lines.reshape(len(cells), -1)).reshape(size, *lines.shape[1:]), 0, axis
    )
