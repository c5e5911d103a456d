"""New points, samples, transitions and chains, against the dense plan."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import chisquare

import dask_screenkhorn as ds

from ..reference import plan_of, problem
from ..support import store, tiles

rng = np.random.default_rng(0)
X, Y, NEW = rng.random((60, 3)), rng.random((45, 3)) + 0.3, 3 * rng.random((25, 3))


@pytest.mark.parametrize(
    "metric", ["sqeuclidean", "cosine", "seuclidean", "mahalanobis", "chebyshev", cdist]
)
def test_new_points_get_the_rows_that_they_would_have_had(metric, scheduler):
    b, both = np.r_[0, np.ones(44) / 44], np.r_[X, Y]
    cloud = ds.PointCloud(X, Y, metric, scale=2.0)
    b = None if metric in ("seuclidean", "mahalanobis") else b
    with tiles(300):
        found = ds.sinkhorn(None, b, cloud, 0.05, unbalanced=(0.3, np.inf))
    fixed = {
        "seuclidean": {"V": both.var(0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(both.T))},
    }
    costs = cdist(NEW, Y, "euclidean" if callable(metric) else metric, **fixed.get(metric, {})) / 2
    rows = softmax(found.potentials[1] - costs / 0.05, axis=1)
    with tiles(100):
        np.testing.assert_allclose(found.transform(NEW), rows @ Y, atol=1e-10)
    np.testing.assert_allclose(found.transform(NEW, Y[:, 0]), rows @ Y[:, 0], atol=1e-10)
    np.testing.assert_allclose(found.transform(X), found.pull(Y, normalize=True), atol=1e-10)


@pytest.mark.parametrize(
    ("lat", "lon", "west"),
    [((-5, 5), (175, 185), -180), ((-5, 5), (-5, 5), 0), ((87, 90), (0, 360), -180)],
)
def test_places_are_averaged_on_the_sphere(lat, lon, west):
    """At the date line, at Greenwich with longitudes from 0 to 360, and at the pole."""
    rng = np.random.default_rng(0)
    x, y = (
        np.c_[rng.uniform(*lat, n), (rng.uniform(*lon, n) - west) % 360 + west] for n in (40, 30)
    )
    found = ds.sinkhorn(None, None, ds.PointCloud(x, y, "haversine"), 100.0, tol=1e-11)
    plan = found.plan.compute()
    north, east = np.radians(y).T
    around, up = plan @ (np.cos(north) * np.exp(1j * east)), plan @ np.sin(north)
    expected = np.degrees([np.arctan2(up, abs(around)), np.angle(around)]).T
    expected[:, 1] = (expected[:, 1] - west) % 360 + west
    np.testing.assert_allclose(found.transform(x), expected, atol=1e-8)
    np.testing.assert_allclose(found.pull(y, normalize=True), expected, atol=1e-8)
    np.testing.assert_allclose(found.pull(y), plan @ y)
    back = ds.sinkhorn(None, None, ds.PointCloud(y, x, "haversine"), 100.0, tol=1e-11)
    np.testing.assert_allclose(back.push(y, normalize=True), expected, atol=1e-6)
    stay = ds.emd(None, None, ds.PointCloud(y, y, "haversine"))
    np.testing.assert_allclose(ds.chain([found, stay]).pull(y, True), expected, atol=1e-8)
    heights = rng.random(30)
    mixed = found.transform(x, np.c_[y[:, 1], heights, y[:, 0]])
    np.testing.assert_allclose(mixed[:, [2, 0]], expected, atol=1e-8)
    np.testing.assert_allclose(mixed[:, 1], plan @ heights / plan.sum(1))


def test_an_exact_plan_splits_a_source_across_the_date_line():
    y = pd.DataFrame({"lon": [179.0, -177.0], "lat": [0.0, 0.0]})
    found = ds.emd(None, None, ds.PointCloud(y[:1], y, "haversine"))
    np.testing.assert_allclose(found.pull(y, normalize=True), [[-179, 0]], atol=1e-9)


def test_new_points_keep_their_names_through_a_saved_result(tmp_path):
    x, y, new = (pd.DataFrame(own, columns=[*"uvw"]) for own in (X, Y, NEW))
    (found := ds.sinkhorn(None, None, ds.PointCloud(x, y), 1e-3)).save(tmp_path / "r")
    moved = ds.load(tmp_path / "r").transform(new[[*"wuv"]].iloc[::-1])
    pd.testing.assert_frame_equal(
        moved.sort_index(), pd.DataFrame(found.transform(NEW), columns=[*"uvw"])
    )
    assert np.isfinite(found.transform(1e6 * NEW)).all()
    for arguments, message in [((NEW[:, :2],), "number of columns"), ((NEW, Y[1:]), "values must")]:
        with pytest.raises(ValueError, match=message):
            found.transform(*arguments)
    with pytest.raises(ValueError, match="this one is a matrix"):
        ds.sinkhorn(None, None, cdist(X, Y), 0.1).transform(NEW)


@pytest.mark.parametrize(
    "solve", [ds.emd, lambda *problem: ds.sinkhorn(*problem, 0.1, unbalanced=1)]
)
def test_samples_are_independent_draws_from_the_plan(solve):
    a, b, M = problem(6, 5, uneven=False)
    a[0], a[1], M[2, 3] = 0, 2 / 6, np.inf
    found = solve(a, b, M)
    plan = plan_of(found, M) if found.reg else found.plan.toarray()
    rows, cols = found.sample(200_000, seed=0)
    cells, shares = 5 * rows + cols, plan.ravel() / plan.sum()
    assert shares[cells].min() > 0
    counts = np.bincount(cells, minlength=30)
    assert chisquare(counts[shares > 0], 200_000 * shares[shares > 0]).pvalue > 1e-3
    assert np.mean(cells[1:] == cells[:-1]) == pytest.approx(shares @ shares, rel=0.03)


def test_a_seed_gives_one_sample_whatever_the_tiles(scheduler, tmp_path):
    x, y = np.random.default_rng(0).random((2, 1600, 2))
    M = cdist(x, y, "sqeuclidean")
    costs = M, store(tmp_path / "M", M, (300, 700)), ds.PointCloud(x, y)
    first, *others = (ds.sinkhorn(None, None, cost, 0.002, tol=1e-12) for cost in costs)
    expected = first.sample(500, seed=3)
    with tiles(50_000):
        for found in others:
            np.testing.assert_array_equal(found.sample(500, seed=3), expected)
    assert not np.array_equal(first.sample(500, seed=4), expected)
    for k, message in ((0, "whole number"), (10**14, "a sample of")):
        with pytest.raises(ValueError, match=message):
            first.sample(k)


def test_transitions_are_the_plan_summed_by_group(scheduler):
    names = pd.Index([f"cell {k}" for k in range(60)])
    found = ds.sinkhorn(None, None, ds.PointCloud(pd.DataFrame(X, names), Y), 0.1, unbalanced=1)
    early = pd.Series(
        pd.Categorical.from_codes(np.arange(60) % 3 - 1, ["stem", "nerve", "none"]), names
    )
    late, plan = (
        np.array(["b", "a", "c"])[np.arange(45) % 3],
        plan_of(found, cdist(X, Y, "sqeuclidean")),
    )
    expected = np.array([[plan[i::3, j::3].sum() for j in (1, 0, 2)] for i in (1, 2, 0)])
    with tiles(300):
        table = found.transitions(early[::-1], late, None)
    assert (table.index.fillna("?").tolist(), table.columns.tolist()) == (
        ["stem", "nerve", "?"],
        [*"abc"],
    )
    np.testing.assert_allclose(table, expected)
    np.testing.assert_allclose(found.transitions(early, late), expected / expected.sum(1)[:, None])
    np.testing.assert_allclose(found.transitions(early, late, "target"), expected / expected.sum(0))
    with pytest.raises(ValueError, match="target_labels must have one label for each of the 45"):
        found.transitions(early, late[1:])
    with pytest.raises(ValueError, match="normalize must be"):
        found.transitions(early, late, True)


def test_a_chain_is_the_product_of_its_steps():
    days = [
        pd.DataFrame(rng.random((n, 2)), [f"{n}-{k}" for k in range(n)]) for n in (20, 30, 25, 15)
    ]
    costs = [cdist(days[k], days[k + 1], "sqeuclidean") for k in range(3)]
    shuffled = days[1].sample(frac=1, random_state=0)
    steps = [
        ds.sinkhorn(None, None, ds.PointCloud(days[0], days[1]), 0.1, unbalanced=0.2),
        ds.sinkhorn(None, None, ds.PointCloud(shuffled, days[2]), 0.1, unbalanced=0.2),
        ds.emd(None, None, ds.PointCloud(days[2], days[3])),
    ]
    order = days[1].index.get_indexer(shuffled.index)
    second = plan_of(steps[1], costs[1][order])[np.argsort(order)]
    plans = [plan_of(steps[0], costs[0]), second, steps[2].plan.toarray()]
    forward = np.linalg.multi_dot([plan / plan.sum(1)[:, None] for plan in plans])
    backward = np.linalg.multi_dot([plan / plan.sum(0) for plan in plans])
    found, x, y = ds.chain(steps), rng.random(20), rng.random((15, 2))
    np.testing.assert_allclose(found.push(x), x @ forward)
    np.testing.assert_allclose(found.pull(y), backward @ y)
    np.testing.assert_allclose(found.push(x, normalize=True), x @ backward)
    np.testing.assert_allclose(found.pull(y, normalize=True), forward @ y)
    assert found.push(pd.Series(x, days[0].index)).index.equals(days[3].index)
    joint = plans[0].sum(1)[:, None] * forward
    expected = [[joint[i::2, j::3].sum() for j in range(3)] for i in range(2)]
    np.testing.assert_allclose(
        found.transitions(np.arange(20) % 2, np.arange(15) % 3, None), expected
    )
    assert "20 → 30 → 25 → 15" in repr(found)

    strangers = ds.sinkhorn(
        None,
        None,
        ds.PointCloud(days[1].rename(index=str.upper).add_suffix("x", axis=0), days[2]),
        0.1,
    )
    for bad, message in [
        (steps[::-1], "do not meet"),
        ([steps[0], strangers], "do not meet.*missing"),
        ([], "one or more"),
        (steps[0], "a list"),
    ]:
        with pytest.raises(ValueError, match=message):
            ds.chain(bad)


def test_new_points_and_groups_are_read_as_the_fitted_ones_were(tmp_path):
    obs = pd.DataFrame({"kind": np.arange(60) % 2}, [f"cell {k}" for k in range(60)])
    cells = anndata.AnnData(rng.random((60, 3)), obs, obsm={"pca": X})
    found = ds.sinkhorn(None, None, ds.PointCloud(cells[:40], cells[40:], obsm="pca"), 0.1)
    found.save(tmp_path / "r")
    np.testing.assert_allclose(ds.load(tmp_path / "r").transform(cells), found.transform(X))
    kinds = obs["kind"]
    assert found.transitions(kinds, kinds).equals(found.transitions(kinds[:40], kinds[40:]))
    table = pd.DataFrame(X, columns=[*"uvw"])
    found = ds.sinkhorn(None, None, ds.PointCloud(table, table, columns=["w", "u"]), 0.1)
    np.testing.assert_allclose(found.transform(table), found.transform(X[:, [2, 0]]))
