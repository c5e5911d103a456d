"""Give each city one airport within reach and within its capacity, at the least total distance.

CITIES is a CSV file with the columns name, pop, lat and lon, and AIRPORTS one with iata, lat and
long. plotly/datasets has both, as 2014_us_cities.csv and 2011_february_us_airport_traffic.csv.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

import dask_screenkhorn as ds


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cities", metavar="CITIES")
    parser.add_argument("airports", metavar="AIRPORTS")
    parser.add_argument(
        "--capacity", type=int, default=25, help="the cities that one airport takes"
    )
    parser.add_argument("--max-km", type=float, default=150, help="the farthest that a city goes")
    parser.add_argument("--out", default="airports.png", help="the map to write")
    args = parser.parse_args(argv)
    cities = pd.read_csv(args.cities, index_col="name", keep_default_na=False).rename(str.strip)
    airports = pd.read_csv(args.airports, index_col="iata", keep_default_na=False)

    cost = ds.PointCloud(cities[["lat", "lon"]], airports[["lat", "long"]], "haversine")
    solution = ds.assign(ds.restrict(cost, max_cost=args.max_km), args.capacity)
    pairs = solution.pairs()  # source, target, weight and cost, in the order of the cities
    placed = solution.assignment >= 0

    print("| City | Airport | km |\n|---|---|---|")
    for pair in pairs.iloc[np.argsort(-cities["pop"].to_numpy()[placed])[:5]].itertuples():
        print(f"| {pair.source} | {pair.target} | {pair.cost:.0f} |")

    places, chosen = cost.X[:, ::-1], solution.assignment[placed]
    figure, ax = plt.subplots(figsize=(10, 5.5), layout="constrained")
    lines = LineCollection(np.stack([places[placed], cost.Y[chosen, ::-1]], axis=1), linewidths=0.6)
    lines.set(array=chosen % 20, cmap="tab20")
    ax.add_collection(lines)
    ax.plot(*cost.Y[:, ::-1].T, "k.", markersize=4)
    ax.plot(*places[~placed].T, "x", color="0.5", markersize=3, label="a city with no airport")
    ax.legend(loc="lower left")
    low, high = np.quantile(places, [0.005, 0.995], axis=0) + np.array([[-3], [3]])
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel="longitude", ylabel="latitude")
    ax.set_title(
        f"{len(pairs):,} of {len(cities):,} cities have an airport within {args.max_km:g} km, "
        f"at a mean of {pairs.cost.mean():.1f} km"
    )
    figure.savefig(args.out, dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
