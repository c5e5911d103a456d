"""One use of each library that the package needs. CI also runs this on their oldest and newest."""

import importlib
import pkgutil
import re
import tomllib
from pathlib import Path

import dask
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn import plot
from dask_screenkhorn.adaptation.estimators import SinkhornTransport
from dask_screenkhorn.cli.main import run

from . import reference
from .support import processes, store

X, Y = np.random.default_rng(0).random((2, 30, 2))
M, REG, WEIGHTS = cdist(X, Y, "sqeuclidean"), 0.5, np.full(30, 1 / 30)
PLAN = reference.sinkhorn(WEIGHTS, WEIGHTS, M, REG)


def test_every_requirement_has_a_lower_bound():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [names for extra, names in project["optional-dependencies"].items() if extra != "test"]
    for names in (project["dependencies"], *extras):
        assert [name for name in names if not re.search(r">=\d", name)] == []


def test_every_module_imports():
    """But for the one that needs torch, which is too large to install twice."""
    for module in pkgutil.walk_packages(ds.__path__, "dask_screenkhorn."):
        if not module.name.endswith(("__main__", ".torch")):
            importlib.import_module(module.name)


@pytest.mark.parametrize("form", ["shards", "xarray", "dask"])
def test_stores(tmp_path, form):
    cost = tmp_path / "m.zarr"
    if form == "shards":
        store(cost, M, (5, 5), shards=(15, 15))
    elif form == "xarray":
        dataset = xr.Dataset({"cost": (("i", "j"), M)})
        dataset.to_zarr(cost, zarr_format=2, consolidated=False)
    else:
        cost = da.from_array(M, 15)
    solution = ds.sinkhorn(None, None, cost, REG, tol=1e-8, progress=True)
    assert reference.l1(reference.plan_of(solution, M), PLAN) < 1e-6


@pytest.mark.parametrize("pipeline", ["BatchedCodecPipeline", "FusedCodecPipeline"])
@pytest.mark.parametrize("shards", [None, (10, 10)])
def test_a_lost_chunk_under_each_of_zarrs_pipelines(tmp_path, pipeline, shards):
    holed = M.copy()
    holed[5:10, :5] = 0
    whole = store(tmp_path / "whole", M, (5, 5), shards=shards)
    lost = store(tmp_path / "lost", holed, (5, 5), shards=shards, config={})
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
        try:
            zarr.registry.get_pipeline_class()
        except ValueError:
            pytest.skip(f"zarr {zarr.__version__} has no {pipeline}")
        for opener in str, lambda path: dask.optimize(da.from_zarr(path) + 0)[0]:
            solution = ds.sinkhorn(None, None, opener(whole), REG, tol=1e-8)
            assert reference.l1(reference.plan_of(solution, M), PLAN) < 1e-6
            with pytest.raises(ValueError, match="is missing"):
                ds.sinkhorn(None, None, opener(lost), REG)


def test_labels_and_packing_in_a_store_that_xarray_wrote(tmp_path):
    cost = xr.DataArray(1.0 - np.eye(2), {"s": [7, 5], "t": [1, 2]}, name="cost")
    packed = {"cost": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    cost.to_zarr(tmp_path, encoding=packed, consolidated=False)
    a, b = pd.Series({5: 1.0, 7: 3.0}), pd.Series({1: 3.0, 2: 1.0})
    assert ds.emd(a, b, tmp_path).value == 0
    assert ds.emd([1, 3], [3, 1], da.from_zarr(tmp_path / "cost").T).value == 2


def test_a_cluster_with_a_work_store(tmp_path):
    with (
        processes(1, processes=False, protocol="tcp") as client,
        dask.config.set(scheduler=client),
    ):
        solution = ds.screenkhorn(None, None, M, REG, 1.0, 1.0, tol=1e-8, workdir=tmp_path)
    assert reference.l1(reference.plan_of(solution, M), PLAN) < 1e-6


def test_the_command_line_from_tables_to_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=["x", "y"]).to_csv("x.csv", index=False)
    pd.DataFrame(Y, columns=["x", "y"]).to_parquet("y.parquet")
    cost = "cost --source x.csv --target y.parquet --out m.zarr --overwrite"
    solve = f"solve m.zarr --reg {REG} --method sinkhorn --tol 1e-8 --checkpoint state --out r.zarr"
    for line in (cost, cost, solve, "export r.zarr --top-k 1 --out best.parquet"):
        assert run(line.split()) == 0
    np.testing.assert_array_equal(pd.read_parquet("best.parquet")["target"], PLAN.argmax(1))


def test_an_estimator():
    mapped = SinkhornTransport(REG, tol=1e-8).fit(Xs=X, Xt=Y).transform(X)
    np.testing.assert_allclose(mapped, 30 * PLAN @ Y, atol=1e-5)


def test_a_plot():
    solution = ds.sinkhorn(None, None, M, REG)
    axes = plot.convergence(solution)
    axes.figure.canvas.draw()
    plt.close(axes.figure)
    assert len(axes.lines[0].get_xdata()) == solution.n_iter
