import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.datasets import load_digits

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, capsys):
    """Run an example, check that it drew something, and return its tables as lists of dicts."""

    def run(name, *arguments):
        out = tmp_path / "picture.png"
        runpy.run_path(str(EXAMPLES / name))["main"]([*map(str, arguments), "--out", str(out)])
        assert plt.imread(out).std() > 0.05
        return [parse(text) for text in capsys.readouterr().out.strip().split("\n\n")]

    return run


def parse(table):
    head, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines())
    return [dict(zip(head, row, strict=True)) for row in rows]


def test_demo_solves_and_cleans_up(tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / "demo.py", "--size", "400"],
        cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True, encoding="utf-8", timeout=300, check=False,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    (exact,) = map(float, re.findall(r"marginal_error +(\S+)\n", done.stdout))
    smooth, sharp = map(float, re.findall(r"^ +[\d.]+ +40 +[\d.]+ +(\S+)$", done.stdout, re.M))
    assert exact <= 1e-4 < smooth < 0.05 < sharp
    assert not list(tmp_path.glob("screenkhorn-*"))


def test_colour_transfer(run):
    ((row,),) = run("colour_transfer.py", "--stride", 16)
    assert row["Pixels"] == "1,080 × 1,080"
    assert float(row["Marginal error"]) <= 1e-3


def test_morphing_is_sharper_when_debiased(run):
    (rows,) = run("morphing.py", "--size", 32)
    plain, debiased, _ = (int(row["Pixels with 99% of the middle frame"]) for row in rows)
    assert debiased < 0.95 * plain
    assert all(float(row["Marginal error"]) <= 1e-3 for row in rows)


def test_million(run):
    ((row,),) = run("million.py", "--size", 4000, "--check", 50)
    assert float(row["Marginal error"]) <= 1e-4
    assert float(row["Against plain sums"]) < 3e-4


def test_toy_study(run):
    (rows,) = run("toy_study.py", "--size", 100, "--seeds", 1)
    assert {row["η"] for row in rows} == {"0.1", "0.5", "1", "10"}
    assert all(0 < float(row["Dual gap"]) < float(row["Guarantee"]) for row in rows)


def test_digits_without_data(run):
    (rows,) = run("digits.py", "--per-class", 20, "--seeds", 2)
    scores = {(r["Method"], r["reg_cl"]): float(r["Accuracy (%)"].split()[0]) for r in rows}
    assert len(scores) == 13
    assert scores["Sinkhorn", "1"] > scores["No adaptation", ""] > 30


def test_digits_sweeps_all_of_a_file(run, tmp_path):
    X, y = load_digits(return_X_y=True)
    X, path = (15 * X).astype(np.uint8), tmp_path / "digits.npz"
    np.savez(path, mnist_x_crop=X[:60], mnist_y=y[:60], usps_x=X[60:110], usps_y=y[60:110])
    rows, sweep = run("digits.py", path, "--per-class", 0, "--sweep")
    assert float(rows[0]["Accuracy (%)"]) > 50
    assert {row["Features"] for row in sweep} == {"network", "pixels"}


def test_cells_recovers_simulated_growth(run):
    (rows,) = run("cells.py")
    assert all(int(row[row["Day 0 → 2"]].rstrip("%")) > 80 for row in rows)
    dwindling, growing, steady = (float(row["Share of descendants"].rstrip("%")) for row in rows)
    np.testing.assert_allclose([dwindling / steady, growing / steady], [0.25, 4], rtol=0.2)


def test_cells_takes_the_days_asked_for(run, tmp_path):
    path, points = tmp_path / "cells.npz", np.random.default_rng(0).normal(size=(30, 4))
    days, types = np.repeat([1, 2, 3], 10), np.repeat(["stem", "skin", "nerve"], 10)
    np.savez(path, wot_pca=points, wot_day=days, wot_cell_type=types)
    ((row,),) = run("cells.py", path, "--days", 1, 2)
    assert row == {"Day 1 → 2": "stem", "Share of descendants": "100%", "skin": "100%"}
    with pytest.raises(SystemExit):
        run("cells.py", path, "--days", 1, 4)


@pytest.mark.parametrize("form", ["npz", "h5ad"])
def test_slices_are_turned_back(run, tmp_path, form):
    rng = np.random.default_rng(0)
    spots = np.indices((9, 8)).reshape(2, -1).T / 8
    rates = np.exp(3 + np.cos(spots @ rng.normal(0, 2, (2, 60)) + rng.uniform(0, 7, 60)))
    counts, kept = rng.poisson(rates, (2, *rates.shape)), spots[:, 0] < 1
    counts, places = (counts[0], counts[1][kept]), (spots, spots[kept] + 3)
    if form == "npz":
        paths = [tmp_path / "slices.npz"]
        np.savez(*paths, counts_1=counts[0], counts_2=counts[1], xy_1=places[0], xy_2=places[1])
    else:
        paths = [tmp_path / "first.h5ad", tmp_path / "second.h5ad"]
        for path, own, xy, step in zip(paths, counts, places, (1, -1), strict=True):
            one = anndata.AnnData(csr_matrix(own), obsm={"spatial": xy})[:, ::step].copy()
            for table in (one.obs, one.var):  # anndata cannot write pandas' own strings
                table.index = table.index.astype(object)
            one.write_h5ad(path)  # with the second's genes in reverse
    ((centred, aligned),) = run("slices.py", *paths, "--turn", 130, "--mass", 0.8)
    assert float(aligned["Turned by"].rstrip("°")) == pytest.approx(-130, abs=3)
    assert aligned["Mirrored"] == "no"
    assert (
        float(centred["Held-out correlation"]) < 0.5 < 0.85 < float(aligned["Held-out correlation"])
    )


def test_airports_are_assigned_by_name(run, tmp_path):
    cities, airports = tmp_path / "cities.csv", tmp_path / "airports.csv"
    cities.write_text("name,pop,lat,lon\nAda ,5,40,-100\nBly,9,40,-101\n=Cy,2,40,-109\n")
    airports.write_text("iata,lat,long\nEEE,40,-100\nWWW,40,-110\nFAR,20,-80\n")
    (rows,) = run("airports.py", cities, airports, "--capacity", 2)
    assert [(row["City"], row["Airport"]) for row in rows] == [
        ("Bly", "EEE"),
        ("Ada", "EEE"),
        ("=Cy", "WWW"),
    ]
    assert [row["km"] for row in rows] == ["85", "0", "85"]
    (rows,) = run("airports.py", cities, airports, "--max-km", 50)
    assert [(row["City"], row["Airport"]) for row in rows] == [("Ada", "EEE")]


def test_matching_balances_the_covariates(run, tmp_path):
    rng, names = np.random.default_rng(0), ["age", "educ", "married", "nodegree", "re74", "re75"]
    treated = pd.DataFrame(rng.normal(size=(20, 6)), columns=names).assign(race=["a", "b"] * 10)
    others = treated.assign(age=treated.age + 5, race="a")
    people = pd.concat([treated.assign(treat=1), others.assign(treat=0), treated.assign(treat=0)])
    people.reset_index(drop=True).to_csv(tmp_path / "people.csv", index_label="id")
    (rows,) = run("matching.py", tmp_path / "people.csv")
    assert float(rows[0]["Before"]) == pytest.approx(-2.5 / treated.age.std(), abs=0.01)
    assert [float(row["After"]) for row in rows] == [0] * 8
