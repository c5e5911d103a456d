"""A debiased loss and its gradient, against GeomLoss on the CPU. An argument sets the size.

GeomLoss has no tolerance, and trades time for accuracy by its `scaling`. Where its error is within
`ROUGH`, it is compared with our loose `tol`. In many dimensions it has only its online solver.
"""

import sys

import numpy as np
import torch
from geomloss import SamplesLoss

from dask_screenkhorn.torch import sinkhorn_loss

from .measure import table, timed
from .problems import colours, mixtures, unit_cost

N, REG, ROUGH = int(sys.argv[1]) if sys.argv[1:] else 20_000, 0.01, 0.05
LIMIT = 12.0  # seconds: after a run of GeomLoss this long, no higher scaling is tried
SCALINGS = {"multiscale": (0.5, 0.9, 0.98, 0.99, 0.999), "online": (0.5, 0.9)}


def gradient(loss, X, Y):
    x = torch.tensor(X, requires_grad=True)
    loss(x, torch.tensor(Y)).backward()
    return x.grad.numpy().astype(np.float64)


def geomloss(scaling, backend):
    """Its cost is half of ours."""
    loss = SamplesLoss("sinkhorn", blur=(REG / 2) ** 0.5, scaling=scaling, backend=backend)
    return lambda x, y: 2 * loss(x, y)


def rows(name, backend, X, Y):
    name, truth = (
        f"{name}, {len(X):,}²",
        gradient(lambda x, y: sinkhorn_loss(x, y, REG, tol=1e-6), X, Y),
    )

    def run(loss, repeats=1):
        seconds, found = timed(lambda: gradient(loss, X, Y), repeats)
        return seconds, np.linalg.norm(found - truth) / np.linalg.norm(truth)

    fast, error = run(lambda x, y: sinkhorn_loss(x, y, REG), 2)
    yield [name, "`sinkhorn_loss`", f"{error:.1e}", f"{fast:.2f} s", "", ""]
    loose, rough = run(lambda x, y: sinkhorn_loss(x, y, REG, tol=0.01), 2)
    yield [name, "`sinkhorn_loss`, tol 0.01", f"{rough:.1e}", f"{loose:.2f} s", "", ""]
    gradient(geomloss(0.5, backend), X[:500], Y[:500])  # compiles
    for scaling in SCALINGS[backend]:
        seconds, theirs = run(geomloss(scaling, backend))
        solver = f"GeomLoss, {backend}, scaling {scaling}"
        ratios = f"{seconds / fast:.1f}×", f"**{seconds / loose:.1f}×**" * bool(theirs <= ROUGH)
        yield [name, solver, f"{theirs:.1e}", f"{seconds:.2f} s", *ratios]
        if theirs <= rough or (seconds > LIMIT and theirs <= ROUGH) or seconds > 2 * LIMIT:
            break


def all_rows():
    for name, backend, (X, Y, *_) in (
        ("colours, 3-D", "multiscale", colours(N)),
        ("mixtures, 50-D", "online", mixtures(N, 50)),
    ):
        for row in rows(name, backend, *unit_cost(X, Y)):
            print(row, file=sys.stderr, flush=True)
            yield row


if __name__ == "__main__":
    header = ["Problem", "Solver", "Gradient's error", "Time", "Over ours", "Over tol 0.01"]
    table(header, list(all_rows()))
