"""Products with the kernel exp(-C/reg) of a grid: one axis at a time, in blocks of lines."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.lines import gaussian_sums
from ...logs import finite_or_zero
from ...runtime.graph import Graph
from ...runtime.runner import Runner, in_threads, local_threads
from ...runtime.tasks import check_cancelled, single_threaded_blas
from .cells import Axis

# An axis takes a matrix product if its kernel spans at most so many nats and has at most so many
# entries. Every sum then has a term above exp(-PLAIN), and those below exp(FLOOR) cannot matter.
PLAIN, PLAIN_ENTRIES, FLOOR = 320.0, 2**20, -380.0
STRIP = 2**15  # cells that are worked on at once, which stay in cache
LEAST_SHARE = 2**15  # cells that repay waking a thread
# A wide kernel is summed through nodes, to within exp(-EXACT) of each entry. That pays in an array
# of at least so many cells, on an axis with at least so many places for each node.
EXACT, LEAST_HALVED, PLACES_PER_NODE = 36.0, 2**14, 2.5


class Stage(NamedTuple):
    """The sum over one axis: from places `source` to places `target`, by exp(-w distance²)."""

    source: Axis
    target: Axis
    w: float
    squares: bool = False  # whether each term is multiplied by distance²

    @property
    def is_plain(self) -> bool:
        (m, y, down), (n, x, across) = self.source, self.target
        longest = max(x + (n - 1) * across - y, y + (m - 1) * down - x)
        return self.w * longest**2 <= PLAIN and n * m <= PLAIN_ENTRIES

    @property
    def length(self) -> int:
        return max(self.source.size, self.target.size)

    def halves(self) -> "tuple[Stage, Stage] | None":
        """Two stages through far fewer nodes, whose product is this one's kernel times a constant.

        exp(-w (x - y)²) is in proportion to the integral over z of exp(-2w (x - z)² - 2w (z - y)²).
        That is a Gaussian around (x + y)/2, for which a sum over evenly spaced z is exact to
        rounding. No term is negative, so the least entries are as precise as the greatest.
        """
        (m, y, down), (n, x, across), w, squares = self
        if squares or not w > 1e-100:
            return None
        gap, margin = math.pi / math.sqrt(4 * w * EXACT), math.sqrt(EXACT / (4 * w))
        count = (((m - 1) * down + (n - 1) * across) / 2 + 2 * margin) / gap + 2
        if not PLACES_PER_NODE * count <= min(n, m):
            return None
        nodes = Axis(int(count), (x + y) / 2 - margin, gap)
        return Stage(self.source, nodes, 2 * w), Stage(nodes, self.target, 2 * w)


class Blocks(NamedTuple):
    """Who does the sums. An array of more than `kept` cells goes to the runner in blocks."""

    runner: Runner
    kept: int
    cells: int  # in a block
    at_once: int  # blocks that may be on the workers together


def log_product(logs: Array, stages: Sequence[Stage], blocks: Blocks | None = None) -> Array:
    """Return log Σ exp(logs - Σ w distance²) over the last axes, which the stages describe."""
    halves = [stage.halves() if logs.size >= LEAST_HALVED else None for stage in stages]
    if not any(halves):
        return _each_axis(logs, stages, blocks)
    logs = _each_axis(logs, [own and own[0] for own in halves], blocks)
    if not all(halves):  # the other axes are summed while the array is small
        rest = [None if own else stage for own, stage in zip(halves, stages, strict=True)]
        logs = _each_axis(logs, rest, blocks)
    logs -= sum(map(bool, halves)) * math.log(EXACT / math.pi) / 2
    return _each_axis(logs, [own and own[1] for own in halves], blocks)


def _each_axis(logs: Array, stages: Sequence[Stage | None], blocks: Blocks | None) -> Array:
    """Sum over each of the last axes that has a stage."""
    stack, sizes = logs.shape[: -len(stages)], logs.shape[-len(stages) :]
    # Each sums over the last axis, and puts its result first.
    for stage, size in zip(stages[::-1], sizes[::-1], strict=True):
        lines = logs.reshape(-1, size)
        if stage is None:
            logs = lines.T
            continue
        logs = np.empty((stage.target.size, len(lines)))
        if blocks and len(lines) * stage.length > blocks.kept:
            _in_tasks(stage, lines, logs, blocks)
        else:
            _on_driver(stage, lines, logs)
    shape = tuple(own.target.size if own else n for own, n in zip(stages, sizes, strict=True))
    return np.ascontiguousarray(logs.reshape(math.prod(shape), -1).T).reshape(stack + shape)


def _on_driver(stage: Stage, lines: Array, out: Array) -> None:
    threads = max(min(local_threads(), len(lines) * stage.length // LEAST_SHARE), 1)
    spans = _spans(len(lines), -(-len(lines) // threads))
    in_threads(lambda span: _sum_lines(stage, lines[span], out[:, span]), spans)


def _in_tasks(stage: Stage, lines: Array, out: Array, blocks: Blocks) -> None:
    def build(spans: list[slice]) -> Graph:
        graph = Graph("sum an axis")
        graph.outputs = [graph.add(_task, stage, graph.share(lines[span])) for span in spans]
        return graph

    spans = _spans(len(lines), max(blocks.cells // stage.length, 1))
    for turn in _spans(len(spans), blocks.at_once):
        found = blocks.runner.compute(partial(build, spans[turn]))
        for span, part in zip(spans[turn], found, strict=True):
            out[:, span] = part


def _task(stage: Stage, lines: Array) -> Array:
    check_cancelled()
    with single_threaded_blas:
        _sum_lines(stage, lines, out := np.empty((stage.target.size, len(lines))))
    return out


def _spans(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _sum_lines(stage: Stage, lines: Array, out: Array) -> None:
    """Fill each column of `out` with the logs of one line's sums."""
    source, target, w, squares = stage
    kernel = _kernel(stage) if stage.is_plain else None
    for span in _spans(len(lines), max(STRIP // stage.length, 1 if kernel is None else 128)):
        if kernel is None:
            own = np.require(lines[span], np.float64, ["C", "W"])
            sums, shifts = np.empty((2, len(own), target.size))
            first, step = (target.first - source.first) / source.step, target.step / source.step
            gaussian_sums(own, w * source.step**2, first, step, squares, sums, shifts)
            if squares:
                sums *= source.step**2
            sums, shifts = sums.T, shifts.T
        else:
            shifts = lines[span].max(axis=1)
            own = lines[span] - finite_or_zero(shifts)[:, None]
            sums = kernel @ np.exp(np.maximum(own, FLOOR, out=own), out=own).T
        with np.errstate(divide="ignore"):
            np.log(sums, out=sums)
        out[:, span] = np.add(sums, shifts, out=sums)


@lru_cache(maxsize=32)
def _kernel(stage: Stage) -> Array:
    squares = np.subtract.outer(stage.target.places, stage.source.places) ** 2
    return np.asarray(np.exp(-stage.w * squares) * (squares if stage.squares else 1))
