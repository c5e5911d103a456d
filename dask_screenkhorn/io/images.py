"""Reading an array that has a value for each cell of a grid."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..arrays import Array
from .arrays import as_array
from .kinds import is_a, is_path
from .lost import FILL_ADVICE
from .opening import open_array

NEAR = 1e-3  # of the least step between coordinates, by which two may differ and be one place
#: The names of an xarray image's axes, in order, each with its coordinates if those are numbers.
Axes: TypeAlias = dict[str, Array | None]


class Image(NamedTuple):
    values: Array
    #: Why its store could not be read strictly, if chunks were missing and read as the fill value.
    gap: str | None = None


def read_image(value: Any, shape: tuple[int, ...], name: str) -> Image:
    """Read an array of this shape, or its cells in C order. A wrong shape is refused unread."""
    if is_a(value, "xarray", "Dataset"):
        raise ValueError(f"{name} is an xarray Dataset; pass one of {list(value.data_vars)}")
    stored = is_a(value, "zarr", "Array", "Group") or is_path(value)
    if not stored and (not hasattr(value, "shape") or np.isnan(value.shape).any()):
        value = as_array(value, name)
    dimensions = len(shape), 1
    found = tuple((open_array(value, dimensions=dimensions) if stored else value).shape)
    if found not in (shape, (math.prod(shape),)):
        raise ValueError(
            f"{name} has shape {found}, but the grid has shape {shape}{_hint(found, shape)}"
        )

    def read(fill: bool) -> Array:
        if stored:
            array = open_array(value, allow_missing=fill, dimensions=dimensions)
            return as_array(array.read_decoded(), name)
        return as_array(value, name, allow_missing=fill)

    try:
        return Image(read(False))
    except ValueError as error:
        if not str(error).endswith(FILL_ADVICE):
            raise
        return Image(read(True), str(error).removesuffix(FILL_ADVICE))


def _hint(found: tuple[int, ...], shape: tuple[int, ...]) -> str:
    long = [[size for size in own if size != 1] for own in (found, shape)]
    hints = {
        "it looks transposed": sorted(found) == sorted(shape),
        "reshape it, or give the Grid the same axes of length 1": long[0] == long[1],
        f"for an image, write Grid({found})": len(shape) == 1 < len(found) <= 3
        and found[0] == shape[0],
        "a colour image needs one weight for each pixel": found[:-1] == shape,
        "for several images, use sinkhorn_batch": found[1:] == shape,
    }
    return next((f"; {text}" for text, fits in hints.items() if fits), "")


def axes_of(image: Any, shape: tuple[int, ...]) -> Axes | None:
    """What a result keeps of its weights, to orient the images that it is given later."""
    if not (is_a(image, "xarray", "DataArray") and image.shape == shape):
        return None
    placed = [dim for dim in image.dims if dim in image.coords and image[dim].dtype.kind in "iuf"]
    return {str(dim): image[dim].values.copy() if dim in placed else None for dim in image.dims}


def oriented(image: Any, first: Any, name: str, first_name: str) -> Any:
    """Put an xarray image's axes, and the cells along them, in the order that `first` has them.

    Axes are matched by name and cells by coordinate. Anything without those goes by position.
    """
    if not all(is_a(own, "xarray", "DataArray") for own in (image, first)):
        return image
    if set(image.dims) == set(first.dims):
        image = image.transpose(*first.dims)
    for axis, dim in enumerate(first.dims):
        if dim not in image.dims or image.ndim != first.ndim:
            continue
        if image.dims[axis] != dim:
            raise ValueError(
                f"{name} has the dimensions {image.dims} and {first_name} has {first.dims}; give "
                "both the same names"
            )
        if dim in image.coords and dim in first.coords and image.sizes[dim] == first.sizes[dim]:
            order = _order(image[dim].values, first[dim].values)
            if order is None:
                raise ValueError(
                    f"{name} and {first_name} have different coordinates along {dim!r}, so they "
                    f"are not on one grid. Resample one, as by {name}.interp_like({first_name}), "
                    f"or pass {name}.data to match the cells by position"
                )
            image = image if (np.diff(order) > 0).all() else image.isel({dim: order})
    return image


def _order(have: Array, want: Array) -> Array | None:
    """Where each wanted coordinate is among those that an axis has, or None if they differ."""
    order = np.empty(len(want), np.intp)
    order[np.argsort(want, kind="stable")] = np.argsort(have, kind="stable")
    if {have.dtype.kind, want.dtype.kind} <= set("iuf") and len(want) > 1:
        have, want = have.astype(np.float64), want.astype(np.float64)
        near = max(NEAR * np.diff(np.sort(want)).min(), 0.0)
        single = np.array_equal(have[order].astype(np.float32), want.astype(np.float32))
        return order if single or (np.abs(have[order] - want) <= near).all() else None
    return order if len(want) == 1 or np.array_equal(have[order], want) else None
