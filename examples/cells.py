"""Follow cells through a time course, and tabulate the transitions between their types.

DATA is an AnnData file (.h5ad) with `X_pca` in its obsm and `day` and `cell_type` in its obs. A
column `growth`, if there is one, is the factor by which each cell is expected to multiply in a day.
Or DATA is an npz file with `wot_pca`, `wot_day` and `wot_cell_type`. The Waddington-OT time course
(Schiebinger et al. 2019) is such data, and theislab/moscot has a subset of it. Without DATA, the
cells are simulated. This needs anndata.
"""

import argparse
from itertools import pairwise

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import dask_screenkhorn as ds
from dask_screenkhorn import plot


def follow(cells, days, reg, rho):
    """Growth is a soft prior on what an early cell sends. Each late cell is matched exactly."""
    at = [cells[cells.obs["day"] == day] for day in days]
    steps = []
    for (early, late), gap in zip(pairwise(at), np.diff(days), strict=True):
        growth = early.obs["growth"] ** gap
        cost = ds.PointCloud(early, late, obsm="X_pca", scale="median")
        steps.append(ds.sinkhorn(growth / growth.sum(), None, cost, reg, unbalanced=(rho, np.inf)))
    course = ds.chain(steps)
    table = course.transitions(at[0].obs["cell_type"], at[-1].obs["cell_type"])
    plot.transitions(table).set(ylabel=f"day {days[0]:g}", xlabel=f"day {days[-1]:g}")
    ancestors = course.pull(pd.Series(1 / at[-1].n_obs, at[-1].obs_names))
    return table, ancestors.groupby(at[0].obs["cell_type"], observed=True).sum()


def as_anndata(points, **obs):
    names = [f"cell {k}" for k in range(len(points))]
    return anndata.AnnData(obs=pd.DataFrame(obs, names), obsm={"X_pca": points})


def simulate():
    """Three types that drift a little, of which one doubles each day and one halves."""
    rng, names = np.random.default_rng(0), np.array(["dwindling", "growing", "steady"])
    rates, days = np.array([0.5, 2, 1]), np.arange(3.0)[:, None]
    days, kinds = np.divmod(np.repeat(np.arange(9), (100 * rates**days).astype(int).ravel()), 3)
    points = rng.normal(8 * np.eye(3, 10)[kinds] + 0.2 * days[:, None])
    return as_anndata(points, day=days, cell_type=names[kinds], growth=rates[kinds])


def read(path):
    if not path.endswith(".npz"):
        return anndata.read_h5ad(path)
    with np.load(path) as data:
        return as_anndata(data["wot_pca"], day=data["wot_day"], cell_type=data["wot_cell_type"])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", metavar="DATA")
    parser.add_argument("--days", nargs="+", type=float, help="two or more; by default, all")
    parser.add_argument("--reg", type=float, default=0.05, help="for a cost whose median is 1")
    parser.add_argument("--rho", type=float, default=0.2, help="less trusts the growth rates less")
    parser.add_argument("--out", default="cells.png", help="the picture to write")
    args = parser.parse_args(argv)
    cells = read(args.data) if args.data else simulate()
    cells.obs["growth"], known = cells.obs.get("growth", 1.0), np.unique(cells.obs["day"]).tolist()
    if len(days := sorted(set(args.days or known))) < 2 or set(days) - set(known):
        parser.error(f"--days must be two or more of {known}")

    table, ancestors = follow(cells, days, args.reg, args.rho)
    plt.savefig(args.out, dpi=80)
    plt.close()
    print(f"| Day {days[0]:g} → {days[-1]:g} | Share of descendants |", " | ".join(table), "|")
    print("|---" * (table.shape[1] + 2) + "|")
    for name, row in table.iterrows():
        print(f"| {name} |", " | ".join(f"{share:.0%}" for share in (ancestors[name], *row)), "|")


if __name__ == "__main__":
    main()
