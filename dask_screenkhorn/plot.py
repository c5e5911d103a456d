"""Pictures of a result. They need matplotlib: the `plot` extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from .arrays import Array
from .io.arguments import count
from .plans.sparse import SparseSolution
from .solvers.solution import Solution

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["convergence", "marginals", "plan", "transitions"]

MOST_MARKERS, MOST_NUMBERS = 20_000, 150


def convergence(solution: Solution | SparseSolution, ax: Axes | None = None, **style: Any) -> Axes:
    """The solver's own error at each iteration. `style` goes to `Axes.plot`."""
    ax = ax or plt.subplots(layout="constrained")[1]
    steps, errors = ([record[key] for record in solution.history] for key in ("iteration", "error"))
    ax.semilogy(steps, np.maximum(errors, 1e-17), **{"marker": ".", **style})
    own = "error" if solution.reg else "gap"  # while Screenkhorn screens, that of its own dual
    ax.set(xlabel="iteration", ylabel=own, title=f"marginal error {solution.marginal_error:.2g}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def marginals(
    solution: Solution | SparseSolution, axes: Sequence[Axes] | None = None
) -> tuple[Axes, Axes]:
    """Each point's mass in the plan over its weight, sorted, with the screened points marked.

    A transport lies on the line at 1. Screenkhorn with no budget frees the screened points, so
    they lie there too. Of a very large side, evenly spaced ranks are drawn.
    """
    left, right = (
        plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")[1] if axes is None else axes
    )
    kept = solution.screening
    sides = (
        (left, "sources", solution.marginal_a, solution.a, kept.rows if kept else None),
        (right, "targets", solution.marginal_b, solution.b, kept.cols if kept else None),
    )
    for ax, name, found, weights, optimised in sides:
        points = np.flatnonzero(weights)
        ratios = found.ravel()[points] / weights.ravel()[points]
        ranks = np.unique(np.linspace(0, len(points) - 1, MOST_MARKERS).round().astype(int))
        order = np.argsort(ratios)[ranks]
        screened = np.isin(points[order], points if optimised is None else optimised, invert=True)
        for mask, label in ((~screened, "optimised"), (screened, "screened")):
            if mask.any():
                ax.plot(ranks[mask], ratios[order][mask], ".", markersize=3, label=label)
        ax.axhline(1, color="black", linewidth=0.8, label="target")
        ax.set(
            xlabel=f"{name}, sorted", ylabel="mass / weight", ylim=(0, 1.1 * max(ratios.max(), 1))
        )
        ax.legend(markerscale=3)
    return left, right


def plan(
    solution: Solution | SparseSolution,
    ax: Axes | None = None,
    *,
    pixels: int = 256,
    row_order: ArrayLike | None = None,
    col_order: ArrayLike | None = None,
    progress: bool | None = None,
) -> Axes:
    """The plan's mass on a grid of at most `pixels` a side, in one pass whatever its size.

    A pixel sums a block of ⌈n/pixels⌉ × ⌈m/pixels⌉ entries, or fewer at the far edges.
    `row_order` and `col_order` are permutations, such as an `argsort` of labels, to draw by.
    """
    (n, m), pixels = solution.shape, count(pixels, "pixels")
    height, width = -(-n // pixels), -(-m // pixels)  # blocks of mixed sizes would show as stripes
    bins = _ranks(n, row_order, "row_order") // height, _ranks(m, col_order, "col_order") // width
    image = solution._between(bins, progress)
    ax = ax or plt.subplots(layout="constrained")[1]
    top = max(image.max(), 1e-300)
    norm = LogNorm(top * 1e-4, top, clip=True)
    colours = plt.get_cmap("Blues").with_extremes(bad="white")
    extent = 0, width * image.shape[1], height * image.shape[0], 0
    shown = ax.imshow(image, colours, norm, aspect="auto", extent=extent, interpolation="nearest")
    ax.figure.colorbar(shown, ax=ax, label="mass in a pixel")
    ax.set(xlabel="target", ylabel="source", xlim=(0, m), ylim=(n, 0))
    return ax


def transitions(table: "pd.DataFrame", ax: Axes | None = None) -> Axes:
    """A table from `transitions` as a heat map, with its numbers if it is small."""
    ax, values = ax or plt.subplots(layout="constrained")[1], np.asarray(table, np.float64)
    shown = ax.imshow(values, "Blues", vmin=0, aspect="auto")
    ax.figure.colorbar(shown, ax=ax)
    for (i, j), value in np.ndenumerate(values if values.size <= MOST_NUMBERS else []):
        colour = "white" if value > values.max() / 2 else "black"
        ax.text(j, i, f"{value:.2f}", ha="center", va="center", color=colour)
    for axis, names in ((ax.yaxis, table.index), (ax.xaxis, table.columns)):
        axis.set_ticks(range(len(names)), [str(name) for name in names], parse_math=False)
        axis.set_label_text(str(names.name or ""), parse_math=False)
    ax.tick_params("x", labelrotation=90 * (values.shape[1] > 6))
    return ax


def _ranks(size: int, order: ArrayLike | None, name: str) -> Array:
    order = np.arange(size) if order is None else np.asarray(order)
    if order.shape != (size,) or not np.array_equal(np.sort(order), np.arange(size)):
        raise ValueError(f"{name} must be a permutation of 0..{size - 1}")
    return np.argsort(order)
