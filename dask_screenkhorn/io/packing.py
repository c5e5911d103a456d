"""Packed numbers and marks for missing ones, as xarray decodes them by the CF conventions."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array

if TYPE_CHECKING:
    import zarr


@dataclass(frozen=True)
class Packing:
    scale: float
    offset: float
    codes: list[float]  # of missing values
    stored: np.dtype[Any]

    @property
    def label(self) -> str:
        """Stored results hold a hash of this text, so it must not change."""
        return repr((self.scale, self.offset, self.codes))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.stored.str[1:] == "f4" else np.float64)

    def check_repeatable(self, name: str) -> None:
        """Refuse to scale values that may have been decoded. Masking them again does no harm."""
        if (self.scale, self.offset) != (1, 0):
            raise ValueError(
                f"{name} has a scale_factor or add_offset among its attributes, which xarray keeps "
                "through arithmetic, so it may or may not be decoded. If it is, pass "
                f"{name}.drop_attrs(); if not, let xarray decode it, as with xarray.decode_cf"
            )

    def unpack(self, values: Array, *_: Any) -> Array:
        """Values as they are meant. A missing one becomes NaN."""
        import xarray as xr

        real = self.dtype.type
        rounded = self.stored.type if self.stored.kind == "f" else real
        # A step for each code, because xarray warns of several at once.
        with np.errstate(over="ignore"):
            steps = [{"_FillValue": real(rounded(code))} for code in self.codes]
        if (self.scale, self.offset) != (1, 0):
            steps.append({"scale_factor": real(self.scale), "add_offset": real(self.offset)})
        flat = np.asarray(values, real).ravel()
        for attributes in steps:
            flat = xr.decode_cf(xr.Dataset({"packed": ("entry", flat, attributes)}))["packed"].data
        return flat.reshape(values.shape)


def read_packing(attributes: Mapping[str, Any], stored: Any, name: object) -> Packing | None:
    """What an array's attributes say of its values, or None if these stand for themselves."""
    if "_Unsigned" in attributes:
        raise ValueError(f"{name} has an _Unsigned attribute; open it with xarray and pass that")
    try:
        scale = _number(np.ravel(attributes.get("scale_factor", 1))[0])
        offset = _number(np.ravel(attributes.get("add_offset", 0))[0])
        marks = [
            v for key in ("_FillValue", "missing_value") for v in np.ravel(attributes.get(key, ()))
        ]
        # A mark such as None, NaN or "n/a" equals no entry, and inf is a forbidden pair.
        codes = [_number(mark) for mark in marks if re.search(r"\d|=", str(mark))]
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"{name} has a scale_factor, add_offset, _FillValue or missing_value that is no "
            f"number: {error}"
        ) from None
    codes = [code for code in codes if np.isfinite(code)]
    if (scale, offset, codes) == (1, 0, []) or np.dtype(stored).kind not in "biuf":
        return None
    return Packing(scale, offset, codes, np.dtype(stored))


def unpacked(values: Array, attributes: Mapping[str, Any], name: object) -> Array:
    """The values of a stored array that has these attributes, decoded."""
    packing = read_packing(attributes, values.dtype, name)
    return packing.unpack(values) if packing else values


def zarr_attributes(array: "zarr.Array[Any]") -> dict[str, Any]:
    """With the `_FillValue` that xarray keeps as the array's own fill value in format 2."""
    attributes = dict(array.attrs)
    by_xarray = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes
    if by_xarray and array.fill_value is not None and array.dtype.kind in "iuf":
        attributes["_FillValue"] = array.fill_value
    return attributes


def _number(value: Any) -> float:
    if isinstance(value, str) and value.endswith("="):  # xarray's float in zarr format 3
        return float(np.frombuffer(base64.b64decode(value), "<f8")[0])
    return float(value)
