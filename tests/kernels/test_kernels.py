import dask
import numba
import numpy as np
import pytest
from scipy.special import logsumexp

from dask_screenkhorn.costs.passes.marginals import Request, SketchRequest, sum_plan
from dask_screenkhorn.costs.passes.sketches import Sketch
from dask_screenkhorn.costs.passes.unsorted import Unsorted
from dask_screenkhorn.kernels.hashing import digest
from dask_screenkhorn.kernels.products import both_products, exponentiate
from dask_screenkhorn.kernels.scalar import wide_vectors
from dask_screenkhorn.kernels.sweep import ENTRY
from dask_screenkhorn.kernels.tiles import BLOCK, readonly
from dask_screenkhorn.runtime.engine import OneTile

DTYPES = [(np.float32, 3e-7), (np.float64, 1e-13)]


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
def test_exponential_is_accurate_and_flushes_to_zero(dtype, tolerance):
    costs = np.r_[np.linspace(0, 3, 5000), 1e4, np.inf][None].astype(dtype)
    out = np.empty_like(costs)
    exponentiate(readonly(costs), np.empty(BLOCK, dtype), np.zeros(1), np.zeros(5002), 1.0, out)
    np.testing.assert_allclose(out, np.exp(-costs.astype(float)), rtol=tolerance, atol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (7, 1025), (19, 2500)])
@pytest.mark.parametrize("reg", [1, 0.002])
def test_sums_match_dense_arithmetic(dtype, tolerance, shape, reg):
    rng = np.random.default_rng(0)
    M = (rng.random(shape) + 100).astype(dtype)
    M[1:, 3::5] = np.inf
    f, g = rng.normal(size=shape[0]), 30 * rng.normal(size=shape[1])
    log_plan = f[:, None] + g - M.astype(float) / reg
    shares = np.exp(log_plan - logsumexp(log_plan))
    sums = sum_plan(OneTile(M), Request(f, g, reg))
    atol = 30 * tolerance + 1e-13 / reg
    np.testing.assert_allclose(sums.log_rows, logsumexp(log_plan, axis=1), atol=atol, rtol=0)
    np.testing.assert_allclose(sums.log_cols, logsumexp(log_plan, axis=0), atol=atol, rtol=0)
    np.testing.assert_allclose(sums.mean_cost, (shares * np.nan_to_num(M)).sum(), rtol=atol)
    assert sums.forbids == (shape != (1, 1))


def test_sketch_is_unbiased():
    M = np.random.default_rng(0).random((30, 200))
    plan, mean = np.exp(-M / 0.2), np.zeros(M.shape)
    ones = np.ones(30), np.ones(200)
    for seed in range(400):
        request = SketchRequest(ones, (200 * ones[0], 30 * ones[1]), 0.0, seed)
        S = sum_plan(OneTile(M), Request(*map(np.log, ones), 0.2, sketch=request)).sketch.matrix
        mean[np.repeat(np.arange(30), np.diff(S.starts).astype(int)), S.cols] += S.values / 400
    np.testing.assert_allclose(mean[plan > 0.5], plan[plan > 0.5], rtol=1e-6)
    assert mean[plan < 0.5].sum() == pytest.approx(plan[plan < 0.5].sum(), rel=0.01)
    assert np.abs(mean - plan).max() < 0.08


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
@pytest.mark.parametrize("shape", [(1, 3), (6, 9), (67, 4200)])
def test_both_products(dtype, tolerance, shape):
    rng = np.random.default_rng(0)
    K, x, y = (rng.random(size).astype(dtype) for size in (shape, *shape))
    rows, cols = both_products(readonly(K), x, y)
    np.testing.assert_allclose(rows, K.astype(float) @ y, rtol=2 * tolerance)
    np.testing.assert_allclose(cols, x @ K.astype(float), rtol=2 * tolerance)


@pytest.mark.parametrize(("shape", "threads"), [((9, 14), 1), ((1500, 700), 3)])
@pytest.mark.parametrize("form", [Sketch.of, Unsorted])
def test_sparse_products(form, shape, threads):
    rng = np.random.default_rng(0)
    A = (rng.random(shape) * (rng.random(shape) < 0.4)).astype(np.float32).astype(float)
    entries = np.empty(np.count_nonzero(A), ENTRY)
    entries["row"], entries["col"], entries["value"] = *np.nonzero(A), A[A > 0]
    entries, (x, y) = rng.permutation(entries), map(rng.random, shape)
    groups = [np.array_split(entries[entries["row"] % 4 == k], 2) for k in range(4)]
    with dask.config.set(num_workers=threads):
        S = form(groups, *shape)
    trip = S.trip(y, x, x)
    np.testing.assert_allclose(trip.sums, A @ y + x)
    np.testing.assert_allclose(trip.back, (x * (A @ y + x)) @ A)
    np.testing.assert_allclose(S.squares(x), x @ A**2)
    np.testing.assert_allclose(S.trip(y, x, np.log(x), 0.5).u, x / np.sqrt(A @ y + x))
    lucky = (A > 0) & (A * np.add.outer(x, y) < 1.001)
    for axis, counts in zip((1, 0), S.census(x, y), strict=True):
        np.testing.assert_array_equal(counts.T, [(A > 0).sum(axis), lucky.sum(axis)])
    np.testing.assert_array_equal(np.diff(S.matrix.starts), (A > 0).sum(1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_digest_ignores_tiling_but_sees_any_change(dtype):
    M = np.random.default_rng(0).random((6, 8)).astype(dtype)
    whole = digest(M, 0, 0)
    parts = (digest(M[i : i + 3, j : j + 4].copy(), i, j) for i in (0, 3) for j in (0, 4))
    assert sum(parts) % 2**64 == whole
    nudged = M.copy()
    nudged[4, 5] = np.nextafter(M[4, 5], dtype(2))
    assert whole not in (digest(nudged, 0, 0), digest(M[::-1].copy(), 0, 0))


def test_the_request_for_wide_vectors_reaches_the_compiler():
    @numba.njit
    def total(x):
        wide_vectors()
        return x.sum()

    assert total(np.ones(100)) == 100
    assert '"prefer-vector-width"="512"' in total.inspect_llvm(total.signatures[0])
