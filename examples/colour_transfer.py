"""Swap the palettes of two photographs, with one plan between all of their pixels.

The photographs ship with scikit-learn: china.jpg by danielbuechele and flower.jpg by vultilion,
both from Flickr under CC BY 2.0.
"""

import argparse
import resource
import sys
import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

import dask_screenkhorn as ds


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stride", type=int, default=1, help="use every so many rows and columns")
    parser.add_argument("--reg", type=float, default=0.01, help="for colours in the unit cube")
    parser.add_argument("--out", default="colour_transfer.jpg", help="the picture to write")
    args = parser.parse_args(argv)
    china, flower = (
        load_sample_image(name)[:: args.stride, :: args.stride].astype(np.float32) / 255
        for name in ("china.jpg", "flower.jpg")
    )
    X, Y = china.reshape(-1, 3), flower.reshape(-1, 3)

    start = time.perf_counter()
    solution = ds.sinkhorn(None, None, ds.PointCloud(X, Y), args.reg)
    solved = time.perf_counter()
    new_china = solution.pull(Y, normalize=True).reshape(china.shape)
    new_flower = solution.push(X, normalize=True).reshape(flower.shape)
    mapped = time.perf_counter()

    print("| Pixels | Dense cost | Passes | Marginal error | Solve | Both maps | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    print(
        f"| {len(X):,} × {len(Y):,} | {len(X) * len(Y) * 4 / 1e9:,.1f} GB | {solution.passes:.1f} "
        f"| {solution.marginal_error:.1e} | {solved - start:.1f} s | {mapped - solved:.1f} s "
        f"| {peak_megabytes():,.0f} MB |"
    )

    panels = {
        "china.jpg": china,
        "flower.jpg": flower,
        "china.jpg in the flower's colours": new_china,
        "flower.jpg in china's colours": new_flower,
    }
    figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
    for ax, (title, image) in zip(axes.flat, panels.items(), strict=True):
        ax.imshow(image.clip(0, 1))
        ax.set_title(title)
        ax.set_axis_off()
    figure.savefig(args.out)
    plt.close(figure)


if __name__ == "__main__":
    main()
