"""Match treated people to controls who are like them, and show the covariates' balance.

PEOPLE is a CSV file with the columns id, treat, age, educ, race, married, nodegree, re74, re75 and
re78. It is the lalonde data of the R package MatchIt, with its row names as id.
"""

import argparse

import matplotlib.pyplot as plt
import pandas as pd

import dask_screenkhorn as ds

COVARIATES = ["age", "educ", "married", "nodegree", "re74", "re75"]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", metavar="PEOPLE")
    parser.add_argument(
        "--caliper", type=float, default=1.5, help="the largest distance, in standard deviations"
    )
    parser.add_argument("--out", default="matching.png", help="the picture to write")
    args = parser.parse_args(argv)
    people = pd.read_csv(args.people, index_col="id")
    treated, controls = people[people["treat"] == 1], people[people["treat"] == 0]

    # Each treated person gets one control of the same race, if there is one within the caliper.
    distance = ds.PointCloud(treated, controls, "seuclidean", columns=COVARIATES)
    cost = ds.restrict(distance, max_cost=args.caliper, groups=(treated["race"], controls["race"]))
    pairs = ds.assign(cost).pairs()

    covariates = pd.get_dummies(people[[*COVARIATES, "race"]], prefix_sep=": ", dtype=float)
    spread = covariates.loc[treated.index].std()

    def difference(first, second):
        return (covariates.loc[first].mean() - covariates.loc[second].mean()) / spread

    before = difference(treated.index, controls.index)
    after = difference(pairs["source"], pairs["target"])

    print("| Covariate | Before | After |\n|---|---|---|")
    for name in covariates:
        print(f"| {name} | {before[name]:.2f} | {after[name]:.2f} |")

    figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
    order = before.abs().sort_values().index
    ax.axvspan(-0.1, 0.1, color="0.9", label="within 0.1")
    ax.hlines(order, before[order], after[order], color="0.6", linewidth=1)
    ax.plot(before[order], order, "o", markerfacecolor="white", color="C1", label="before")
    ax.plot(after[order], order, "o", color="C0", label="after")
    ax.set_xlabel("treated minus controls, in standard deviations of the treated")
    ax.set_title(f"{len(pairs)} of {len(treated)} treated people have a control")
    ax.legend(loc="lower right")
    figure.savefig(args.out, dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
