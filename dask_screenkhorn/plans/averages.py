"""Means under rows of a plan whose sums are not known, as at a point outside the problem."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..costs.cost import Cost
from ..costs.passes.products import Conditional, exponentials
from ..costs.ranges import sampled_range
from ..costs.tiled import tiled
from ..kernels.pairs import PairTile
from ..kernels.select import c_transform
from ..kernels.tiles import BLOCK, Tile
from ..logs import finite_or_zero
from ..runtime.engine import RunsPasses
from ..runtime.fingerprints import CostChangedError
from ..runtime.memory import Needs
from ..runtime.passes import ROWS, Field, Pass, Results, Side
from .coupling import Coupling

SLACK = 1e-5  # of a point's mass: what the solve's last pass may have skipped or rounded away


class Averages(NamedTuple):
    """Each line's weighted mean of some values, and the log of its total weight."""

    values: Array
    log_sums: Array


def averages(
    passes: RunsPasses, potential: Array, reg: float, matrix: Array, axis: int
) -> Averages:
    """The mean of `matrix` under each line of exp(potential - C/reg), whose sum is not known.

    The potential and the matrix are the other side's. A line with no allowed pair gets zeros.
    """
    empty = np.r_[-np.inf, np.zeros(matrix.shape[1])]
    fields, cols = {"means": Field(ROWS, _mixed, empty)}, {"g": potential, "values": matrix}
    work = Pass("average", partial(_average, reg), fields, {}, cols, len(empty))
    found = passes.run(work.transposed() if axis else work)["means"]
    return Averages(np.ascontiguousarray(found[:, 1:]), found[:, 0].copy())


def _average(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    if isinstance(tile, PairTile):
        logs = cols["g"][tile.cols] - np.divide(tile.costs, reg, dtype=np.float64)
        log_sums = tile.log_sums(0, logs)
        shares = tile.matrix(np.exp(logs - finite_or_zero(log_sums)[tile.rows]))
        return {"means": np.column_stack([log_sums, shares @ cols["values"]])}
    least = np.full(tile.shape[0], np.inf)
    c_transform(tile, np.empty(BLOCK, tile.dtype), reg * cols["g"], least)
    weights = exponentials(tile, f := finite_or_zero(least / reg), cols["g"], reg, np.float64)
    sums = weights.sum(axis=1, keepdims=True)
    means = weights @ cols["values"] / np.where(sums > 0, sums, 1)
    with np.errstate(divide="ignore"):
        return {"means": np.column_stack([np.log(sums[:, 0]) - f, means])}


def _mixed(x: Array, y: Array) -> Array:
    logs = np.logaddexp(x[:, :1], y[:, :1])
    share = np.exp(y[:, :1] - finite_or_zero(logs))
    return np.column_stack([logs, (1 - share) * x[:, 1:] + share * y[:, 1:]])


def check_marginal(coupling: Coupling, progress: bool | None) -> None:
    """Refuse a cost on which the stored potentials do not give the stored row sums."""
    (f, g), problem, stored = coupling.potentials, coupling.problem, coupling.log_marginals[0]
    with coupling.open(progress) as passes:
        found = f + averages(passes, g, problem.reg, np.empty((len(g), 0)), 0).log_sums
        # A function may work in float32, and round otherwise in other blocks or on other machines.
        rounding = 8 * np.finfo(np.float32).eps * sampled_range(passes) / problem.reg
    unit = np.maximum(stored, problem.log_weights[0])
    with np.errstate(over="ignore", invalid="ignore"):
        change = np.abs(np.exp(found - unit) - np.exp(stored - unit))
    if (change > SLACK + rounding + 8 * np.spacing(np.abs(f))).any():
        raise CostChangedError


def at_other_points(
    coupling: Coupling, cost: Cost, points: Array, matrix: Array, axis: int, progress: bool | None
) -> Averages:
    """Compute `averages` for some points of side `axis`, against the other side's support."""
    others = coupling.problem.support[1 - axis]
    order = np.argsort(others)
    part = cost.subset(*(points, others[order])[:: -1 if axis else 1])
    potential = coupling.true_potentials[1 - axis][order]
    if part.has_products:
        with part.open(Needs(width=matrix.shape[1] + 1), progress) as opened:
            log_sums = opened.log_products(potential, reg := coupling.problem.reg, axis)
            if not matrix.shape[1]:
                return Averages(np.empty((len(points), 0)), log_sums)
            f, g = (-finite_or_zero(log_sums), potential)[:: -1 if axis else 1]
            found = opened.apply(Conditional(f, g, reg, axis), matrix[order], axis)
        return Averages(found.values / np.where(found.sums > 0, found.sums, 1)[:, None], log_sums)
    with tiled(part).open(Needs(width=matrix.shape[1] + 1), progress) as tiles:
        return averages(tiles, potential, coupling.problem.reg, matrix[order], axis)
