"""The labels that xarray stores beside an array: for each dimension, an array of that name."""

from __future__ import annotations

import posixpath
from typing import TYPE_CHECKING

from .opening import dimension_names, locate

if TYPE_CHECKING:
    import pandas as pd

    from .checked import CheckedArray

_MEANING = ("units", "calendar", "dtype")  # the attributes by which xarray decodes times


def stored_index(stored: CheckedArray, axis: int) -> pd.Index | None:
    """The labels along one axis of a zarr array, decoded as xarray would, if it has any."""
    import zarr
    from zarr.storage import FsspecStore, LocalStore

    from .checked import CheckedArray

    array, names = stored.zarr_array, dimension_names(stored.zarr_array)
    if axis >= len(names) or not (name := names[axis]):
        return None
    store, root = array.store, stored.root
    if not array.path:  # it was opened by its own path, so its group is the folder above
        if isinstance(store, LocalStore):
            store = LocalStore(store.root.resolve().parent, read_only=True)
        elif isinstance(store, FsspecStore):
            store = FsspecStore(store.fs, True, posixpath.dirname(store.path))
        root = locate(store)
    path, version = posixpath.join(posixpath.dirname(array.path), name), array.metadata.zarr_format
    try:
        with root.discreetly():
            labels = zarr.open_array(store, path=path, mode="r", zarr_format=version)
    except (FileNotFoundError, zarr.errors.BaseZarrError):
        return None
    if dimension_names(labels) != (name,):
        return None
    if labels.shape != (array.shape[axis],):
        raise ValueError(
            f"{stored.location} has {array.shape[axis]:,} entries along {name!r}, but "
            f"{labels.shape[0]:,} labels for them. Write the store again"
        )
    import xarray as xr

    def read(allow_missing: bool) -> pd.Index:
        values = CheckedArray(labels, root, allow_missing).read_decoded()
        meaning = {key: value for key, value in labels.attrs.items() if key in _MEANING}
        return xr.decode_cf(xr.Dataset(coords={name: (name, values, meaning)})).indexes[name]

    # xarray leaves out a chunk that holds only the fill value, such as a lone label 0. A chunk that
    # is lost shows as repeated labels, and only then is a missing one an error.
    return index if (index := read(True)).is_unique else read(stored.allow_missing)
