"""Solve a cost that is stored in zarr, on a two-worker Dask cluster, and show what screening does.

The cost is the squared distance between the colours of scikit-learn's two photographs.
"""

import argparse
import logging
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from distributed import Client, LocalCluster
from sklearn.datasets import load_sample_image

import dask_screenkhorn as ds

SHARP, SMOOTH = 0.1, 10.0  # values of reg; the largest cost is 1
BUDGET = 0.1
LOOPBACK = "127.0.0.1"


def colours(name, size):
    pixels = load_sample_image(name).reshape(-1, 3)
    return np.random.default_rng(0).choice(pixels, size, replace=False).astype(np.float32) / 255


def timed(title, function, *args):
    print(f"\n{title}", flush=True)
    start = time.perf_counter()
    result = function(*args)
    print(f"Done in {time.perf_counter() - start:.1f} s", flush=True)
    return result


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help="pixels from each photograph")
    size = parser.parse_args(argv).size
    cost = ds.PointCloud(colours("china.jpg", size), colours("flower.jpg", size), scale="max")

    with (
        TemporaryDirectory(prefix="screenkhorn-demo-") as folder,
        LocalCluster(
            n_workers=2,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            local_directory=folder,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster),
    ):
        path, megabytes = Path(folder, "cost.zarr"), size**2 * cost.dtype.itemsize / 1e6
        print("Two workers are up. A first run also compiles the kernels.")
        timed(f"Writing a {size:,} × {size:,} cost ({megabytes:,.0f} MB)", cost.to_zarr, path)
        best = timed(f"The transport plan at reg={SHARP:g}", ds.sinkhorn, None, None, path, SHARP)
        print(best)
        print(f"\nScreenkhorn with a budget optimises only {BUDGET:.0%} of each side's points.")
        print(f"{'reg':>6} {'kept rows':>10} {'passes':>7} {'marginal error':>15}")
        for reg in (SMOOTH, SHARP):
            with warnings.catch_warnings(action="ignore", category=ds.AccuracyWarning):
                rough = ds.screenkhorn(None, None, path, reg, BUDGET, BUDGET)
            kept = len(rough.screening.rows)
            print(f"{reg:6g} {kept:10,} {rough.passes:7.1f} {rough.marginal_error:15.2g}")

    print(
        "\nA budget holds the work to 3 passes over the cost, but its plan is near a transport "
        f"only at a large reg.\nThe first plan took {best.passes:.1f} passes, for a marginal error "
        f"of {best.marginal_error:.2g}."
    )


if __name__ == "__main__":
    main()
