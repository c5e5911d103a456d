"""Values that come as images, with or without channels, where a plan's points are their cells."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..io.arrays import finite_array
from ..io.images import Axes, oriented
from ..io.kinds import is_a, is_path
from ..io.labels import carry_labelled
from ..io.opening import open_array
from ..problem import Problem


def carry_shaped(
    carry: Callable[[Any], Array], values: Any, ends: tuple[Problem, Problem], axis: int
) -> Any:
    """As `carry_labelled`, but an image of the other side gives an image of side `axis`.

    The sources are those of the first problem, and the targets those of the second.
    """
    start, end, name = ends[1 - axis], ends[axis], "yx"[axis]
    image = like_weights(values, start.axes, name)
    rows, channels = as_rows(image, start, 1 - axis, name)
    if channels is None:
        return carry_labelled(carry, rows, (ends[0].labels[0], ends[1].labels[1]), axis)
    out = end.shaped(axis, carry(rows))
    out = out.reshape(*out.shape[:-1], *channels)
    if not (is_a(image, "xarray", "DataArray") and image.shape == out.shape):
        return out
    named = type(image)(out, image.coords, image.dims, image.name)
    if start is not end and end.axes:  # the far end of a chain has axes of its own
        cells = _named(np.broadcast_to(0, out.shape[: len(end.axes)]), end.axes)
        kept = {dim: image[dim] for dim in image.dims[cells.ndim :] if dim in image.coords}
        dims = cells.dims + image.dims[cells.ndim :]
        named = type(image)(out, dict(cells.coords) | kept, dims, image.name)
    return named.transpose(*values.dims) if set(named.dims) == set(values.dims) else named


def as_rows(
    values: Any, problem: Problem, axis: int, name: str
) -> tuple[Any, tuple[int, ...] | None]:
    """An image as a matrix with a row for each cell of a side, and the shape of its channels.

    Anything else that has a row for each cell stays as it is, and gives None.
    """
    values = like_weights(values, problem.axes, name)
    shape = problem.shapes[axis] if problem.shapes else ()
    # On a line the cells are rows already, and only xarray's coordinates need keeping.
    if not shape or (len(shape) == 1 and not is_a(values, "xarray", "DataArray")):
        return values, None
    if is_path(values) or is_a(values, "zarr", "Array"):
        values = open_array(values, dimensions=(1, 2, 3, 4)).read_decoded()
    elif not hasattr(values, "shape"):
        values = finite_array(values, name)
    found, size = tuple(values.shape), math.prod(shape)
    if found[: len(shape)] == shape:
        if not is_a(values, "dask.array", "Array"):
            values = finite_array(values, name)
        return values.reshape(size, -1), found[len(shape) :]
    if len(found) > 2 or not (found and (found[0] == size or math.isnan(found[0]))):
        raise ValueError(
            f"{name} must have the grid's shape {shape}, with any channels last, or a row for each "
            f"of its {size} cells, but has shape {found}"
        )
    return values, None


def like_weights(values: Any, axes: Axes | None, name: str) -> Any:
    """Put an xarray image's axes and cells in the order of the weights, with any channels last."""
    if not (axes and is_a(values, "xarray", "DataArray") and values.ndim >= len(axes)):
        return values
    values = values.rename({dim: str(dim) for dim in values.dims if dim != str(dim)})
    values = values.transpose(*axes, ...) if set(axes) <= set(values.dims) else values
    sizes = [values.shape[k] if own is None else len(own) for k, own in enumerate(axes.values())]
    # `oriented` compares two images, so make a blank one on the weights' axes, with these channels.
    blank = np.broadcast_to(0, (*sizes, *values.shape[len(axes) :]))
    channels = [f"channel {k}" for k in range(values.ndim - len(axes))]
    return oriented(values, _named(blank, axes | dict.fromkeys(channels)), name, "a")


def cell_order(first: Problem, second: Problem, name: str) -> Array | None:
    """Where each of the second problem's cells is in the first's, if xarray has named both."""
    if not (first.axes and second.axes):
        return None
    cells = _named(first.shaped(1, np.arange(len(first.b))), first.axes)
    return np.asarray(like_weights(cells, second.axes, name))


def _named(image: Array, axes: Axes) -> Any:
    import xarray as xr

    return xr.DataArray(
        image, {dim: own for dim, own in axes.items() if own is not None}, list(axes)
    )
