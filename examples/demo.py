"""Solve a cost that is stored in zarr, on a two-worker Dask cluster, with both solvers.

The cost is the squared distance between the colours of scikit-learn's two photographs.
"""

import argparse
import logging
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from distributed import Client, LocalCluster
from sklearn.datasets import load_sample_image

import dask_screenkhorn as ds

SMOOTH, SHARP = 10.0, 0.1  # Screenkhorn's error is small only at a reg above the largest cost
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
        title = f"Screenkhorn at reg={SMOOTH:g}, a tenth of each side"
        rough = timed(title, ds.screenkhorn, None, None, path, SMOOTH, 0.1, 0.1)
        print(rough)
        sharp = timed(f"Sinkhorn at reg={SHARP:g}", ds.sinkhorn, None, None, path, SHARP)
        print(sharp)

    print(
        f"\nScreenkhorn made {rough.passes:.1f} passes over the cost, for a marginal error of "
        f"{rough.marginal_error:.2g}.\nSinkhorn made {sharp.passes:.1f}, for "
        f"{sharp.marginal_error:.2g}. Use sinkhorn unless reg is large."
    )


if __name__ == "__main__":
    main()
