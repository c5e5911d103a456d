"""Values that come as images, with or without channels, where a plan's points are their cells."""

import math
from collections.abc import Callable
from typing import Any

from ..arrays import Array
from ..costs.cost import Shapes
from ..io.arrays import finite_array
from ..io.kinds import is_a, is_path
from ..io.labels import Pair, carry_labelled
from ..io.opening import open_array


def carry_shaped(
    carry: Callable[[Any], Array], values: Any, labels: Pair, shapes: Shapes | None, axis: int
) -> Any:
    """As `carry_labelled`, but an image of the other side gives an image of side `axis`."""
    rows, channels = as_rows(values, shapes and shapes[1 - axis], "yx"[axis])
    if channels is None or not shapes:
        return carry_labelled(carry, rows, labels, axis)
    out = carry(rows).reshape(*shapes[axis], *channels)
    if is_a(values, "xarray", "DataArray") and values.shape == out.shape:
        return type(values)(out, values.coords, values.dims, values.name)
    return out


def as_rows(
    values: Any, shape: tuple[int, ...] | None, name: str
) -> tuple[Any, tuple[int, ...] | None]:
    """An image as a matrix with a row for each cell, and the shape of its channels.

    Anything else that has a row for each cell stays as it is, and gives None.
    """
    if not shape or len(shape) < 2:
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
