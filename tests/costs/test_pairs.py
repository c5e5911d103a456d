"""A list of pairs gives what the dense cost with inf elsewhere gives, and never builds that."""

import gc
import os
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array, csr_array

import dask_screenkhorn as ds
from dask_screenkhorn.costs.pairs.chunks import StoredChunk
from dask_screenkhorn.kernels.pairs import PairTile

from .. import reference
from ..reference import l1
from ..support import processes, tiles

N, M_ = 40, 50


def listed(seed=0, levels=None, n=N, m=M_):
    """Weights that some plan meets, and a dense cost with a third of its pairs allowed."""
    rng = np.random.default_rng(seed)
    allowed = rng.random((n, m)) < 0.3
    allowed[np.arange(m) % n, np.arange(m)] = True
    plan = allowed * rng.integers(1, 4, (n, m))
    costs = rng.integers(levels, size=(n, m)) if levels else rng.random((n, m))
    return plan.sum(1) / plan.sum(), plan.sum(0) / plan.sum(), np.where(allowed, costs, np.inf)


def stored(M):
    rows, cols = np.nonzero(np.inf > M)
    return coo_array((M[rows, cols], (rows, cols)), M.shape)


def pairs(M):
    with tiles(150):
        return ds.Pairs(stored(M))


def as_table(M):
    S = stored(M)
    table = pd.DataFrame({"s": [f"s{i:02}" for i in S.row], "t": S.col + 100, "km": S.data})
    return table.sample(frac=1, random_state=0)


A, B, M = listed()


@pytest.fixture
def small_driver(monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.costs.pairs.building.DRIVER_BYTES", 2**60)


@pytest.mark.parametrize("levels", [None, 3])
@pytest.mark.parametrize("reg", [0.3, 0.02])
def test_sinkhorn(levels, reg):
    a, b, M = listed(1, levels)
    reg *= levels or 1
    found, expected = ds.sinkhorn(a, b, pairs(M), reg, tol=1e-9), reference.sinkhorn(a, b, M, reg)
    assert l1(found.plan, expected) < 1e-7
    assert found.value_linear == pytest.approx((expected * np.where(np.inf > M, M, 0)).sum())
    assert found.entropy == pytest.approx(-expected[np.inf > M] @ np.log(expected[np.inf > M]))


def test_other_entropic_problems():
    found = ds.sinkhorn(A, 2 * B, pairs(M), 0.1, unbalanced=1.0, tol=1e-9)
    assert l1(found.plan, reference.sinkhorn(A, 2 * B, M, 0.1, (1.0, 1.0))) < 1e-7
    found = ds.sinkhorn(A, 1.2 * B, pairs(M), 0.1, at_most="target", tol=1e-9)
    assert l1(found.plan, reference.capped_sinkhorn(A, 1.2 * B, M, 0.1)) < 1e-7
    found = ds.sinkhorn(A, B, pairs(M + 1e15 * (np.arange(N) == 3)[:, None]), 0.5, tol=1e-9)
    rounded = M + (huge := 1e15 * (np.arange(N) == 3)[:, None]) - huge
    assert l1(found.plan, reference.sinkhorn(A, B, rounded, 0.5)) < 1e-7


@pytest.mark.parametrize("reg", [0.5, 0.002])
def test_screenkhorn_with_a_budget(reg):
    found, dense = (ds.screenkhorn(A, B, own, reg, 25, 30, tol=1e-7) for own in (pairs(M), M))
    assert l1(found.plan, dense.plan.compute()) < 1e-4


def test_batches_and_barycentres():
    both = np.column_stack([A, listed(0)[0] * np.linspace(0.9, 1.1, N)])
    both /= both.sum(0)
    for a, found in zip(both.T, ds.sinkhorn_batch(both, B, pairs(M), 0.1, tol=1e-9), strict=True):
        assert l1(found.plan, reference.sinkhorn(a, B, M, 0.1)) < 1e-7
    found, dense = (ds.barycenter(both, own, 0.1, tol=1e-9) for own in (pairs(M), M))
    assert l1(found.weights, dense.weights) < 1e-7


@pytest.mark.parametrize("levels", [None, 2, 5])
@pytest.mark.parametrize("shape", [(300, 320), (20, 30)])
def test_emd_is_the_optimum_of_highs(levels, shape):
    a, b, M = listed(2, levels, *shape)
    for a_, b_, cost in ((a, b, M), (b, a, M.T)):
        found = ds.emd(a_, b_, ds.Pairs(stored(cost)))
        assert found.value == pytest.approx(reference.linear_program(a_, b_, cost), abs=1e-9)
        assert (found.duals[0][:, None] + found.duals[1] <= cost).all()


def test_no_plan_is_said():
    blocked = M.copy()
    blocked[:20, 3:], blocked[:20, 0] = np.inf, 1.0
    blocked[20:] = 1.0
    for solve in (ds.emd, lambda *given: ds.sinkhorn(*given, 0.1)):
        with pytest.warns(ds.ConvergenceWarning):
            assert solve(A, B, pairs(blocked)).reason is ds.Status.INFEASIBLE


def test_chunks_may_be_empty():
    nothing = ds.Pairs(csr_array((300, 400)))
    assert (ds.assign(nothing).assignment == -1).all()
    with pytest.raises(ValueError, match="every pair that it could use is forbidden"):
        ds.sinkhorn(None, None, nothing, 0.1)
    b = 1.0 * (np.arange(M_) == 0)
    found = ds.sinkhorn(
        A,
        b,
        pairs(np.where(np.arange(N)[:, None] < 9, M, M + np.where(b, np.inf, 0))),
        0.1,
        unbalanced=1.0,
    )
    assert found.marginal_a[0] > 0 == found.marginal_a[9:].sum()


def test_every_use_of_a_plan(scheduler, tmp_path):
    a, _, M = listed(3, 4)
    a[5] = 0
    a, b = a / a.sum(), listed(3, 4)[1]
    ds.sinkhorn(a, b, pairs(M), 0.7, tol=1e-10, checkpoint=tmp_path / "c").save(tmp_path / "r")
    assert ds.sinkhorn(a, b, pairs(M), 0.7, tol=1e-10, checkpoint=tmp_path / "c").passes < 2
    found, plan = ds.load(tmp_path / "r"), np.zeros(M.shape)
    plan[a > 0] = reference.sinkhorn(a[a > 0], b, M[a > 0], 0.7)
    assert l1(found.pull(np.eye(M_)), plan) < 1e-8
    assert l1(found.push(np.eye(N)), plan.T) < 1e-8
    assert l1(found.to_sparse(1.0).toarray(), plan) < 1e-8
    for axis in (0, 1):
        indices, weights = found.top_k(20, axis)
        lines = plan if axis else plan.T
        np.testing.assert_allclose(weights, -np.sort(-lines)[:, :20], atol=1e-9)
        assert ((indices < 0) == (weights == 0)).all()
    groups = np.arange(N) % 2, np.arange(M_) % 3
    table = np.eye(2)[groups[0]].T @ plan @ np.eye(3)[groups[1]]
    assert l1(found.transitions(*groups, normalize=None).to_numpy(), table) < 1e-8
    lower, upper = found.cost_bounds()
    assert lower <= reference.linear_program(a, b, M) <= upper < np.inf
    assert reference.marginal_error(found.round().plan.compute(), a, b) < 1e-12
    with dask.config.set(scheduler="threads"):
        dense = ds.sinkhorn(a, b, M, 0.7, tol=1e-10)
        draws, gradient, most = dense.sample(300, 1), dense.gradient("a"), dense.to_sparse(0.9)
    np.testing.assert_array_equal(found.sample(300, 1), draws)
    np.testing.assert_allclose(found.gradient("a"), gradient, atol=1e-7)
    assert found.to_sparse(0.9).nnz == most.nnz
    np.testing.assert_array_equal(found._coupling.tiles.at(*draws), M[draws])
    with pytest.raises(ValueError, match="fingerprint"):
        ds.load(tmp_path / "r", pairs(M + 1))


def test_nothing_touches_all_pairs(monkeypatch, tmp_path):
    n, rng = 2500, np.random.default_rng(0)
    rows = np.repeat(np.arange(n), 4)
    cols = (rows + np.tile([0, 1, 137, 1003], n)) % n
    cost = ds.Pairs(csr_array((rng.random(4 * n), (rows, cols))))
    dense = PairTile.dense

    def only_samples(tile):
        assert tile.shape[0] * tile.shape[1] <= 4 * n
        return dense(tile)

    monkeypatch.setattr(PairTile, "dense", only_samples)
    monkeypatch.setattr("scipy.sparse.coo_matrix.toarray", None)
    ds.sinkhorn(None, None, cost, 0.2).save(tmp_path / "result")
    found, ones = ds.load(tmp_path / "result"), np.ones(n)
    assert found.passes < 30
    found.pull(ones), found.push(ones), found.top_k(2), found.top_k(2, 0), found.to_sparse()
    found.sample(10), found.transitions(rows[:n] % 3, ones), found.round().pull(ones)
    found.gradient("a"), found.cost_bounds(), ds.assign(cost), ds.emd(None, None, cost)
    ds.screenkhorn(None, None, cost, 0.2, tol=1e-2)
    both = np.column_stack([ones, ones])
    ds.sinkhorn_batch(both, both, cost, 0.2), ds.barycenter(both, cost, 0.2)
    ds.assign(ds.restrict(cost, max_cost=0.9))


@pytest.mark.parametrize("form", ["pandas", "dask", "csv", "parquet"])
def test_a_table_gives_labels(form, tmp_path):
    table = as_table(M)
    if form == "dask":
        table = dd.from_pandas(table, npartitions=6)
    elif form != "pandas":
        getattr(table, f"to_{form}")(tmp_path / f"t.{form}", index=False)
        table = tmp_path / f"t.{form}"
    a = pd.Series(A, [f"s{i:02}" for i in range(N)])[::-1]
    found = ds.emd(a, B, ds.Pairs.from_table(table, "s", "t", "km"))
    assert found.value == pytest.approx(reference.linear_program(A, B, M))
    chosen = found.pairs()
    np.testing.assert_allclose(
        M[chosen.source.str[1:].astype(int), chosen.target - 100], chosen.cost
    )


def test_weights_may_have_ids_with_no_pair(tmp_path):
    cost = ds.Pairs.from_table(as_table(M), "s", "t", "km")
    a = pd.Series([0.5, *A], ["alone", *(f"s{i:02}" for i in range(N))])
    b = pd.Series([1.0, *B], range(99, 100 + M_))
    found = ds.emd(a, b, cost, unmatched=100.0)
    assert found.value == pytest.approx(50 + reference.linear_program(A, B, M))
    assert np.asarray(found.unmatched)[-1] == pytest.approx(0.5)
    ds.sinkhorn(a[1:], 1.2 * b, cost, 0.1, at_most="target").save(tmp_path / "result")
    for given in (None, cost):
        received = ds.load(tmp_path / "result", given).push(a[1:] * 0 + 1)
        assert (received[99], received.sum()) == (0, pytest.approx(1, abs=1e-3))
    padded = a.where(a.index != "alone", 0).to_frame()
    assert np.asarray(ds.sinkhorn_batch(padded, B, cost, 0.1)[0].marginal_a)[-1] == 0
    with pytest.raises(ValueError, match="1 missing, such as 's00'"):
        ds.emd(a.drop("s00"), b, cost, unmatched=1.0)


@pytest.mark.parametrize("long", [False, True])
def test_a_faulty_pair_is_named(long, request):
    if long:
        request.getfixturevalue("small_driver")
    table = as_table(M)
    repeated, missing = pd.concat([table, table.query("s == 's37' and t == 137")]), table.copy()
    missing.loc[(table.s == "s37") & (table.t == 137), "km"] = None
    for own, fault in ((repeated, "is listed more than once"), (missing, "has no cost")):
        with tiles(200), pytest.raises(ValueError, match=f"source 's37' and target 137 {fault}"):
            ds.Pairs.from_table(own, "s", "t", "km")


def test_a_faulty_matrix_is_refused():
    with pytest.raises(ValueError, match="source 1 and target 0 is listed more than once"):
        ds.Pairs(coo_array(([1.0, 2, -2], ([0, 1, 1], [0, 0, 0]))))
    with pytest.raises(ValueError, match=r"Pairs\(M\)"):
        ds.emd(A, B, stored(M))


def test_a_long_list_stays_in_zarr_and_survives_a_lost_worker(small_driver, tmp_path):
    as_table(M).to_parquet(tmp_path / "t.parquet", row_group_size=200)
    expected, work = reference.sinkhorn(A, B, M, 0.1), tmp_path / "work"
    with processes() as client, dask.config.set(scheduler=client), tiles(200):
        cost = ds.Pairs.from_table(tmp_path / "t.parquet", "s", "t", "km", workdir=work)
        assert sum(isinstance(chunk, StoredChunk) for chunk in cost.pairs.chunks) > 1
        assert cost.fingerprint() == pairs(M).fingerprint()

        def lose_one(record):
            if record["iteration"] == 1:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

        ds.sinkhorn(A, B, cost, 0.1, tol=1e-9, callback=lose_one).save(tmp_path / "result")
    assert l1(ds.load(tmp_path / "result").plan, expected) < 1e-7
    del cost
    gc.collect()
    assert not work.exists()


def test_a_list_goes_through_the_work_store_if_workers_have_no_room(client, monkeypatch, caplog):
    monkeypatch.setattr("dask_screenkhorn.runtime.memory.RESIDENT", 0.0)
    caplog.set_level("INFO", "dask_screenkhorn")
    found = ds.sinkhorn(A, B, pairs(M), 0.1, tol=1e-9)
    assert "copied to work store" in caplog.text
    assert l1(reference.plan_of(found, M), reference.sinkhorn(A, B, M, 0.1)) < 1e-7
