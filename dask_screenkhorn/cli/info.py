"""`dask-screenkhorn info`."""

from typing import Any

import click
import numpy as np

from ..costs.matrices import Stored
from ..costs.opening import open_matrix
from ..io.checked import CheckedArray
from ..io.formats import read_stamp
from ..io.location import Location
from ..io.opening import open_node
from ..solvers.solution import load
from .options import print_json


def info(path: str, component: str | None, as_json: bool) -> None:
    location = Location.of(path)
    stamp = {} if path.lower().endswith(".npy") else read_stamp(open_node(location).attrs, location)
    found: dict[str, Any] = {"holds": stamp.get("format"), "format_version": stamp.get("version")}
    if found["holds"] == "result" and component is None:
        solution = load(path, verify=False)
        if not as_json:
            click.echo(solution)
            return
        found |= solution.summary()
    elif found["holds"] == "checkpoint" and component is None:
        error = stamp["history"][-1]["error"] if stamp["history"] else None
        found |= {"solver": stamp["solver"], "n_iter": len(stamp["history"]), "error": error}
    else:
        found |= _matrix(path, component)
    if as_json:
        print_json(found)
    else:
        click.echo("\n".join(f"{key:15} {own}" for key, own in found.items() if own is not None))


def _matrix(path: str, component: str | None) -> dict[str, Any]:
    cost, stamp = open_matrix(path, component)
    assert isinstance(cost.matrix.source, Stored)
    matrix, (n, m) = cost.matrix.source.matrix, cost.shape
    found = {"holds": stamp.get("holds", "matrix"), "reg": stamp.get("reg"), "shape": [n, m]}
    found |= {"dtype": np.dtype(matrix.dtype).name, "bytes": n * m * matrix.dtype.itemsize}
    if isinstance(matrix, CheckedArray):
        found |= {"chunks": list(matrix.chunks), "missing_chunks": len(matrix.missing())}
    return found
