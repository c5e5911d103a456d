"""`restrict` allows just the pairs that the rule allows in the dense cost."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.kernels import tiles as kernels
from dask_screenkhorn.runtime.memory import Needs

from .. import reference
from ..reference import l1
from ..support import store, tiles
from .test_pairs import pairs

RNG = np.random.default_rng(0)
X, Y = RNG.random((60, 2)), RNG.random((90, 2))
GROUPS = np.arange(60) % 3, np.arange(90) % 3
M = cdist(X, Y, "sqeuclidean")
ALLOWED = np.where((M <= 0.6) & (GROUPS[0][:, None] == GROUPS[1]), M, np.inf)


def entries(cost):
    with cost.prepared(0.0).open(Needs()) as opened:
        return opened.entries(*(np.ones(size, bool) for size in cost.shape))


@pytest.mark.parametrize(
    ("metric", "dimensions", "limit"),
    [
        ("sqeuclidean", 2, 13), ("euclidean", 3, 5), ("cityblock", 2, 4), ("cosine", 3, 0.011),
        ("sqeuclidean", 10, 200), ("euclidean", 20, 23.5), ("chebyshev", 2, 2),
    ],
)  # fmt: skip
def test_points_with_ties_at_the_limit(metric, dimensions, limit):
    rng = np.random.default_rng(1)
    x, y = (rng.integers(1, 16, (size, dimensions)).astype(float) for size in (700, 900))
    groups = rng.integers(2, size=700), rng.integers(3, size=900)
    dense = cdist(x, y, metric)
    expected = np.where((dense <= limit) & (groups[0][:, None] == groups[1]), dense, np.inf)
    cost = ds.restrict(ds.PointCloud(x, y, metric), max_cost=limit, groups=groups)
    np.testing.assert_allclose(entries(cost), expected, atol=1e-12)
    assert cost.prepared(0.0).size == np.isfinite(expected).sum() > 100


def test_places_on_the_globe():
    x, y = (RNG.uniform((-90, -180), (90, 180), (size, 2)) for size in (300, 400))
    dense = (cloud := ds.PointCloud(x, y, "haversine")).to_dask().compute()
    expected = np.where(dense <= 3000, dense, np.inf)
    np.testing.assert_allclose(entries(ds.restrict(cloud, max_cost=3000)), expected)


def test_a_tree_and_groups_avoid_the_other_pairs(monkeypatch):
    x, seen = RNG.random((20_000, 2)), []
    fill = kernels._fill
    monkeypatch.setattr(kernels, "_fill", lambda t, out: (seen.append(out.size), fill(t, out)))
    assert ds.restrict(ds.PointCloud(x, x), max_cost=1e-5).prepared(0.0).size > len(x)
    groups = np.arange(len(x)) % 1000
    cost = ds.restrict(ds.PointCloud(x, x), groups=(groups, groups))
    assert cost.prepared(0.0).size == 20 * len(x)
    assert 0 < sum(seen) < 50 * len(x)


@pytest.mark.parametrize("way", ["listed", "in zarr", "masked"])
@pytest.mark.parametrize("form", ["points", "array", "store", "kernel", "pairs", "twice"])
def test_any_cost_solves_and_loads(form, way, monkeypatch, tmp_path):
    if way == "masked":
        monkeypatch.setattr("dask_screenkhorn.costs.pairs.restriction.FEW_PAIRS", 0)
    elif way == "in zarr":
        monkeypatch.setattr("dask_screenkhorn.costs.pairs.building.DRIVER_BYTES", 2**60)
    store(tmp_path / "M", M, (30, 45))
    base = {
        "points": ds.PointCloud(X, Y), "array": M, "store": tmp_path / "M", "pairs": pairs(M),
        "kernel": ds.Kernel(np.exp(-M / 0.2)), "twice": ds.restrict(tmp_path / "M", max_cost=0.7),
    }[form]  # fmt: skip
    cost = ds.restrict(base, max_cost=0.6, groups=GROUPS)
    ds.sinkhorn(None, None, cost, 0.2, tol=1e-9).save(tmp_path / "result")
    kept = way == "listed" or form not in ("array", "kernel")
    found = ds.load(tmp_path / "result", None if kept else cost)
    expected = reference.sinkhorn(np.full(60, 1 / 60), np.full(90, 1 / 90), ALLOWED, 0.2)
    assert l1(found.pull(np.eye(90)), expected) < 1e-7
    with pytest.raises(ValueError, match="PointCloud"):
        found.transform(X)


def test_frames_of_groups_are_matched_by_label(scheduler):
    x, y = pd.DataFrame(X, [f"x{i}" for i in range(60)]), pd.DataFrame(Y, 100 + np.arange(90))
    first, second = (
        pd.DataFrame({"sex": np.array(["f", "m"])[own % 2], "site": own // 2}, points.index)[::-1]
        for own, points in zip(GROUPS, (x, y), strict=True)
    )
    cost = ds.restrict(ds.PointCloud(x, y), max_cost=0.6, groups=(first, second[["site", "sex"]]))
    with tiles(500):
        found = ds.assign(cost)
    best = reference.linear_program(np.ones(60), np.ones(90), ALLOWED, "target")
    assert found.value == pytest.approx(best)
    assert set(found.pairs().source) == set(x.index)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({}, "needs max_cost"),
        ({"max_cost": np.nan}, "must be a number"),
        ({"groups": GROUPS[0]}, "must be a pair"),
        ({"groups": GROUPS[::-1]}, "each of the 60 sources"),
        ({"groups": (GROUPS[0].astype(str), GROUPS[1])}, "no source is in the same group"),
        ({"groups": (GROUPS[0], [None, *GROUPS[1][1:]])}, "target 0 has no group"),
    ],
)
def test_a_faulty_rule_is_refused(rule, message):
    with pytest.raises(ValueError, match=message):
        ds.restrict(M, **rule)
