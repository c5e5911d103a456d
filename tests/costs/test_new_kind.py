"""A kind of cost that has no tiles works with the solvers as they are."""

import hashlib

import numpy as np
import ot
import pytest
from scipy.special import logsumexp

import dask_screenkhorn as ds
from dask_screenkhorn.costs.cost import Offsets
from dask_screenkhorn.costs.passes.marginals import Marginals
from dask_screenkhorn.costs.passes.pricing import Arcs
from dask_screenkhorn.costs.passes.products import Product
from dask_screenkhorn.costs.tiled import tiled
from dask_screenkhorn.runtime.memory import Needs

from .. import reference
from ..reference import l1


class Circulant(ds.Cost):
    """C[i, j] = first[(j - i) mod n], held as one row and answered row by row."""

    def __init__(self, first):
        self.first, self.shape = first, (len(first), len(first))

    def row(self, i, axis=0):
        own, others = self.positions[axis][i], self.positions[1 - axis]
        return self.first[(others - own) * (-1) ** axis % len(self.first)]

    def marginals(self, request):
        f, g, reg = request.f, request.g, request.reg
        by_row, log_cols = [], np.full(len(g), -np.inf)
        for i in range(len(f)):
            logs = f[i] + g - self.row(i) / reg
            shares = np.exp(logs - (total := np.logaddexp.reduce(logs)))
            by_row.append((total, shares @ self.row(i), shares @ logs))
            log_cols = np.logaddexp(log_cols, logs)
        log_rows, costs, logs = np.transpose(by_row)
        shares = np.exp(log_rows - (log_mass := logsumexp(log_rows)))
        return Marginals(f, g, log_rows, log_cols, shares @ costs, shares @ logs - log_mass, False)

    def apply(self, plan, values, axis):
        own, other = (plan.g, plan.f) if axis else (plan.f, plan.g)
        lines = (np.exp(own[i] + other - self.row(i, axis) / plan.reg) for i in range(len(own)))
        pulled, sums = zip(*((line @ values, line.sum()) for line in lines), strict=True)
        return Product(np.array(pulled), np.array(sums))

    def c_transform(self, search):
        least, arcs, everyone = np.full(len(search.alpha), np.inf), [], np.arange(len(search.beta))
        for i in np.flatnonzero(search.alpha > -np.inf):
            costs = self.row(i, search.axis)
            reduced = search.shifts.subtracted_from(costs, i, everyone) - search.beta
            best = np.argsort(reduced)[:8]
            least[i], best = reduced[best[0]], best[reduced[best] < np.inf]
            arcs.append(Arcs(np.full(len(best), i), best, costs[best]))
        return least, Arcs.joined(*arcs)

    def entries(self, rows, cols):
        return np.array([self.row(i)[cols] for i in np.flatnonzero(rows)])

    def fingerprint(self):
        return hashlib.sha256(self.first).hexdigest()


N = 60
FIRST = np.random.default_rng(0).random(N)
M = FIRST[(np.arange(N) - np.arange(N)[:, None]) % N]
A, B, _ = reference.problem(N, N)
A[:5] = 0
A /= A.sum()


@pytest.fixture
def no_tiles(monkeypatch):
    monkeypatch.delattr("dask_screenkhorn.runtime.engine.Engine.__init__")


def test_sinkhorn_and_pull(no_tiles):
    solution, expected = (
        ds.solve(Circulant(FIRST), A, B, 0.1, tol=1e-9),
        reference.sinkhorn(A, B, M, 0.1),
    )
    assert l1(solution.pull(np.eye(N)), expected) < 1e-7
    assert l1(solution.push(np.eye(N)), expected.T) < 1e-7
    assert solution.value_linear == pytest.approx((expected * M).sum())


def test_emd(no_tiles, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.solvers.exact.start.ALL_PAIRS", 0)  # so that it prices
    a = np.full(N, 1 / N)
    assert ds.solve(Circulant(FIRST), a, B).value == pytest.approx(ot.emd2(a, B, M), rel=1e-9)


def test_all_else_goes_through_its_entries(scheduler, tmp_path):
    cost = Circulant(FIRST.copy())
    ds.sinkhorn(A, B, cost, 0.1, tol=1e-9, checkpoint=tmp_path / "state").save(tmp_path / "result")
    solution, expected = ds.load(tmp_path / "result", cost), reference.sinkhorn(A, B, M, 0.1)
    assert l1(solution.plan, expected) < 1e-7
    assert solution.top_k(1)[0][5:, 0].tolist() == expected[5:].argmax(axis=1).tolist()
    assert l1(ds.screenkhorn(A, B, cost, 0.1, tol=1e-9).plan, expected) < 1e-7
    with pytest.raises(ValueError, match="fingerprint"):
        ds.load(tmp_path / "result", Circulant(2 * FIRST))


def test_the_tiles_of_a_new_kind_leave_out_its_offsets():
    part = Circulant(np.array([0.0, 1, 4])).subset(np.arange(2), np.arange(3))
    part.offsets = Offsets(np.array([1.0, 2]), np.array([0.0, 0, 8]))
    with tiled(part).open(Needs()) as tiles:
        found = tiles.entries(np.ones(2, bool), np.ones(3, bool))
    np.testing.assert_array_equal(found, [[-1, 0, -5], [2, -2, -9]])


def test_plain_steps_are_not_taken_for_stuck(no_tiles, monkeypatch):
    """They are slow at a small reg, but neither a higher reg nor giving up would help them."""
    monkeypatch.setattr("dask_screenkhorn.solvers.sinkhorn.iteration.IDLE_ANYWHERE", 0)
    monkeypatch.setattr("dask_screenkhorn.solvers.sinkhorn.iteration.FLAT_STEPS", 1)
    solution = ds.sinkhorn(A, B, Circulant(FIRST), 0.02, tol=1e-7)
    assert solution.converged
    assert "higher reg" not in {entry["step"] for entry in solution.history}
    assert l1(solution.pull(np.eye(N)), reference.sinkhorn(A, B, M, 0.02)) < 1e-5
