"""Histograms that are given as images, for a cost whose weights have a shape."""

import math
from typing import Any

import numpy as np

from ...arrays import Array
from ...checks import flat_image
from ...costs.cost import Cost
from ...io.arrays import as_array, finite_array
from ...io.kinds import is_a, is_path
from ...io.labels import are_named, labels_of
from ...io.opening import open_array


def as_columns(value: Any, M: Cost, axis: int, name: str) -> Any:
    """Flatten a list or a stack of images, or one image, into the columns of a matrix.

    It is a DataFrame if an xarray stack names its images. Histograms for any other cost, and those
    that are columns already, are returned as they are.
    """
    if value is None or not M.shapes or is_a(value, "pandas", "Series", "DataFrame"):
        return value
    shape = M.shapes[axis]
    if isinstance(value, list | tuple):
        return _listed(value, shape, name)
    if stored := is_a(value, "zarr", "Array", "Group") or is_path(value):
        value = open_array(value, dimensions=(len(shape) + 1, len(shape)))
    elif not hasattr(value, "shape") or np.isnan(value.shape).any():
        value = as_array(value, name)
    stacked = _is_stack(found := tuple(value.shape), shape, name)
    value = value.read_decoded() if stored else value
    if not stacked:
        return flat_image(value, shape, name) if found == shape else value
    columns = _listed(list(finite_array(value, name)), shape, name)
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


def _listed(images: Any, shape: tuple[int, ...], name: str) -> Array:
    """Read a list of images. Nested lists of numbers may also spell a single one."""
    if not images:
        raise ValueError(f"{name} has no images")
    if _depth(images) == len(shape) and as_array(images, name).shape == shape:
        images = [images]
    flat = []
    for k, image in enumerate(images):
        if (own := flat_image(image, shape, f"{name}[{k}]")) is None:
            raise ValueError(f"{name}[{k}] is {image}, and not an array of shape {shape}")
        flat.append(own)
    return np.array(flat).T


def _depth(value: Any) -> float:
    """How deeply lists are nested around numbers. It is inf if they hold anything else."""
    if isinstance(value, list | tuple) and value:
        return 1 + _depth(value[0])
    return 0 if isinstance(value, int | float | np.number) else math.inf
