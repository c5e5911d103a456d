"""A matrix that this package stores keeps the labels of its rows and columns."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import dask_screenkhorn as ds

POINTS = pd.DataFrame({"x": [0.0, 1, 3]}, pd.Index(list("cab"), name="id"))
COST = (POINTS.to_numpy() - POINTS.to_numpy().T) ** 2
WEIGHTS = pd.Series([0.7, 0.2, 0.1], POINTS.index)
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "index",
    [
        POINTS.index,
        pd.RangeIndex(3),
        pd.date_range("2020", periods=3, tz="Europe/Paris"),
        pd.MultiIndex.from_tuples([("u", 2), ("u", 1), ("v", 1)]),
    ],
)
def test_weights_are_matched_to_a_stored_cost_or_kernel(tmp_path, index):
    points, weights = POINTS.set_axis(index), WEIGHTS.set_axis(index)
    ds.PointCloud(points, points).to_zarr(tmp_path / "cost")
    ds.gibbs_kernel(pd.DataFrame(COST, index, index), 1.0, tmp_path / "kernel")
    for cost in (tmp_path / "cost", ds.Kernel(tmp_path / "kernel")):
        assert ds.emd(weights, weights[::-1], cost).value == pytest.approx(0, abs=1e-12)


def test_a_stored_plan_has_labels(tmp_path):
    solution = ds.sinkhorn(WEIGHTS, WEIGHTS, ds.PointCloud(POINTS, POINTS[::-1]), 1.0)
    solution.save_plan(tmp_path / "plan")
    np.testing.assert_allclose(zarr.open_array(tmp_path / "plan")[:], solution.plan)
    pulled = solution.pull(tmp_path / "plan")  # its rows are in the sources' order
    plan = np.asarray(solution.plan)
    np.testing.assert_allclose(pulled, plan @ plan[::-1])
    assert list(pulled.columns) == list("bac")


def test_overwriting_replaces_the_labels(tmp_path):
    ds.PointCloud(POINTS, POINTS).to_zarr(tmp_path / "cost")
    ds.PointCloud(POINTS[::-1], np.ones(3)).to_zarr(tmp_path / "cost", overwrite=True)
    rows, cols = ds.open_cost(tmp_path / "cost").labels
    assert (list(rows.index), cols) == (list("bac"), None)


def test_tasks_are_not_sent_the_labels(tmp_path):
    points = pd.DataFrame(np.ones(50_000), [f"cell-{k}" for k in range(50_000)])
    ds.PointCloud(points, np.ones(2)).to_zarr(tmp_path / "cost")
    cost = ds.open_cost(tmp_path / "cost")
    assert cost.labels[0].index.equals(points.index)
    assert len(pickle.dumps(cost.matrix.source)) < 20_000


def test_a_matrix_of_format_version_2_still_opens():
    """The fixture is as that version wrote it. Never write it again."""
    solution = ds.emd(WEIGHTS, WEIGHTS[::-1], FIXTURES / "matrix-v2/cost")
    assert solution.value == 0
    assert [list(own) for own in solution.labels] == [list("cab")] * 2
    np.testing.assert_array_equal(zarr.open_array(FIXTURES / "matrix-v2/cost", mode="r"), COST)


def test_bfloat16_points_are_read_as_float32():
    points = POINTS.to_numpy().astype(pytest.importorskip("ml_dtypes").bfloat16)
    cost = ds.PointCloud(points, points).to_dask()
    assert cost.dtype == np.float32
    np.testing.assert_allclose(cost, COST, atol=1e-5)
