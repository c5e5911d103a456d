"""The CF conventions by which xarray and netCDF pack numbers and mark missing ones."""

import base64
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array


def read_packing(attributes: Mapping[str, Any]) -> tuple[float, float, list[float]] | None:
    """The scale, offset and missing-value codes of CF-packed data, as xarray writes it."""
    if "_Unsigned" in attributes:
        raise ValueError("this array has an _Unsigned attribute; open it with xarray and pass that")
    scale = float(np.ravel(attributes.get("scale_factor", 1))[0])
    offset = float(np.ravel(attributes.get("add_offset", 0))[0])
    codes = []
    for name in ("_FillValue", "missing_value"):
        value: Any = attributes.get(name)
        if isinstance(value, str):  # xarray's spelling of a float in zarr format 3
            value = struct.unpack("<d", base64.b64decode(value))
        codes += [float(v) for v in np.ravel(value) if v is not None and np.isfinite(v)]
    return (scale, offset, codes) if (scale, offset, codes) != (1, 0, []) else None


def unpack(scale: float, offset: float, codes: list[float], values: Array, *_: Any) -> Array:
    """Packed values as they are meant. A missing one becomes NaN, which solvers refuse."""
    missing = np.isin(values, np.array(codes).astype(values.dtype))
    return np.where(missing, np.nan, values * scale + offset)
