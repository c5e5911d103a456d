"""Small outputs that are told apart by one number, and ways to write them at the same time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.local
import numpy as np
import zarr
from zarr.buffer.cpu import Buffer

import dask_screenkhorn as ds
from dask_screenkhorn.errors import OutputExistsError
from dask_screenkhorn.io.records import read_record, write_record
from dask_screenkhorn.runtime.arrays import write_matrix
from dask_screenkhorn.runtime.runner import LocalRunner, Progress


def cloud(value):
    """A 4 × 2 cost whose entries all have this value."""
    return ds.PointCloud(np.zeros((4, 1)), np.full((2, 1), float(value)), "euclidean")


def only(values):
    (value,) = np.unique(values)
    return value


def matrix_in(files):
    """The value of the matrix in some files, as plain zarr reads it."""
    store = {name: Buffer.from_bytes(data) for name, data in files.items()}
    return only(zarr.open_array(store, mode="r", zarr_format=3 if "zarr.json" in files else 2)[...])


def _write_matrix(location, value, overwrite):
    matrix = da.full((4, 2), float(value), chunks=2)
    runner = LocalRunner(dask.local.get_sync, Progress(False))
    write_matrix(runner, matrix, location, overwrite=overwrite, holds="cost")


def _read_matrix(location):
    array = zarr.open_array(location.store(), mode="r")
    assert array.attrs["dask_screenkhorn"]["complete"]
    assert array.nchunks_initialized == 2
    return only(array[...])


def _write_result(location, value, overwrite):
    write_record(location, "result", {"value": value}, {"x": np.full(3, float(value))}, overwrite)


def _read_result(location):
    header, arrays = read_record(location, "result")
    return only([header["value"], *arrays["x"]])


RIVALS = {"matrix": (_write_matrix, _read_matrix), "result": (_write_result, _read_result)}


def wins(kind, location, value, overwrite):
    try:
        RIVALS[kind][0](location, value, overwrite)
    except OutputExistsError:
        return False
    return True


def race(kind, location, count, overwrite):
    """Start writers together, and return the values of those that were not told that they lost."""
    start = threading.Barrier(count)

    def write(value):
        start.wait()
        return wins(kind, location, value, overwrite) and value

    with ThreadPoolExecutor(count) as pool:
        return list(filter(None, pool.map(write, range(1, count + 1))))
