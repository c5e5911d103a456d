"""Histograms that are given as images, for a cost whose weights have a shape."""

import math
from typing import Any

import numpy as np

from ...arrays import Array
from ...checks import MASS_TOLERANCE, flat_image
from ...costs.cost import Cost
from ...io.arrays import as_array
from ...io.images import Image, oriented, read_image
from ...io.kinds import is_a, is_path
from ...io.labels import are_named, labels_of
from ...io.opening import open_array


def as_columns(value: Any, M: Cost, axis: int, name: str, A: Any = None) -> Any:
    """Flatten a list or a stack of images, or one image, into the columns of a matrix.

    It is a DataFrame if an xarray stack names its images. Histograms for any other cost, and those
    that are columns already, are returned as they are. xarray images are oriented as the first one
    of `A` is, or else as their own first.
    """
    if value is None or not M.shapes or is_a(value, "pandas", "Series", "DataFrame"):
        return value
    shape = M.shapes[axis]
    first = _first(value if A is None else A, shape)
    if isinstance(value, list | tuple):
        return _columns(_listed(value, shape, name, first), name)
    if stored := is_a(value, "zarr", "Array", "Group") or is_path(value):
        opened = open_array(value, dimensions=(len(shape) + 1, len(shape)))
    elif not hasattr(value, "shape") or np.isnan(value.shape).any():
        value = as_array(value, name)
    if not _is_stack(found := tuple((opened if stored else value).shape), shape, name):
        if found == shape:
            return flat_image(oriented(value, first, name, "A"), shape, name)
        return opened.read_decoded() if stored else value
    if is_a(value, "xarray", "DataArray"):
        images = _listed(list(value), shape, name, first)
    else:
        stack = read_image(value, found, name)
        images = [Image(own, stack.gap) for own in stack.values]
    columns = _columns(images, name)
    if (labels := labels_of(value, 0)) and are_named(labels):
        import pandas as pd

        return pd.DataFrame(columns, columns=labels.index)
    return columns


def _is_stack(found: tuple[int, ...], shape: tuple[int, ...], name: str) -> bool:
    """Whether the first axis counts the images. If not, this is one image, or flat columns."""
    size = math.prod(shape)
    stacked, flat = found[1:] == shape, len(found) <= 2 and found[:1] == (size,)
    if stacked and flat and size > 1:
        raise ValueError(
            f"{name} has shape {found}, so on this grid its rows or its columns could be the "
            f"histograms. Pass a list of them: list({name}) for its rows, or list({name}.T)"
        )
    if stacked or flat or found == shape:
        return stacked
    hint = ""
    if found[:-1] == shape:
        hint = f". If its last axis counts the images, use np.moveaxis({name}, -1, 0)"
    elif found[1:] == (size,):
        hint = f". If its rows are flattened images, use list({name})"
    elif found[1:-1] == shape:
        hint = ". A colour image needs one weight for each pixel"
    raise ValueError(
        f"{name} must be a list or a stack of arrays of the grid's shape {shape}, but has shape "
        f"{found}{hint}"
    )


def _first(value: Any, shape: tuple[int, ...]) -> Any:
    """The first image of a list or of an xarray stack."""
    stack = is_a(value, "xarray", "DataArray") and value.ndim > len(shape)
    return value[0] if (stack or isinstance(value, list | tuple)) and len(value) else value


def _listed(images: Any, shape: tuple[int, ...], name: str, first: Any) -> list[Image]:
    """Read a list of images. Nested lists of numbers may also spell a single one."""
    if _depth(images) == len(shape) and as_array(images, name).shape == shape:
        images = [images]
    found = []
    for k, image in enumerate(images):
        if image is None:
            raise ValueError(f"{name}[{k}] is None, and not an array of shape {shape}")
        found.append(read_image(oriented(image, first, own := f"{name}[{k}]", "A[0]"), shape, own))
    return found


def _columns(images: list[Image], name: str) -> Array:
    """Check the weights. zarr stores no empty chunk, so only totals can show that none was lost."""
    if not images:
        raise ValueError(f"{name} has no images")
    flat = [
        flat_image(own.values, own.values.shape, f"{name}[{k}]") for k, own in enumerate(images)
    ]
    totals = (rows := np.array(flat)).sum(axis=1, dtype=np.float64)
    for k in (k for k, own in enumerate(images) if own.gap):
        if not np.isclose([1, *np.delete(totals, k)], totals[k], MASS_TOLERANCE, 0).any():
            raise ValueError(
                f"{images[k].gap}. It may be empty background, or lost: {name}[{k}] sums to "
                f"{totals[k]:.9g}, which is neither 1 nor another image's total. If nothing is "
                "lost, pass the values themselves, as NumPy arrays"
            )
    return rows.T


def _depth(value: Any) -> float:
    """How deeply lists are nested around numbers. It is inf if they hold anything else."""
    if isinstance(value, list | tuple) and value:
        return 1 + _depth(value[0])
    return 0 if isinstance(value, int | float | np.number) else math.inf
