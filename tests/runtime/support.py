"""A source and a pass for testing the runtime with nothing from the layers above it."""

import numpy as np
from dask.task_spec import Task

from dask_screenkhorn.runtime.engine import Engine
from dask_screenkhorn.runtime.fingerprints import Fingerprint
from dask_screenkhorn.runtime.memory import Needs
from dask_screenkhorn.runtime.passes import COLS, ROWS, Pass, summed
from dask_screenkhorn.runtime.source import Block, Matrix, Source


class Values(Source):
    """An array in memory, with any attributes that a test gives it."""

    def __init__(self, values, **attributes):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        vars(self).update(attributes)

    def reader(self, rows, cols, hold):
        name = rows.start, rows.stop, cols.start, cols.stop
        return Task(None, Block, hold(name, self.values[rows, cols]))


def blank(side, chunks):
    """A float32 matrix in blocks of this shape, which takes no memory."""
    edges = tuple(np.r_[0:side:size, side] for size in chunks)
    source = Values(np.broadcast_to(np.float32(0), (side, side)), edges=edges)
    source.reader = lambda *_: None
    return Matrix(source)


def engine_of(runner, matrix, chosen=None, expected=None, cache=None, **needs):
    chosen = chosen or tuple(map(np.arange, matrix.shape))
    fingerprint = Fingerprint(matrix, chosen, expected)
    return Engine(runner, matrix, chosen, Needs(**needs), fingerprint, cache)


def _sums(tile, rows, cols):
    return {"rows": tile @ cols["y"], "cols": rows["x"] @ tile}


def products(engine, x, y):
    fields = {"rows": summed(ROWS), "cols": summed(COLS)}
    found = engine.run(Pass("products", _sums, fields, {"x": x}, {"y": y}))
    return found["rows"], found["cols"]


def check_products(engine, dense):
    x, y = (np.random.default_rng(size).random(size) for size in dense.shape)
    rows, cols = products(engine, x, y)
    np.testing.assert_allclose(rows, dense @ y, rtol=1e-12)
    np.testing.assert_allclose(cols, x @ dense, rtol=1e-12)
