"""Align two slices of a tissue by their spots' places and expression, and lay one on the other.

DATA is two AnnData files (.h5ad), each with counts in X and coordinates in obsm["spatial"]. Or it
is one npz file with `counts_1`, `counts_2`, `xy_1` and `xy_2`, whose counts are of the same genes.
The breast cancer slices of Ståhl et al. 2016 are such data, and raphael-group/paste has a copy of
them. This needs anndata.
"""

import argparse

import anndata
import matplotlib.pyplot as plt
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from sklearn.decomposition import PCA

import dask_screenkhorn as ds

GENES, COMPONENTS = 2000, 10


def align(first, second, mass, reg, alpha):
    """Return the plan between the spots, and the motion that lays the first slice on the second."""
    X, Y = first.obsm["spatial"], second.obsm["spatial"]
    radius = np.sqrt(Y.var(axis=0).sum())  # one unit for both, or their sizes would be lost
    expression = ds.PointCloud(first, second, obsm="X_pca", scale="mean")
    result = ds.gromov_wasserstein(
        X / radius, Y / radius, reg, M=expression, alpha=alpha, metric="euclidean", mass=mass
    )
    return result, result.rigid_motion(X, Y, reflect=True)


def read(paths):
    if len(paths) == 2:
        return [anndata.read_h5ad(path) for path in paths]
    data = np.load(paths[0])
    return [anndata.AnnData(data[f"counts_{k}"], obsm={"spatial": data[f"xy_{k}"]}) for k in "12"]


def embed(slices):
    """Add joint principal components of half of the commonest genes, and of the other half."""
    shared = slices[0].var_names.intersection(slices[1].var_names)
    counts = [csr_array(own[:, shared].X, dtype=np.float32) for own in slices]
    genes = np.argsort(-sum(own.sum(axis=0) for own in counts), kind="stable")[:GENES]
    for key, half in (("X_pca", genes[::2]), ("X_held_out", genes[1::2])):
        dense = [own[:, half].toarray() for own in counts]
        logs = [np.log1p(1000 * own / np.maximum(own.sum(axis=1), 1)[:, None]) for own in dense]
        logs = [own - own.mean(axis=0) for own in logs]  # a slice's own level is a batch effect
        pca = PCA(COMPONENTS, random_state=0).fit(np.vstack(logs))
        for own, values in zip(slices, logs, strict=True):
            own.obsm[key] = pca.transform(values)


def agreement(first, second, places):
    """Compare each of the first slice's spots, at these places, with the nearest of the second."""
    tree = KDTree(second.obsm["spatial"])
    spacing = np.median(tree.query(tree.data, 2)[0][:, 1])
    distances, nearest = tree.query(places)
    ours, theirs = first.obsm["X_held_out"][:, 0], second.obsm["X_held_out"][nearest, 0]
    return np.mean(distances < spacing), np.corrcoef(ours, theirs)[0, 1]


def draw(first, second, result, moved, path):
    figure, axes = plt.subplots(1, 4, figsize=(13, 3.6), layout="constrained")
    X, Y = first.obsm["spatial"], second.obsm["spatial"]
    ours, theirs = (own.obsm["X_held_out"][:, 0] for own in (first, second))
    size, limit = 16_000 / len(Y), np.percentile(np.abs(theirs), 98)
    colours = {"cmap": "coolwarm", "vmin": -limit, "vmax": limit}
    axes[0].scatter(*X.T, size, ours, **colours)
    axes[1].scatter(*Y.T, size, theirs, **colours)
    axes[2].scatter(*moved.T, size, ours, **colours)
    axes[3].scatter(*Y.T, size, "0.8", label="second")
    for name, spots, colour in (
        ("first, matched", result.unmatched < result.a / 2, "C0"),
        ("first, left out", result.unmatched >= result.a / 2, "C1"),
    ):
        axes[3].scatter(*moved[spots].T, size / 3, colour, label=name)
    figure.legend(loc="outside lower right", ncols=3, frameon=False)
    for ax in axes[1:3]:
        ax.sharex(axes[3])
        ax.sharey(axes[3])
    titles = "First slice", "Second slice", "First slice, moved", "One on the other"
    for ax, title in zip(axes, titles, strict=True):
        ax.set(title=title, aspect="equal", xticks=[], yticks=[])
    axes[3].autoscale()
    figure.savefig(path, dpi=80)
    plt.close(figure)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", metavar="DATA")
    parser.add_argument("--mass", type=float, default=0.9, help="the share of the spots to match")
    parser.add_argument("--reg", type=float, default=0.005, help="in the slice's radius, squared")
    parser.add_argument("--alpha", type=float, default=0.9, help="the weight of the places")
    parser.add_argument("--turn", type=float, default=0, help="degrees to turn the first slice by")
    parser.add_argument("--out", default="slices.png", help="the picture to write")
    args = parser.parse_args(argv)
    if len(args.data) != (1 if args.data[0].endswith(".npz") else 2):
        parser.error("give two .h5ad files, or one .npz file")
    first, second = slices = read(args.data)
    for own in slices:
        own.obsm["spatial"] = np.asarray(own.obsm["spatial"], float)[:, :2]
    cos, sin = np.cos(np.radians(args.turn)), np.sin(np.radians(args.turn))
    X = first.obsm["spatial"] = first.obsm["spatial"] @ [[cos, sin], [-sin, cos]]
    embed(slices)
    result, motion = align(first, second, args.mass, args.reg, args.alpha)

    print("| First slice | Turned by | Mirrored | Spots on the second | Held-out correlation |")
    print("|---|---|---|---|---|")
    for name, angle, mirrored, places in (
        ("Only centred", 0, False, X - X.mean(axis=0) + second.obsm["spatial"].mean(axis=0)),
        ("Aligned", motion.angle, motion.mirrored, motion.apply(X)),
    ):
        covered, correlation = agreement(first, second, places)
        figures = f"{'yes' if mirrored else 'no'} | {covered:.0%} | {correlation:.2f}"
        print(f"| {name} | {angle:.0f}° | {figures} |")
    draw(first, second, result, motion.apply(X), args.out)


if __name__ == "__main__":
    main()
