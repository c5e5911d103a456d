"""The paths that only large problems take, forced on small ones, against dense references.

`make test` runs this file once more with numba's bounds checks on.
"""

import dask
import dask.array as da
import numpy as np
import ot
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.costs.passes.sketches import Sketch
from dask_screenkhorn.solvers.exact import auction

from ..reference import marginal_error, plan_of
from ..support import tiles

THRESHOLDS = {
    "costs.tiled.LEAST_SKIPPING": 0,
    "costs.passes.bounds.LEAST_CELL": 16,
    "costs.passes.sketches.LEAST_SHARE": 16,
    "costs.points.boxes.LEAST_POINTS": 128,
    "costs.points.boxes.LEAST_ENTRIES": 0,
    "costs.points.boxes.MOST_BOXES": 4,
    "costs.points.nearby.FEWEST_GROUPS": 32,
    "runtime.tasks.LEAST_PART": 32,
    "runtime.layout.LEAST_TASK": 2**12,
    "solvers.sinkhorn.sweeps.SMALL": 2**16,
    "solvers.exact.start.ALL_PAIRS": 0,
}


@pytest.fixture(params=range(6))
def rng(request, monkeypatch):
    """Odd seeds get square tiles that skipping crops, and every third an unsorted sketch."""
    seed = request.param
    lowered = THRESHOLDS | ({"runtime.layout.WIDEST_STREAM": 0} if seed % 2 else {})
    lowered |= {} if seed % 3 else {"costs.passes.marginals.WIDE": 0}
    for name, value in lowered.items():
        monkeypatch.setattr(f"dask_screenkhorn.{name}", value)
    with dask.config.set(num_workers=4), tiles(128 * 128):
        yield np.random.default_rng(seed)


@pytest.fixture(autouse=True)
def _threads_share_no_row(monkeypatch):
    """A race seldom shows in a result, so its cause is checked."""
    build = Sketch.of.__func__

    def checked(cls, groups, *shape):
        rows = [np.unique(np.concatenate([piece["row"] for piece in own])) for own in groups]
        assert len(np.unique(np.concatenate(rows))) == sum(map(len, rows))
        return build(cls, groups, *shape)

    monkeypatch.setattr(Sketch, "of", classmethod(checked))


def cost_and_matrix(kind, rng):
    n, m = rng.integers(450, 650, 2)
    X, Y = rng.random((n, 2)), rng.random((m, 2)) ** 1.3
    if kind == "points":
        return ds.PointCloud(X, Y), cdist(X, Y, "sqeuclidean")
    if kind == "clusters":  # which call for a deep sketch
        X, Y = (own + 8 * rng.integers(3, size=own.shape) for own in (X, Y))
    M = cdist(X[X[:, 0].argsort()], Y[Y[:, 0].argsort()], "sqeuclidean")
    M /= M.max() / 2
    return (da.from_array(M, 100) + 0 if kind == "cached" else M), M


KINDS = pytest.mark.parametrize("kind", ["points", "matrix", "cached", "clusters"])


@KINDS
def test_entropic_plans(kind, rng):
    cost, M = cost_and_matrix(kind, rng)
    a = rng.lognormal(size=len(M)) * (rng.random(len(M)) > 0.1)
    solution = ds.sinkhorn(a / a.sum(), None, cost, 5e-4)
    plan, y = plan_of(solution, M), rng.random(M.shape[1])
    assert marginal_error(plan, solution.a, solution.b) <= solution.marginal_error + 1e-10 < 1.01e-4
    np.testing.assert_allclose(solution.pull(y), plan @ y, rtol=1e-5)
    np.testing.assert_array_equal(solution.top_k(1)[0][a > 0, 0], plan.argmax(axis=1)[a > 0])
    steps, passes = zip(*((own["step"], own["passes"]) for own in solution.history), strict=True)
    assert "leap" in steps if kind == "clusters" else np.diff(passes).min() < 0.9


@KINDS
def test_exact_plans(kind, rng):
    cost, M = cost_and_matrix(kind, rng)
    solution = ds.emd(None, None, cost)
    assert solution.value == pytest.approx(ot.emd2(solution.a, solution.b, M), rel=1e-9)


@pytest.mark.parametrize("kind", ["uniform", "whole", "huge", "single arcs", "no assignment"])
def test_an_auction_starts_a_square_list(kind, monkeypatch):
    rng, n, bids = np.random.default_rng(0), 300, []
    monkeypatch.setattr(auction, "FEWEST", 0)
    monkeypatch.setattr(auction, "LEFT", 0)
    monkeypatch.setattr(
        auction, "bid", lambda *given, bid=auction.bid: bids.append(1) or bid(*given)
    )
    allowed, C = (rng.random((n, n)) < 0.05) | np.eye(n, dtype=bool), rng.random((n, n)) - 0.2
    if kind == "whole":
        C = np.round(100 * C)
    elif kind == "huge":
        C[rng.random((n, n)) < 0.1] = 1e18
    elif kind == "single arcs":
        allowed[:50] = np.eye(n, dtype=bool)[:50]
    elif kind == "no assignment":
        allowed[:3] = np.arange(n) < 2
    found = ds.assign(ds.Pairs(coo_array((C[allowed], allowed.nonzero()), (n, n))))
    rows, cols = linear_sum_assignment(np.where(allowed, np.minimum(C, 1e5), 1e5))
    placed = allowed[rows, cols]
    assert bids
    assert found.converged
    assert np.count_nonzero(found.assignment >= 0) == placed.sum() == n - (kind == "no assignment")
    assert found.value == pytest.approx(C[rows, cols][placed].sum(), rel=1e-12)
