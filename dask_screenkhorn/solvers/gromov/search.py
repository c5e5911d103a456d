"""Looking for the best of the local optima, on small problems that stand for the large one.

Many starts descend on the smallest problem. The best few that differ go on to the next, along with
some fresh ones, and the winner on the last is where the large problem starts.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from .coarse import small_problems
from .dense import Runs, Small
from .energy import Energy, Moments
from .starts import by_distances, poses

RANK, FULL_RANK = 48, 160  # columns of each factor that are used, unless it has so few points
ENTRIES = 2**22  # of all the plans that are iterated at once
HEATS, FINALISTS = 12, (5, 2)  # runs that are finished on the first problem; that go on to the next
WIDER = 4  # times as many leave the first problem where a marginal is free, as optima are many
FLIPPED = 3  # the longest axes, along which the best run is mirrored to make more
TRIAL, FINAL = 10, 40  # iterations before the worse runs are dropped, and after
ROUGH = 1e-3  # the change of the moments at which a run ends
SHARPNESS = np.array([1.0, 10.0])  # of the plans on M alone that are tried
SAME = 0.1  # runs whose moments differ by less than this share have found one optimum
# A problem resolves a reg of this share of the cost between neighbours: groups, or single points.
GROUPED, SINGLE = 0.5, 0.1
WARMEST = 0.02  # of the reg at which the plan loses all shape: a run is cooled at least to that


class Found(NamedTuple):
    moments: Moments
    reg: float  # that they were found at
    points: int  # on the longer side of the problem that they were found on
    forbids: bool  # whether M was seen to forbid pairs


def search(energy: Energy, M: Cost | None) -> Found:
    """The moments of the best plan that the small problems have. M is on the support."""
    reg, shape = energy.problem.reg, [len(own) for own in energy.problem.support]
    if not (melting := _melting(energy)):
        return Found(energy.independent(), reg, max(shape), False)
    rank = FULL_RANK + 1 if max(shape) <= FULL_RANK else RANK
    first, second = (space.truncated(rank) for space in energy.spaces)
    problems, forbids = small_problems(replace(energy, spaces=(first, second)), M)
    rng, runs = np.random.default_rng(0), None
    wider = WIDER if any(energy.free) else 1
    for level, small in enumerate(problems):
        floor = max(reg, _resolution(small, melting))
        fresh = _fresh(small, rng, floor, melting, level)
        if runs:
            runs = runs.pick(slice(FINALISTS[level - 1] * (wider if level == 1 else 1)))
            runs = runs._replace(temperature=np.maximum(runs.temperature, floor))
        runs = _best(small, Runs.joined([runs, *fresh] if runs else fresh), floor, TRIAL)
        runs = _best(small, runs.pick(slice((HEATS * wider, 2 + wider, 1)[level])), floor, FINAL)
        if level < 2:
            mirrored = _best(small, _mirrored(small.energy, runs.pick(slice(1))), floor, TRIAL)
            runs = _distinct(small.energy, Runs.joined([runs, mirrored]))
    assert runs
    moments = energy.independent()
    for whole, part in zip(moments, runs.pick(slice(1)).moments, strict=True):
        whole[: part.shape[1], : part.shape[2]] = part[0]
    return Found(energy.settled(moments), floor, max(map(len, small.weights)), forbids)


def _fresh(
    small: Small, rng: np.random.Generator, floor: float, melting: float, level: int
) -> list[Runs]:
    """The starts that enter at a level. Fewer do so as the problems grow."""
    energy, costs = small.energy, []
    if small.M is not None:
        costs.append(small.M * (SHARPNESS[: 1 + (level < 2)] / floor)[:, None, None])
    if level < 2 or small.M is None:
        costs.append(poses(small, rng, many=not level))
    if level < 2:
        costs.append(by_distances(small))
    # A pose says nothing of the penalties' scale, so it is given that of the energy.
    runs = [Runs.at(small.moments_under(floor * own, floor), floor) for own in costs if len(own)]
    if level < 2:  # from abᵀ: at once, as POT goes, and by slow cooling
        plain = Moments(*(own[None] for own in energy.independent()))
        nudged = Moments(*(own[None] for own in energy.nudged(energy.independent())))
        runs += [Runs.at(plain, floor)]
        if not level:
            cooled = small.descend(Runs.at(plain, max(melting, floor)), floor, FINAL, ROUGH)
            runs += [cooled, Runs.at(nudged, floor)]
    return runs or [Runs.at(Moments(*(own[None] for own in energy.independent())), floor)]


def _best(small: Small, runs: Runs, floor: float, iterations: int) -> Runs:
    """Descend, and return the runs that end in different places, best first."""
    step = max(ENTRIES // (len(small.weights[0]) * len(small.weights[1])), 1)
    parts = [runs.pick(slice(k, k + step)) for k in range(0, len(runs.value), step)]
    ended = [small.descend(part, floor, iterations, ROUGH) for part in parts]
    return _distinct(small.energy, Runs.joined(ended)) if ended else runs


def _distinct(energy: Energy, runs: Runs) -> Runs:
    places, sizes, kept = energy.flat(runs.moments), energy.size(runs.moments), list[int]()
    for k in np.argsort(runs.value, kind="stable"):
        if (np.linalg.norm(places[kept] - places[k], axis=1) > SAME * sizes[k]).all():
            kept.append(k)
    return runs.pick(np.array(kept))


def _mirrored(energy: Energy, run: Runs) -> Runs:
    """A run with the first cloud reflected along each of its longest axes in turn."""
    axes = energy.spaces[0].axes[:FLIPPED]
    signs = np.where(np.arange(run.cross.shape[1]) == axes[:, None], -1.0, 1.0)[..., None]
    runs = run.pick(np.zeros(len(axes), int))
    return runs._replace(cross=signs * runs.cross, rows=signs * runs.rows * signs.mT)


def _melting(energy: Energy) -> float:
    """About the reg above which the plan does not follow even the clouds' longest axes."""
    first, second = (np.abs(own.J.diagonal()[1:]).max(initial=0) for own in energy.spaces)
    return float(4 * energy.alpha * energy.mass * first * second)


def _resolution(small: Small, melting: float) -> float:
    """The least reg at which a small problem says more of the clouds than of its own points."""
    energy, share = small.energy, SINGLE if small.whole else GROUPED
    gaps = [2 * energy.alpha * energy.mass * _gap(own) for own in small.profiles]
    least = np.clip(share * np.sqrt(gaps[0]) * np.sqrt(gaps[1]), 1e-5 * melting, WARMEST * melting)
    if small.M is None or small.M.shape[1] < 4:
        return float(least)
    nearest = np.sort(small.M[:: -(-len(small.M) // 64)], axis=1)
    return float(least + share * np.median(nearest[:, 3] - nearest[:, 0]) / 2)


def _gap(profiles: Array) -> float:
    """The typical squared distance from a row to the nearest other."""
    some, norms = profiles[:: -(-len(profiles) // 64)], np.square(profiles).sum(axis=1)
    squares = np.square(some).sum(axis=1)[:, None] + norms - 2 * some @ profiles.T
    return max(float(np.median(np.sort(squares, axis=1)[:, min(1, len(profiles) - 1)])), 0.0)
