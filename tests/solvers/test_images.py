"""The entropic solvers on a `Grid`, against dense references."""

import dask.array
import numpy as np
import pytest
from scipy.special import logsumexp

import dask_screenkhorn as ds
from dask_screenkhorn.costs.grid import effort, memory, products

from .. import reference
from ..costs.test_grid import GRIDS, dense, images
from ..reference import l1, marginal_error, plan_of


@pytest.fixture
def products_only(monkeypatch):
    """Small grids are pooled on nodes as large ones are, and no solve goes over to tiles."""
    for module in ("levels", "start"):
        monkeypatch.setattr(f"dask_screenkhorn.solvers.sinkhorn.{module}.FEWEST_NODES", 16)
    monkeypatch.setattr(effort.Effort, "share", lambda *_: 0.0)


def blobs(shape):
    """Two separate discs and a ring, on an empty background."""
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    a = (np.hypot(x + 0.5, y + 0.5) < 0.4) + 2.0 * (np.hypot(x - 0.6, y - 0.5) < 0.3)
    b = 1.0 * (abs(np.hypot(x, y) - 0.7) < 0.2)
    return a / a.sum(), b / b.sum()


def steps(result):
    return {record["step"] for record in result.history}


def partial_plan(a, b, C, reg, mass=None, price=None):
    """Dykstra's projections on P1 ≤ a and Pᵀ1 ≤ b, with a fixed total or a price for the rest."""
    rows, cols = np.flatnonzero(a), np.flatnonzero(b)  # the slope of P log P gives the -1 below
    log_a, log_b, level = np.log(a[rows]), np.log(b[cols]), price / reg - 1 if price else 0.0
    log_k, v = log_a[:, None] + log_b - C[np.ix_(rows, cols)] / reg, np.zeros(len(cols))
    for _ in range(100_000):
        u = np.minimum(log_a - logsumexp(log_k + v, axis=1) - level, 0)
        sums = logsumexp(log_k + u[:, None], axis=0) + level
        v, old = np.minimum(log_b - sums, 0), v
        level += (change := np.log(mass) - logsumexp(sums + v) if mass else 0)
        if np.abs(v - old).max() + abs(change) < 1e-11:
            plan = np.zeros(C.shape)
            plan[np.ix_(rows, cols)] = np.exp(log_k + u[:, None] + v + level)
            return plan
    raise AssertionError("the reference did not converge")


@pytest.mark.parametrize(("shape", "spacing"), [*GRIDS, ((1, 90), 0.2), ((20, 17), (0.5, 0.6))])
@pytest.mark.parametrize("rho", [(np.inf, np.inf), (5.0, 5.0), (np.inf, 2.0), (3.0, np.inf)])
def test_the_plan_is_the_reference(shape, spacing, rho, products_only):
    (a, b), C = images(shape), dense(shape, spacing)
    b = b * (1.0 if min(rho) == np.inf else 1.4)
    found = ds.solve(ds.Grid(shape, spacing), a, b, 5.0, unbalanced=rho, tol=1e-9)
    wanted = reference.sinkhorn(a.ravel(), b.ravel(), C, 5.0, rho)
    assert l1(plan_of(found, C), wanted) < 1e-7
    assert found.marginal_a.shape == found.marginal_b.shape == shape
    assert l1(found.marginal_b.ravel(), wanted.sum(0)) < 1e-7
    assert found.value_linear == pytest.approx((wanted * C).sum(), rel=1e-6)
    assert found.n_iter < 16


@pytest.mark.parametrize("kind", ["mass", "unmatched", "prices", "all", "target", "source"])
def test_partial_plans_are_the_reference(kind, products_only):
    (a, b), C, reg = blobs((12, 14)), dense((12, 14)), 12.0
    b = b * (0.8 if kind == "source" else 1.3)
    options = {
        "mass": {"mass": 0.7}, "unmatched": {"unmatched": 30.0}, "all": {"unmatched": np.inf},
        "prices": {"unmatched": np.full(a.shape, 30.0)},
    }.get(kind, {"at_most": kind})  # fmt: skip
    found = ds.sinkhorn(a, b, ds.Grid(a.shape), reg, tol=1e-9, **options)
    a, b = a.ravel(), b.ravel()
    if kind in ("unmatched", "prices"):
        wanted = partial_plan(a, b, C, reg, price=30.0)
        assert 0.05 < found.unmatched.sum() < 0.95
    else:
        wanted = partial_plan(a, b, C, reg, options.get("mass", min(a.sum(), b.sum())))
    assert l1(plan_of(found, C), wanted) < 1e-6
    assert found.marginal_a.shape == (12, 14)


def test_a_torn_shape_converges_and_its_error_is_true(products_only):
    (a, b), C = blobs((44, 40)), dense((44, 40))
    for reg in (40.0, 9.0, 0.4):
        found = ds.sinkhorn(a, b, ds.Grid(a.shape), reg, tol=1e-7)
        error = marginal_error(plan_of(found, C), a.ravel(), b.ravel())
        assert found.marginal_error == pytest.approx(error, abs=1e-11)
        assert error < 1e-7
        assert "newton" in steps(found)
        assert found.n_iter < 30


@pytest.mark.parametrize("reg", [0.1, 0.004, 1e-5])
def test_a_reg_far_below_a_cell_ends_on_tiles(reg):
    (a, b), C = blobs((20, 22)), dense((20, 22))
    found = ds.sinkhorn(a, b, ds.Grid(a.shape), reg, tol=1e-6)
    error = marginal_error(plan_of(found, C), a.ravel(), b.ravel())
    assert found.marginal_error == pytest.approx(error, abs=1e-8)
    assert error < 1e-6
    least = reference.linear_program(a[a > 0], b[b > 0], C[a.ravel() > 0][:, b.ravel() > 0])
    assert least - 1e-3 < found.value_linear < least + 1e-3 + 5 * reg
    assert found.history[-1]["step"] != "newton"
    assert ("newton" in steps(found)) == (reg > 1e-3)
    assert isinstance(found._coupling.cost, ds.Grid)


@pytest.mark.parametrize("options", [{}, {"unbalanced": 300.0}, {"mass": 0.8}])
def test_a_solve_that_takes_many_products_goes_on_with_sorted_tiles(options, monkeypatch, tmp_path):
    (a, b), grid = images((60, 50), 0.1), ds.Grid((60, 50))
    wanted = ds.sinkhorn(a, b, grid, 3.0, tol=1e-8, **options)
    shares = iter([0.0, 0.0, 0.0, 2.0])
    monkeypatch.setattr(effort.Effort, "share", lambda *_: next(shares))
    found = ds.sinkhorn(a, b, grid, 3.0, tol=1e-8, checkpoint=tmp_path / "state", **options)
    assert {"newton", "sketch"} <= steps(found)
    assert found.value == pytest.approx(wanted.value, rel=1e-6)
    assert l1(found.marginal_b, wanted.marginal_b) < 1e-6
    monkeypatch.undo()
    again = ds.sinkhorn(a, b, grid, 3.0, tol=1e-8, checkpoint=tmp_path / "state", **options)
    assert again.n_iter == found.n_iter + 1


def test_a_solve_stays_on_products_if_tiles_do_not_fit(monkeypatch):
    def refuse(*_):
        raise ValueError("the driver needs more memory")

    monkeypatch.setattr("dask_screenkhorn.costs.tiled.Engine", refuse)
    a, b = blobs((20, 22))
    found = ds.sinkhorn(a, b, ds.Grid(a.shape), 0.12)
    assert marginal_error(plan_of(found, dense(a.shape)), a.ravel(), b.ravel()) < 1e-4


@pytest.mark.parametrize("shape", [1, (1, 1), (1, 1, 1), (2,), (1, 2, 1)])
def test_the_smallest_grids(shape):
    grid = ds.Grid(shape)
    even = np.full(grid.shape[0], 1 / grid.shape[0])
    found = ds.sinkhorn(None, None, grid, 0.5, tol=1e-10)
    assert l1(found.plan, reference.sinkhorn(even, even, dense(grid.shapes[0]), 0.5)) < 1e-8


def test_classic_steps_warm_starts_and_checkpoints(tmp_path):
    (a, b), grid = blobs((18, 21)), ds.Grid((18, 21))
    first = ds.sinkhorn(a, b, grid, 10.0, tol=1e-8)
    classic = ds.sinkhorn(a, b, grid, 10.0, tol=1e-8, method="classic")
    assert steps(classic) == {"start", "sinkhorn"}
    assert classic.value == pytest.approx(first.value, rel=1e-7)
    for init in (first, first.potentials, [own.reshape(a.shape) for own in first.potentials]):
        assert ds.sinkhorn(a, b, grid, 10.0, init=init).n_iter == 1
    assert ds.sinkhorn(b, a, grid, 3.0, init=first).converged
    with pytest.warns(ds.ConvergenceWarning):
        ds.sinkhorn(a, b, grid, 10.0, tol=1e-8, max_iter=3, checkpoint=tmp_path / "state")
    resumed = ds.sinkhorn(a, b, grid, 10.0, tol=1e-8, checkpoint=tmp_path / "state")
    assert resumed.history[3]["error"] == pytest.approx(resumed.history[2]["error"], rel=1e-3)
    assert resumed.value == pytest.approx(first.value, rel=1e-7)
    for other in (ds.Grid((18, 21), 2.0), ds.Grid((21, 18))):
        with pytest.raises(ValueError, match="another problem"):
            ds.sinkhorn(a.ravel(), b.ravel(), other, 10.0, checkpoint=tmp_path / "state")


@pytest.mark.parametrize("budget", [None, 30])
def test_screenkhorn(budget):
    (a, b), C = images((9, 11)), dense((9, 11))
    found = ds.screenkhorn(a, b, ds.Grid(a.shape), 20.0, budget, budget, tol=1e-9)
    flat = a.ravel(), b.ravel(), C, 20.0
    wanted = reference.screenkhorn(*flat, 30, 30).plan if budget else reference.sinkhorn(*flat)
    assert l1(plan_of(found, C), wanted) < 1e-6
    assert found.marginal_a.shape == a.shape
    assert budget or "newton" in steps(found)


def test_a_restricted_grid_takes_images(tmp_path):
    (a, b), C, grid = images((8, 10), 0.1), dense((8, 10)), ds.Grid((8, 10))
    halves = np.broadcast_to(np.arange(10) < 5, a.shape)
    allowed = (C <= 9) & (halves.reshape(-1, 1) == halves.ravel())
    cost = ds.restrict(grid, max_cost=9, groups=(halves, halves))
    found = ds.sinkhorn(a, b, cost, 2.0, unbalanced=5.0, tol=1e-9)
    wanted = reference.sinkhorn(a.ravel(), b.ravel(), np.where(allowed, C, 1e4), 2.0, (5.0, 5.0))
    assert l1(found.marginal_b, wanted.sum(0).reshape(a.shape)) < 1e-7
    found.save(tmp_path / "result")
    assert l1(ds.load(tmp_path / "result").push(a), found.push(a)) < 1e-12


@pytest.mark.parametrize("rho", [np.inf, 20.0])
def test_the_divergence_of_two_images(rho):
    (a, b), C, grid, reg = images((9, 7)), dense((9, 7), (1, 2)), ds.Grid((9, 7), (1, 2)), 6.0
    b = b * (1.0 if rho == np.inf else 1.5)

    def kl(p, q):
        return (p[p > 0] * np.log(p[p > 0] / q[p > 0])).sum() - p.sum() + q.sum()

    def value(p, q):
        P = reference.sinkhorn(p := p.ravel(), q := q.ravel(), C, reg, (rho, rho))
        penalties = rho * (kl(P.sum(1), p) + kl(P.sum(0), q)) if rho < np.inf else 0
        return (P * C).sum() + reg * kl(P, np.outer(p, q)) + penalties

    wanted = value(a, b) - (value(a, a) + value(b, b)) / 2 + reg * (a.sum() - b.sum()) ** 2 / 2
    for other in (grid, None, ds.Grid((9, 7), (1, 2))):
        found = ds.sinkhorn_divergence(grid, other, reg, a, b, unbalanced=rho, tol=1e-8)
        assert found == pytest.approx(wanted, rel=1e-6)
    assert ds.sinkhorn_divergence(grid, grid, reg, a, a, unbalanced=rho) == 0


def test_a_divergence_says_how_to_compare_images():
    (a, b), grid = images((4, 5)), ds.Grid((4, 5))
    for arguments, options, message in [
        ((a, b, grid, 1.0), {}, "as both X and Y"),
        ((a, b, 1.0), {"metric": grid}, "as both X and Y"),
        ((grid, b, 1.0), {}, "as both X and Y"),
        ((grid, ds.Grid((5, 4)), 1.0), {}, "on one grid"),
        ((grid, grid, 1.0, a, b), {"metric": "euclidean"}, "no metric"),
        ((grid, grid, 1.0, a, b), {"scale": "max"}, "no scale"),
    ]:
        with pytest.raises(ValueError, match=message):
            ds.sinkhorn_divergence(*arguments, **options)


def test_a_volume_goes_to_the_workers_in_blocks(client, monkeypatch, products_only):
    (a, b), grid = images((12, 10, 11), 0.2), ds.Grid((12, 10, 11))
    wanted, sent, send = ds.sinkhorn(a, b, grid, 3.0), [], products._in_tasks

    def counted(stage, lines, out, blocks):
        sent.append(blocks.cells)
        send(stage, lines, out, blocks)

    monkeypatch.setattr(products, "_in_tasks", counted)
    monkeypatch.setattr(memory, "LEAST_SENT", 1000)
    monkeypatch.setattr(memory, "LARGEST_BLOCK", 700)
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    found = ds.sinkhorn(a, b, grid, 3.0)
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert set(sent) == {700}
    assert sum(after.values()) - sum(before.values()) >= 2 * len(sent)
    assert l1(plan_of(found, dense(a.shape)), plan_of(wanted, dense(a.shape))) < 1e-9


def test_a_grid_too_large_for_the_driver_is_refused_before_it_is_read():
    volume = dask.array.ones((1200,) * 3, chunks=400).map_blocks(lambda _: 1 / 0, meta=np.ones(0))
    with pytest.raises(ValueError, match=r"the driver needs .* 1,200 × 1,200 × 1,200"):
        ds.sinkhorn(volume, volume, ds.Grid(volume.shape), 1.0)


@pytest.mark.parametrize("reg", [500.0, 1e-7])
def test_scattered_pixels_are_solved_as_points(reg, tmp_path):
    rng, (a, b) = np.random.default_rng(0), np.zeros((2, 400, 400))
    x, y = (np.sort(rng.choice(a.size, count, replace=False)) for count in (30, 40))
    a.flat[x], b.flat[y] = 1 / 30, 1 / 40
    C = (np.subtract.outer(x // 400, y // 400) ** 2) + np.subtract.outer(x % 400, y % 400) ** 2
    found = ds.sinkhorn(a, b, ds.Grid(a.shape), reg, tol=1e-3 if reg < 1 else 1e-8)
    assert "newton" not in steps(found)
    if reg < 1:
        least = reference.linear_program(a.flat[x], b.flat[y], C)
        assert found.value_linear == pytest.approx(least, rel=1e-2)
    else:
        wanted = reference.sinkhorn(a.flat[x], b.flat[y], C, reg)
        assert found.value_linear == pytest.approx((wanted * C).sum(), rel=1e-6)
    found.save(tmp_path / "result")
    assert l1(ds.load(tmp_path / "result").pull(np.ones(a.shape)), a) < 2e-3
