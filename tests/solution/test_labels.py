"""Labels of pandas and xarray objects, from the input to the result and through a save."""

import datetime
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from dateutil import tz
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.io.files import FileReader

from .. import reference
from ..reference import l1

FIXTURES = Path(__file__).parent / "fixtures"
RNG = np.random.default_rng(0)
SOURCES = pd.Index(["e", "=A1", "Zoë", "007", "b", "a"], name="town")
TARGETS = pd.Index([40, 10, 30, 20], name="depot")
X = pd.DataFrame(RNG.random((6, 2)), SOURCES, ["x", "y"])
Y = pd.DataFrame(RNG.random((4, 2)), TARGETS, ["x", "y"])
A, B = pd.Series(np.arange(1, 7) / 21, SOURCES), pd.Series(np.arange(1, 5) / 10, TARGETS)
M = cdist(X, Y, "sqeuclidean")
PLAN = pd.DataFrame(reference.sinkhorn(A.to_numpy(), B.to_numpy(), M, 0.1), SOURCES, TARGETS)
COSTS = {
    "points": ds.PointCloud(X, Y),
    "xarray points": ds.PointCloud(xr.DataArray(X), xr.DataArray(Y[["y", "x"]])),
    "frame": pd.DataFrame(M, SOURCES, TARGETS),
    "kernel": ds.Kernel(pd.DataFrame(np.exp(-M / 0.1), SOURCES, TARGETS)),
    "xarray": xr.DataArray(M, [SOURCES, TARGETS]),
}


def solve(a, b, cost):
    return ds.sinkhorn(a, b, cost, 0.1, tol=1e-10)


@pytest.mark.parametrize("cost", COSTS.values(), ids=COSTS)
def test_weights_and_values_go_by_label(cost):
    solution = solve(A.sort_index(), B.sort_index().to_xarray(), cost)
    assert l1(solution.plan, PLAN) < 1e-8
    assert_index_equal(solution.labels[0], SOURCES)
    assert_frame_equal(solution.pull(Y.sort_index()), PLAN @ Y)
    assert_series_equal(solution.push(X.x[::-1]), (PLAN.T @ X.x).rename("x"))
    values = xr.DataArray(Y.rename_axis(columns="axis")).sortby("depot")
    expected = xr.DataArray((PLAN @ Y).rename_axis(columns="axis"))
    xr.testing.assert_allclose(solution.pull(values.T), expected)
    assert type(solution.pull(Y.to_numpy())) is np.ndarray


def written(path, array, **options):
    array = array.assign_coords(region=(array.dims[0], np.ones(len(array))))
    array.rename("values").to_zarr(path, consolidated=False, **options)
    return path


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:The data type")
def test_a_store_that_xarray_wrote_keeps_its_coordinates(tmp_path, zarr_format):
    cost, kernel, a, points = (
        written(tmp_path / str(k), array, zarr_format=zarr_format)
        for k, array in enumerate(
            [COSTS["xarray"], np.exp(-COSTS["xarray"] / 0.1), A[::-1].to_xarray(), xr.DataArray(X)]
        )
    )
    for form in (
        cost, cost / "values", zarr.open(cost), zarr.open(cost / "values"), ds.Kernel(kernel),
        ds.open_cost(cost, component="values"), ds.open_cost(COSTS["xarray"]),
    ):  # fmt: skip
        for weights in A.sort_index(), a, str(a / "values"), zarr.open(a):
            solution = solve(weights, B.sort_index(), form)
            assert l1(solution.plan, PLAN) < 1e-8
            assert solution.labels[0].tolist() == SOURCES.tolist()
    with pytest.raises(ValueError, match="labels of a do not match"):
        solve(A.rename({"b": "B"}), B, cost)
    _, columns, labels = FileReader().contents(str(points), None, (2,))
    assert (columns, labels.index.tolist()) == (["x", "y"], SOURCES.tolist())


def test_coordinates_are_decoded_and_checked(tmp_path):
    days = pd.date_range("2020-01-01", periods=6, name="day")
    written(tmp_path, xr.DataArray(M[:, :1], {"day": days, "only": [0]}))
    assert [own.tolist() for own in solve(None, None, tmp_path).labels] == [days.tolist(), [0]]
    (tmp_path / "day/c/0").unlink()
    with pytest.raises(ValueError, match="day.*missing"):
        ds.open_cost(tmp_path)


def test_dask_frames_keep_their_index(tmp_path):
    def lazy(table):
        return dd.from_pandas(table, 2, sort=False)

    for cost in ds.PointCloud(lazy(X), lazy(Y)), lazy(COSTS["frame"]):
        solution = solve(lazy(A[::-1]), lazy(B.sort_index()), cost)
        assert l1(solution.plan, PLAN) < 1e-8
        assert_allclose(solution.pull(lazy(Y[::-1])).loc[SOURCES], PLAN @ Y)
    for k in 0, 1:  # each partition of these is numbered from 0, which labels nothing
        A[3 * k : 3 * k + 3].to_csv(tmp_path / f"{k}.csv", index=False, header=["a"])
    assert l1(solve(dd.read_csv(tmp_path / "*.csv").a, B, COSTS["frame"]).plan, PLAN) < 1e-8


def test_a_dateutil_zone_as_version_3_stored_it(tmp_path):
    solve(A.set_axis(INDEXES["zoned"]), B, M).save(tmp_path)
    header, zone = tmp_path / "zarr.json", "tzfile('/usr/share/zoneinfo/Europe/Paris')"
    header.write_text(header.read_text().replace("Europe/Paris", zone))
    assert list(map(str, ds.load(tmp_path).labels[0])) == list(map(str, INDEXES["zoned"]))


def test_the_weights_lend_their_labels_to_a_plain_cost():
    assert_frame_equal(solve(A, B, M).pull(Y[::-1]), PLAN @ Y)
    assert solve(None, B, M).labels[0] is None


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (A.rename({"b": "B"}), "1 missing, such as 'b'; 1 unknown, such as 'B'"),
        (A[1:], "1 missing, such as 'e'"),
        (pd.concat([A, A[:1]]), "1 repeated, such as 'e'"),
        (A.set_axis(range(1, 7)), "6 missing"),
    ],
)
def test_labels_that_do_not_match(weights, message):
    with pytest.raises(ValueError, match=f"labels of a do not match the sources': {message}"):
        solve(weights, B, COSTS["points"])
    with pytest.raises(ValueError, match=f"labels of x .*{message}"):
        solve(A, B, COSTS["frame"]).push(weights)


def test_a_default_index_goes_by_position_unless_it_was_shuffled():
    x, y, a, b = (table.reset_index(drop=True) for table in (X, Y, A, B))
    plain = ds.PointCloud(x, y)
    for problem in ((a, b, COSTS["points"]), (A, B, plain), (a[::-1], b, plain)):
        assert l1(solve(*problem).plan, PLAN) < 1e-8
    assert_allclose(solve(a, b, plain).pull(y)[:, 0], PLAN @ Y.x)
    assert_allclose(solve(a, b, plain).pull(y[::-1]), PLAN @ Y)
    assert l1(solve(a, b, ds.PointCloud(x[::-1], y)).plan, PLAN[::-1]) < 1e-8


def test_repeated_labels_in_the_same_order_go_by_position():
    twice = list("aabbcc")
    assert l1(solve(A.set_axis(twice), B, ds.PointCloud(X.set_axis(twice), Y)).plan, PLAN) < 1e-8


INDEXES = {
    "text": SOURCES,
    "integers": pd.Index(2**60 + np.arange(6)),
    "mixed": pd.Index([1, "1", 2.5, "x", -7, ""]),
    "times": pd.date_range("2020-01-01", periods=6),
    "zoned": pd.date_range("2020-03-27", periods=6, tz="Europe/Paris"),
    "dateutil": pd.date_range("2020-03-27", periods=6, tz=tz.gettz("Europe/Paris")),
    "offset": pd.date_range("2020-03-27", periods=6, tz=tz.tzoffset("IST", 19800)),
    "nameless zone": pd.date_range("2020-03-27", periods=6, tz=tz.tzutc()),
    "nullable": pd.Index([None, *range(2**60, 2**60 + 5)], "Int64"),
    "unsigned": pd.Index([None, *range(2**63, 2**63 + 5)], "UInt64"),
    "nullable level": pd.MultiIndex.from_arrays(
        [list("abcdef"), pd.Index([None, *range(2**60, 2**60 + 5)], "Int64")]
    ),
    "periods": pd.period_range("2020-01", periods=6, freq="M"),
    "levels": pd.MultiIndex.from_product([["a", "b"], [3, 2, 1]], names=["group", "number"]),
    "categories": pd.CategoricalIndex(list("fedcba")),
    "dates": pd.Index([datetime.date(2020, 1, day) for day in range(1, 7)]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_labels_survive_a_save(tmp_path, kind):
    index = INDEXES[kind]
    solve(A.set_axis(index)[::-1], B, ds.PointCloud(X.set_axis(index), Y)).save(tmp_path / "r")
    loaded = ds.load(tmp_path / "r")
    assert loaded.labels[0].tolist() == list(map(str, index) if kind == "dates" else index)
    assert loaded.labels[0].names == index.names
    assert_frame_equal(loaded.push(X.set_axis(index)[::-1]), PLAN.T @ X)
    assert loaded.pull(Y.x.to_xarray()).shape == (6,)


def test_the_skipped_mass_is_saved_and_is_zero_in_version_1(tmp_path):
    solved = solve(None, None, M)
    ds.Solution(solved._coupling, replace(solved._report, skipped=3e-9), None).save(tmp_path / "r")
    assert zarr.open_group(tmp_path / "r", mode="r").attrs["dask_screenkhorn"]["version"] == 5
    assert ds.load(tmp_path / "r")._report.skipped == 3e-9
    assert ds.load(FIXTURES / "v1/sinkhorn-result", verify=False)._report.skipped == 0


def test_results_of_format_version_2_still_open():
    """The fixtures are as that version wrote them. Never write them again."""
    points = np.arange(15.0).reshape(5, 3) % 4
    cost = cdist(points[:3], points[3:], "sqeuclidean")
    loaded = ds.load(FIXTURES / "v2/result")
    assert l1(loaded.plan, reference.sinkhorn(np.ones(3) / 3, np.ones(2) / 2, cost, 2)) < 1e-8
    assert loaded.labels[0].tolist() == [("Zoë", 3), ("=A1", 2), ("007", 1)]
    assert loaded.labels[1].tolist() == [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-02")]
    assert loaded._report.skipped == 1e-15
