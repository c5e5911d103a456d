"""A debiased loss and its gradient, against GeomLoss on the CPU.

GeomLoss has no tolerance, so its `scaling` is raised until its gradient is as close to the
converged one as ours is, or until it has taken ten times as long. Where its error is within
`ROUGH`, it is compared with our loose `tol`. An argument sets the size.
"""

import sys

import numpy as np
import torch
from geomloss import SamplesLoss

from dask_screenkhorn.torch import sinkhorn_loss

from .measure import table, timed
from .problems import colours, mixtures, unit_cost

N, REG, ROUGH = int(sys.argv[1]) if sys.argv[1:] else 20_000, 0.01, 0.05


def gradient(loss, X, Y):
    x = torch.tensor(X, requires_grad=True)
    loss(x, torch.tensor(Y)).backward()
    return x.grad.numpy().astype(np.float64)


def geomloss(scaling, backend):
    """Its cost is half of ours."""
    loss = SamplesLoss("sinkhorn", blur=(REG / 2) ** 0.5, scaling=scaling, backend=backend)
    return lambda x, y: 2 * loss(x, y)


def rows(name, X, Y):
    truth = gradient(lambda x, y: sinkhorn_loss(x, y, REG, tol=1e-6), X, Y)

    def run(loss):
        gradient(loss, X[:2000], Y[:2000])  # compiles
        seconds, found = timed(lambda: gradient(loss, X, Y))
        return seconds, np.linalg.norm(found - truth) / np.linalg.norm(truth)

    fast, error = run(lambda x, y: sinkhorn_loss(x, y, REG))
    yield [name, "`sinkhorn_loss`", f"{error:.1e}", f"{fast:.1f} s", "", ""]
    loose, rough = run(lambda x, y: sinkhorn_loss(x, y, REG, tol=0.01))
    yield [name, "`sinkhorn_loss`, tol 0.01", f"{rough:.1e}", f"{loose:.1f} s", "", ""]
    for backend in ("multiscale", "online")[X.shape[1] > 3 :]:
        for scaling in (0.5, 0.9, 0.99, 0.999, 0.9999):
            seconds, theirs = run(geomloss(scaling, backend))
            solver = f"GeomLoss, {backend}, scaling {scaling}"
            ratios = f"{seconds / fast:.1f}×", f"{seconds / loose:.1f}×" * bool(theirs <= ROUGH)
            yield (row := [name, solver, f"{theirs:.1e}", f"{seconds:.1f} s", *ratios])
            print(row, file=sys.stderr, flush=True)
            if theirs <= error or seconds > 10 * fast:
                break


if __name__ == "__main__":
    problems = {"colours, 3-D": colours(N), "mixtures, 50-D": mixtures(N, 50)}
    found = [row for name, own in problems.items() for row in rows(name, *unit_cost(*own[:2]))]
    table([f"{N:,}²", "Solver", "Gradient's error", "Time", "Over ours", "Over tol 0.01"], found)
