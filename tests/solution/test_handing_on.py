"""A plan as a SciPy operator, as a sparse matrix of a chosen size, and as a rigid motion."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import eye_array
from scipy.sparse.linalg import aslinearoperator, svds
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import dask_screenkhorn as ds

from ..reference import problem
from ..support import counted, store

A, B, M = problem(70, 50)


def dense(result):
    return result.plan.toarray() if hasattr(result.plan, "toarray") else result.plan.compute()


@pytest.mark.parametrize("kind", ["entropic", "exact", "rounded", "chain"])
def test_a_result_is_an_operator(kind):
    result = ds.solve(M, A, B, None if kind == "exact" else 0.05)
    result = result.round() if kind == "rounded" else result
    P, rng = dense(result), np.random.default_rng(0)
    if kind == "chain":
        later = ds.emd(None, None, M.T[:, :30])
        P = P / P.sum(1, keepdims=True) @ (50 * dense(later))
        result = ds.chain([result, later])
    operator, (n, m) = aslinearoperator(pickle.loads(pickle.dumps(result))), P.shape
    x, y = rng.normal(size=(n, 3)), rng.normal(size=(m, 3)) + 1j
    for found, expected in [
        (operator.matvec(y[:, 0]), P @ y[:, 0]),
        (operator.rmatvec(x[:, 0]), result.push(x[:, 0])),
        (operator @ y, P @ y),
        (operator.T @ x, P.T @ x),
        (x.T @ operator, x.T @ P),
        (operator.matmat(eye_array(m)), P),
        (svds(operator, 1, tol=1e-6)[1], np.linalg.svd(P)[1][:1]),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-15)


def test_a_product_is_one_pass_and_a_sparse_plan_two(tmp_path):
    path = store(tmp_path / "m.zarr", M, (35, 25))
    ds.sinkhorn(A, B, path, 0.05).save(tmp_path / "result")
    for use, passes in [
        (lambda result: aslinearoperator(result) @ np.eye(50), 1),
        (lambda result: aslinearoperator(result).H @ np.eye(70), 1),
        (lambda result: result.to_sparse(k=1), 2),
    ]:
        array, reads = counted(path)
        use(ds.load(tmp_path / "result", array, verify=False))
        assert len(reads) == 4 * passes


@pytest.mark.parametrize("reg", [None, 0.05])
@pytest.mark.parametrize("k", [1, 3, 1000])
def test_a_sparse_plan_of_k_entries_a_row_leaves_no_point_out(reg, k):
    a = np.r_[0, B[1:]] / B[1:].sum()
    result = ds.solve(M.T, a, A, reg)
    P = dense(result)
    kept = np.argsort(np.argsort(-P, axis=1, kind="stable"), axis=1) < k
    empty = np.flatnonzero(~(kept * P).any(axis=0))
    kept[P[:, empty].argmax(axis=0), empty] = True
    found = result.to_sparse(k=k)
    np.testing.assert_allclose(found.toarray(), kept * P, rtol=1e-12)
    assert found.sum(axis=0).all()
    assert found.data.all()
    np.testing.assert_allclose(result.to_sparse(k=k, normalize=True).sum(axis=1), a > 0)


def test_an_exact_plan_keeps_a_share_of_each_row():
    result = ds.emd(A, B, M)
    np.testing.assert_allclose(result.to_sparse(1.0).toarray(), dense(result))
    most = result.to_sparse(0.6)
    assert most.nnz < result.plan.nnz
    assert (most.sum(axis=1) >= 0.6 * A).all()


@pytest.mark.parametrize("size", [{"k": 2}, {"mass": 0.9}])
def test_a_row_whose_mass_underflows_still_has_transitions(size):
    result = ds.sinkhorn(A, B, M + 1e3 * (np.arange(70) == 3)[:, None], 0.05, unbalanced=0.5)
    assert result.marginal_a[3] == 0
    np.testing.assert_allclose(result.to_sparse(normalize=True, **size).sum(axis=1), 1)


@pytest.mark.parametrize("stored", [False, True])
def test_a_refusal_comes_before_the_work_and_says_what_fits(stored, tmp_path):
    X, Y = np.random.default_rng(0).random((2, 2100, 2))
    cost, reads = ds.PointCloud(X, Y[:200]), []
    if stored:
        cost, reads = counted(store(tmp_path / "m.zarr", cdist(X, Y[:200]) ** 2, (100, 200)))
    ds.sinkhorn(None, None, cost, 0.05).save(tmp_path / "result")
    result = ds.load(tmp_path / "result", cost, verify=False)
    reads.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(result._coupling), "open", None)  # which every whole pass needs
        with pytest.raises(ValueError, match="Pass k=29 or mass=") as refusal:
            result.to_sparse(max_bytes="1MB")
        with pytest.raises(ValueError, match="Pass k=29, which fits"):
            result.to_sparse(k=30, max_bytes="1MB")
    assert len(reads) == 2 * stored
    estimate, mass = re.search(r"([\d,]+) entries.*mass=([\d.]+)", str(refusal.value)).groups()
    assert 1 < int(estimate.replace(",", "")) / result.to_sparse().nnz < 1.3
    for size in ({"k": 29}, {"mass": float(mass)}):
        assert result.to_sparse(max_bytes="1MB", **size).nnz <= 1e6 / 16
    with pytest.raises(ValueError, match="not both"):
        result.to_sparse(0.9, k=3)


@pytest.mark.parametrize("options", [{}, {"reg": 0.05, "unbalanced": 0.2}, {"mass": 0.5}])
def test_the_rigid_motion_is_the_best_one(options):
    rng = np.random.default_rng(1)
    X, Y = rng.normal(size=(70, 3)), 1e6 + rng.normal(size=(50, 3))
    result = ds.solve(M, A, B, **options)
    P, motion = dense(result), result.rigid_motion(X, Y)
    (i, j), P = np.indices(P.shape).reshape(2, -1), P / P.sum()
    best, error = Rotation.align_vectors(Y[j] - P.sum(0) @ Y, X[i] - P.sum(1) @ X, P.ravel())
    np.testing.assert_allclose(motion.rotation, best.as_matrix(), atol=1e-7)
    assert motion.residual == pytest.approx(error)
    assert motion.residual**2 == pytest.approx((P * cdist(motion.apply(X), Y) ** 2).sum())


def test_a_mirror_image_is_reported_and_used_only_if_allowed():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    X.index = [f"spot {k}" for k in range(30)]
    turn = Rotation.from_euler("z", 40, degrees=True).as_matrix()[:2, :2]
    result = ds.emd(None, None, ds.PointCloud(X, X))
    Y = pd.DataFrame(X.to_numpy() @ turn.T + [3, 4], X.index, X.columns)
    motion = result.rigid_motion(X, Y.iloc[::-1, ::-1])
    assert (motion.angle, *motion.translation) == pytest.approx((40, 3, 4))
    assert not motion.mirrored
    proper, free = (result.rigid_motion(X, Y * [1, -1], reflect=own) for own in (False, True))
    assert proper.mirrored
    assert np.linalg.det([proper.rotation, free.rotation]) == pytest.approx([1, -1])
    assert free.residual < 1e-6 < 1 < proper.residual


def test_a_rigid_motion_needs_points_that_fix_it():
    result, X = ds.sinkhorn(A, B, M, 0.05), np.random.default_rng(0).random((70, 2))
    with pytest.warns(ds.AccuracyWarning, match="many rotations"):
        result.rigid_motion(X, np.ones((50, 2)))
    with pytest.raises(ValueError, match="each of the 50 targets"):
        result.rigid_motion(X, X)
    with pytest.raises(ValueError, match="stays in one space"):
        result.rigid_motion(X, np.ones((50, 3)))
