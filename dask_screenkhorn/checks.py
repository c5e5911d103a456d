"""Checking the arguments that define a problem, before any work."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from .arrays import Array
from .costs.cost import Cost, Shapes
from .io.arguments import positive
from .io.arrays import as_array, finite_array
from .io.images import Image, axes_of, oriented, read_image
from .io.labels import SIDES, Labels, aligned_vector, are_named, labels_of
from .problem import BALANCED, AtMost, Penalties, PerPoint, Problem, Weights

# Totals that differ by less than this share are taken to differ by rounding.
MASS_TOLERANCE = 1e-5
# How far rounding may move normalised weights of each type. float32 allows for a few operations.
PRECISIONS = {"float32": 2.0**-21, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def make_problem(
    a: Weights,
    b: Weights,
    M: Cost,
    reg: float,
    unbalanced: Penalties = None,
    at_most: AtMost = None,
    **partial: PerPoint,
) -> Problem:
    """Check the arguments that define a problem. `b` is scaled to `a`'s total if that is close."""
    if isinstance(reg, int | float) and reg == 0:
        raise ValueError(f"reg must be a finite number above 0, not {reg!r}; for none, use emd")
    return _checked(a, b, M, positive(reg, "reg"), _penalties(unbalanced), at_most, partial)


def make_exact_problem(
    a: Weights, b: Weights, M: Cost, at_most: AtMost = None, **partial: PerPoint
) -> Problem:
    """Check the arguments of a problem with no regularisation, whose `reg` is 0."""
    return _checked(a, b, M, 0.0, BALANCED, at_most, partial)


def _checked(
    a: Weights,
    b: Weights,
    M: Cost,
    reg: float,
    rho: tuple[float, float],
    at_most: AtMost,
    partial: dict[str, PerPoint],
) -> Problem:
    """Align the weights with the cost, check them and their totals, and make the problem."""
    if isinstance(a, Cost) or isinstance(b, Cost):
        raise ValueError(
            f"{'ab'[isinstance(b, Cost)]} is a cost, and not weights. solve takes (M, a, b), and "
            "sinkhorn and emd take (a, b, M)"
        )
    if not (at_most is None or (isinstance(at_most, str) and at_most in SIDES)):
        raise ValueError(f"at_most must be 'source' or 'target', not {at_most!r}")
    if at_most and rho != BALANCED:
        raise ValueError("at_most cannot go with unbalanced, which lets any weight be exceeded")
    if partial := {name: value for name, value in partial.items() if value is not None}:
        _check_combination(set(partial), rho, at_most)
    shape, capped = M.shape, 1 if partial else SIDES.index(at_most) if at_most else None
    M.check_size()
    (rows, cols), axes = M.labels, None
    if M.shapes:
        first = a if hasattr(a, "dims") else b
        axes = axes_of(first, M.shapes[0])
        partial = {name: oriented(own, first, name, "a") for name, own in partial.items()}
        a, b = _flat_images(a, b, M.shapes)
    a, b = aligned_vector(a, rows, "a", "source"), aligned_vector(b, cols, "b", "target")
    labels = _best_labels(rows, a), _best_labels(cols, b)
    uniform = capped is not None and (a, b)[1 - capped] is None
    (a, of_a), (b, of_b) = _weights(a, "a", shape[0]), _weights(b, "b", shape[1])
    if (len(a), len(b)) != shape:
        hint = "; M looks transposed" if (len(b), len(a)) == shape else ""
        raise ValueError(f"a has shape {a.shape} and b {b.shape}, but M has shape {shape}{hint}")
    if capped is not None and uniform and "mass" not in partial and not ((a, b)[capped] % 1).any():
        raise ValueError(
            f"the {SIDES[1 - capped]}s have no weights, so together they weigh 1, and a capacity "
            "of 1 or more limits nothing. To count them, give each a weight of 1, or use assign"
        )
    if rho == BALANCED and not partial.keys() & {"unmatched", "mass"}:
        b, capped = _matching_totals(a, b, capped, not reg, of_a + of_b)
    if not (a.all() and b.all()):
        M.check_padding()
    problem = Problem(a, b, reg, rho, labels, capped, of_a + of_b, shapes=M.shapes, axes=axes)
    return _with_partial(problem, **partial) if partial else problem


def flat_image(weights: Weights, shape: tuple[int, ...], name: str) -> Array | None:
    """Read and check weights that are an array of this shape, or its cells in C order."""
    return _whole(_weight_image(weights, shape, name), None, name)


def _flat_images(a: Weights, b: Weights, shapes: Shapes) -> tuple[Array | None, Array | None]:
    """Read and check both sides' images. Each one's total may vouch for the other's store."""
    first = _weight_image(a, shapes[0], "a")
    second = _weight_image(oriented(b, a, "b", "a"), shapes[1], "b")
    return _whole(first, second, "a"), _whole(second, first, "b")


def _weight_image(weights: Weights, shape: tuple[int, ...], name: str) -> Image | None:
    if weights is None or (isinstance(weights, list | tuple) and not weights):
        return None
    image = read_image(weights, shape, name)
    if (values := finite_array(image.values, name)).min() < 0:
        at = np.unravel_index(np.argmax(values < 0), values.shape)
        place = ", ".join(map(str, at))
        raise ValueError(f"{name}[{place}] is {values[at]}; a weight cannot be negative")
    return image


def _whole(image: Image | None, other: Image | None, name: str) -> Array | None:
    """An image's cells. zarr stores no empty chunk, so only a total can show that none was lost."""
    if image and image.gap:
        total, *wanted = (own.values.sum(dtype=np.float64) for own in (image, other) if own)
        if not any(math.isclose(total, own, rel_tol=MASS_TOLERANCE) for own in (1.0, *wanted)):
            raise ValueError(
                f"{image.gap}. It may be empty background, or lost: {name} sums to {total:.9g}, "
                "which is neither 1 nor the other side's total. If nothing is lost, pass the "
                f"values themselves, as np.asarray({name})"
            )
    return image.values.reshape(-1) if image else None


def _check_combination(given: set[str], rho: tuple[float, float], at_most: AtMost) -> None:
    """Refuse arguments of partial transport that contradict each other or the rest."""
    name = min(given)
    if rho != BALANCED:
        raise ValueError(f"{name} cannot go with unbalanced, which lets any weight be exceeded")
    if given >= {"mass", "unmatched"}:
        raise ValueError("mass fixes how much moves, and unmatched lets a price decide; give one")
    if at_most and name == "mass":
        raise ValueError("mass makes both sides' weights upper limits, so leave at_most out")
    if at_most == "source":
        raise ValueError(
            f"{name} makes the targets' weights capacities, but at_most='source' fills every "
            "target. Leave at_most out"
        )


def _with_partial(
    problem: Problem, unmatched: PerPoint = None, mass: Any = None, minimum: PerPoint = None
) -> Problem:
    """Check the arguments of partial transport, and add them to the problem."""
    prices, least = _per_point(unmatched, "unmatched", problem, 0), None
    most, rounding = min(problem.a.sum(), problem.b.sum()), 1 + max(problem.precision, 2**-46)
    if mass is not None and (mass := positive(mass, "mass")) > most * rounding:
        raise ValueError(f"mass is {mass:.9g}, but the lighter side's weights sum to {most:.9g}")
    problem = replace(problem, capped=1, prices=prices, moved=mass and float(min(mass, most)))
    if (least := _per_point(minimum, "minimum", problem, 1)) is None:
        return problem
    if (bad := np.flatnonzero((least < 0) | (least > problem.b * rounding))).size:
        raise ValueError(
            f"minimum[{bad[0]}] is {least[bad[0]]:.9g}, but must be from 0 to that target's "
            f"capacity of {problem.b[bad[0]]:.9g}"
        )
    if (total := least.sum()) > problem.mass * rounding:
        raise ValueError(
            f"the minimums sum to {total:.9g}, but there is only {problem.mass:.9g} to move"
        )
    least = np.minimum(least * (problem.mass / max(total, problem.mass)), problem.b)
    return replace(problem, minimum=least)


def _per_point(value: PerPoint, name: str, problem: Problem, axis: int) -> Array | None:
    """Read a number, or a vector that is matched by label, as a value for each point of a side."""
    if value is None:
        return None
    size, side = problem.shape[axis], SIDES[axis]
    if problem.shapes and not isinstance(value, Real) and getattr(value, "shape", None) != ():
        image = read_image(value, problem.shapes[axis], name)
        if image.gap:
            raise ValueError(f"{image.gap}. If nothing is lost, pass np.asarray({name})")
        value = image.values.reshape(-1)
    values = as_array(aligned_vector(value, problem.labels[axis], name, side), name)
    if values.shape not in ((), (size,)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {size} {side}s, but has shape "
            f"{values.shape}"
        )
    if isinstance(value, bool | np.bool_) or not (values > -np.inf).all():
        raise ValueError(f"{name} must be numbers, and not NaN, -inf, True or False")
    return np.full(size, values, np.float64)


def precision_of(weights: Array, given: object) -> float:
    """The share of a total by which the weights' type may have rounded it. Counts are exact.

    `weights` is what was read from the user's `given`, which turns bfloat16 into float32.
    """
    if (weights == np.floor(weights)).all():
        return 0.0
    name = "bfloat16" if "bfloat16" in str(getattr(given, "dtype", "")) else weights.dtype.name
    # Below 2**-14, float16 rounds to a fixed step, and no longer to a share of the value.
    steps = 2.0**-25 * np.count_nonzero(weights[weights < 2.0**-14]) if name == "float16" else 0.0
    return PRECISIONS.get(name, 0.0) + steps / float(weights.sum(dtype=np.float64))


def _matching_totals(
    a: Array, b: Array, capped: int | None, exact: bool, precision: float
) -> tuple[Array, int | None]:
    """Check that the totals allow a plan, and return `b` and the side that has spare capacity.

    Totals that differ only by rounding are made equal by scaling `b`.
    """
    totals = float(a.sum()), float(b.sum())
    if capped is not None and totals[capped] > totals[1 - capped] * (1 + 2**-48):
        return b, capped
    counts = (exact or capped is not None) and not ((a % 1).any() or (b % 1).any())
    if math.isclose(*totals, rel_tol=2**-48 if counts else max(MASS_TOLERANCE, precision)):
        return b * (totals[0] / totals[1]), None
    if capped is not None:
        raise ValueError(
            f"the {SIDES[capped]}s' capacities sum to {totals[capped]:.12g}, less than the "
            f"{totals[1 - capped]:.12g} that the {SIDES[1 - capped]}s' weights sum to. Add "
            f"capacity, or use at_most={SIDES[1 - capped]!r} or unmatched=inf to move only as "
            "much as fits"
        )
    side = SIDES[totals[1] > totals[0]]
    raise ValueError(
        f"a sums to {totals[0]:.9} and b to {totals[1]:.9}, but transport needs equal totals. If "
        f"the {side}s' weights are capacities, use at_most={side!r}. If only their shares matter, "
        "normalise them (--normalize), or use sinkhorn with unbalanced="
    )


def labelled(problem: Problem, a: Weights, b: Weights) -> Problem:
    """The problem with the labels of these weights, where it has none that say more."""
    rows, cols = map(_best_labels, problem.labels, (a, b))
    return replace(problem, labels=(rows, cols))


def _best_labels(of_cost: Labels | None, weights: Weights) -> Labels | None:
    """The cost's labels, or the weights' if they say more. The weights have been aligned."""
    if weights is None or type(weights) is np.ndarray or are_named(of_cost):
        return of_cost
    own = labels_of(weights)
    return own if own and own.size else of_cost


def _penalties(unbalanced: Any) -> tuple[float, float]:
    """Read `unbalanced` as a penalty ρ for each side."""
    if unbalanced is None:
        return BALANCED
    pair = tuple(unbalanced) if np.ndim(unbalanced) == 1 else (unbalanced, unbalanced)
    if len(pair) != 2:
        raise ValueError(f"unbalanced must be a number or a pair of numbers, not {unbalanced!r}")
    first, second = (positive(rho, "unbalanced", finite=False) for rho in pair)
    return first, second


def _weights(value: Weights, name: str, size: int) -> tuple[Array, float]:
    """The weights in float64, and their precision."""
    read = np.empty(0) if value is None else finite_array(value, name)
    weights = read.astype(np.float64)
    if weights.ndim != 1:
        hint = ""
        if weights.ndim == 2 and len(weights) == size != weights.size:
            hint = "; for several histograms, use sinkhorn_batch"
        if 1 < weights.ndim <= 3 and weights.size > len(weights):
            hint += f"; for an image, use Grid({weights.shape}) as the cost"
            hint += ", or flatten it" * (weights.size == size)
        raise ValueError(f"{name} must be a vector, but has shape {weights.shape}{hint}")
    if not weights.size:  # POT spells uniform weights as []
        return np.full(size, 1 / size), 0.0
    if (weights < 0).any():
        at = int(np.argmax(weights < 0))
        raise ValueError(f"{name}[{at}] is {weights[at]}; a weight cannot be negative")
    if not 0 < weights.sum() < np.inf:
        raise ValueError(f"{name} sums to {weights.sum()}; its total must be finite and above 0")
    return weights, precision_of(read, value)
