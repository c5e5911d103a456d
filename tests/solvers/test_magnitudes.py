"""`emd` and `assign` where numbers of very different sizes meet, against exact arithmetic."""

import sys
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import ot
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds

from ..reference import problem
from ..support import store, tiles
from .test_exact import by_pricing, check


def exact_optimum(M):
    """The least total of an assignment, by the Hungarian method on fractions."""
    costs = [[Fraction(float(cost)) for cost in row] for row in (M if len(M) <= len(M.T) else M.T)]
    m = len(costs[0])
    prices, owners = [0] * m, [None] * m
    for new, row in enumerate(costs):
        paths, settled = {j: (row[j] - prices[j], -1) for j in range(m)}, {}
        while True:
            j = min(paths, key=paths.get)
            length, _ = settled[j] = paths.pop(j)
            if owners[j] is None:
                break
            own = costs[owners[j]]
            for k in paths:
                paths[k] = min(paths[k], (length - own[j] + prices[j] + own[k] - prices[k], j))
        for k, (distance, _) in settled.items():
            prices[k] += distance - length
        while j >= 0:
            before = settled[j][1]
            owners[j], j = owners[before] if before >= 0 else new, before
    return sum(costs[i][j] for j, i in enumerate(owners) if i is not None)


def expensive(kind, shape, price, seed=0):
    """Costs of about 1, and others of about `price` that no plan can avoid."""
    rng, (n, m) = np.random.default_rng(seed), shape
    M = rng.random(shape)
    match kind:
        case "a whole row":
            M[rng.random(shape) < 0.6] = M[3] = price
        case "too few cheap columns":
            M[: n // 2, n // 6 :] = price
        case "a caliper":
            M[1.5 / m < M] = price
        case "a penalty on top":
            M[1.5 / m < M] += price
        case "every level":
            M[3 / m < M] = price ** (1 / 3)
            M[: n // 2, n // 6 :] = price ** (2 / 3)
            M[0] = price
        case "prices that differ":
            M[: n // 2, n // 6 :] = price * (1 + rng.random((n // 2, 1)))
        case "an outlier":
            X = rng.random((n, 2))
            X[0] = price**0.5
            M = cdist(X, rng.random((m, 2)), "sqeuclidean")
        case "rewards":
            M[: n // 2, : n // 6] = -price
        case "constants":
            M += price * (rng.integers(3, size=(n, 1)) + rng.integers(3, size=m))
    return M


KINDS = [
    "a whole row", "too few cheap columns", "a caliper", "a penalty on top", "every level",
    "prices that differ", "an outlier", "rewards", "constants",
]  # fmt: skip


def excess(found, M, best):
    return float(sum(map(Fraction, M[found.plan.nonzero()].tolist())) - best)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("price", [1e9, float(sys.maxsize), 1e100])
@pytest.mark.parametrize("form", ["wide", "tall", "square", "capacities"])
def test_expensive_pairs_do_not_swamp_the_cheap_ones(kind, price, form):
    shape, capacity = {"square": ((30, 30), 1), "capacities": ((40, 15), 3)}.get(
        form, ((24, 36), 1)
    )
    M = expensive(kind, shape, price)
    M = M.T if form == "tall" else M
    best = exact_optimum(np.repeat(M, capacity, axis=1))
    for pairs in (nullcontext(), by_pricing()):
        with pairs:
            found = ds.assign(M, capacity)
        assert excess(found, M, best) < 1e-9
        assert (found.duals[0][:, None] + found.duals[1] <= M).all()
        assert found.gap <= 1e-9


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_caliper_in_a_store(dtype, scheduler, tmp_path):
    M = np.rint(1e4 * cdist(*np.random.default_rng(0).random((2, 400, 2))))
    far = M > 400
    rows, cols = linear_sum_assignment(np.where(far, 1e6, M))
    cost = np.where(far, sys.maxsize, M.astype(int)).astype(dtype)
    with tiles(20_000):
        found = ds.assign(store(tmp_path / "M.zarr", cost, (100, 70)))
    assert far[rows, found.assignment].sum() == far[rows, cols].sum() > 0
    assert (M * ~far)[rows, found.assignment].sum() == (M * ~far)[rows, cols].sum()


@pytest.mark.parametrize("at_most", [None, "source", "target"])
def test_uneven_weights_that_must_pay(at_most):
    a, b, M = problem(300, 260)
    a, b = a * (1.1 if at_most == "source" else 1), b * (1.1 if at_most == "target" else 1)
    paid = np.zeros(M.shape, bool)
    paid[:150, 40:] = True
    modest, M = np.where(paid, 1e3, M), np.where(paid, 1e18, M)
    padded = np.pad(modest, ((0, at_most == "target"), (0, at_most == "source")))
    weights = (np.append(w, 0.1)[:size] for w, size in zip((a, b), padded.shape, strict=True))
    best = ot.emd(*weights, padded)[:300, :260]
    check(found := ds.emd(a, b, M, at_most=at_most), a, b, M, at_most)
    assert found.plan.toarray()[~paid] @ M[~paid] == pytest.approx(best[~paid] @ M[~paid], 1e-8)


def test_an_outlier_among_points_whose_cells_are_skipped():
    X, Y = np.random.default_rng(0).random((2, 1600, 2))
    X[0] = 1e6
    found, M = ds.assign(ds.PointCloud(X, Y)), cdist(X, Y, "sqeuclidean")
    M[0] -= M[0].min()
    rows, cols = linear_sum_assignment(M)
    assert M[rows, found.assignment].sum() == pytest.approx(M[rows, cols].sum(), rel=1e-9)


@pytest.mark.parametrize("width", [3, 20])
@pytest.mark.parametrize("metric", ["cosine", "correlation", "seuclidean", "mahalanobis"])
def test_close_float32_points_keep_their_distances(metric, width):
    """Two tight bundles, so that no common centre helps."""
    rng = np.random.default_rng(0)
    centres = 1.7e9 * (1 + rng.random((2, 1, width)))
    X, Y = (centres + 3e4 * rng.random((2, 2, 150, width))).reshape(2, 300, width).astype("f4")
    cloud, M = ds.PointCloud(X, Y, metric), cdist(X.astype(float), Y.astype(float), metric)
    if metric in ("cosine", "correlation"):  # SciPy's 1 - cos cancels
        x, y = (p - p.mean(1, float, keepdims=True) * (metric != "cosine") for p in (X, Y))
        M = cdist(*(p / np.linalg.norm(p, axis=1)[:, None] for p in (x, y)), "sqeuclidean") / 2
    found, best = ds.emd(None, None, cloud), M[linear_sum_assignment(M)].mean()
    assert found.cost_bounds() == pytest.approx((best, best), rel=1e-6, abs=0)
    assert (found.plan.toarray() * M).sum() == pytest.approx(best, rel=1e-9, abs=0)
    entries = cloud.to_dask().compute()
    assert entries.dtype == np.float32
    np.testing.assert_allclose(entries, M, rtol=1e-5)


def blocks(count, size, dtype, seed=0):
    """Weights that balance within each block of allowed pairs, until they are rounded."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(count, 5.0))[:, None]
    a, b = (shares * rng.dirichlet(np.full(size, 5.0), (2, count))).reshape(2, -1)
    i, j = np.ogrid[: len(a), : len(b)]
    M = np.where(i // size == j // size, rng.random((len(a), len(b))), np.inf)
    return a.astype(dtype), b.astype(dtype), M, ot.emd2(a, b, np.minimum(M, 1e3))


def test_float32_weights_balance_as_they_were_meant_to():
    M = np.array([[1, np.inf], [2, np.inf], [np.inf, 3]])
    found = ds.emd(np.float32([0.1, 0.2, 0.7]), np.float32([0.3, 0.7]), M)
    assert found.value == pytest.approx(2.6, rel=1e-7)
    with pytest.warns(ds.ConvergenceWarning, match="infeasible"):
        ds.emd(np.float32([0.1, 0.20001, 0.69999]), np.float32([0.3, 0.7]), M)
    with pytest.warns(ds.ConvergenceWarning, match="infeasible"):
        ds.emd([0.1, 0.2 + 1e-8, 0.7 - 1e-8], [0.3, 0.7], M)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("count", "size"), [(3, 4), (40, 10)])
@pytest.mark.parametrize("kind", ["blocks", "stairs", "source", "target"])
def test_blocks_that_balance_to_the_weights_precision(kind, count, size, dtype):
    a, b, M, best = blocks(count, size, dtype)
    if kind == "stairs":  # pairs that are allowed, and that no plan can use
        M[np.triu(np.inf == M)] = 0.5
    at_most = kind if kind in ("source", "target") else None
    if at_most:
        (a if kind == "source" else b)[:size] *= 2
    found, eps = ds.emd(a, b, M, at_most=at_most), float(np.finfo(dtype).eps)
    assert found.marginal_error < 2 * eps
    assert found.value < best if at_most else found.value == pytest.approx(best, rel=5 * eps)
    assert found.passes < 100


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_normalised_weights_of_half_precision(name):
    torch = pytest.importorskip("torch")
    a, b, M = problem(40, 30)
    a, b = (torch.tensor(7 * w).to(getattr(torch, name)) for w in (a, b))
    a, b = a / a.sum(), b / b.sum()
    own, other = a.double().numpy(), b.double().numpy()
    assert abs(own.sum() - other.sum()) > 1e-5
    other *= own.sum() / other.sum()
    assert ds.emd(a, b, M).value == pytest.approx(ot.emd2(own, other, M), rel=1e-9)
    entropic = ds.sinkhorn(a, b, M, 0.1, tol=1e-9).value_linear
    assert entropic == pytest.approx(ot.sinkhorn2(own, other, M, 0.1), rel=1e-6)
    with pytest.raises(ValueError, match="equal totals"):
        ds.emd(a, 1.05 * b, M)
