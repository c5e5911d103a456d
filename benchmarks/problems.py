"""The problems that benchmarks share. Each gives float32 points and weights (None is uniform)."""

import os
from functools import cache

import numpy as np


@cache
def photographs():
    """All pixels of scikit-learn's two photographs, as colours in the unit cube."""
    from sklearn.datasets import load_sample_image

    images = (load_sample_image(name) for name in ("china.jpg", "flower.jpg"))
    return tuple(image.reshape(-1, 3).astype(np.float32) / 255 for image in images)


def colours(n, seed=0):
    rng = np.random.default_rng(seed)
    X, Y = (pixels[rng.choice(len(pixels), n, replace=False)] for pixels in photographs())
    return X, Y, None, None


def three_gaussians(n, seed=0):
    from ot.datasets import make_data_classif

    X, _ = make_data_classif("3gauss", n, nz=0.8, random_state=seed)
    Y, _ = make_data_classif("3gauss2", n, nz=0.8, random_state=seed + 1)
    return X.astype(np.float32), Y.astype(np.float32), None, None


def weighted_gaussians(n, seed=0):
    """10 dimensions, with log-normal weights."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(2, n, 10)).astype(np.float32)
    a, b = rng.lognormal(size=(2, n))
    return X, Y + np.float32(0.5), a / a.sum(), b / b.sum()


def mixtures(n, dimensions, seed=0):
    """Ten clusters a side, with a falling spectrum as embeddings have."""
    rng = np.random.default_rng(seed)
    spectrum = 1 / np.sqrt(1 + np.arange(dimensions))
    X, Y = (
        (
            rng.normal(size=(10, dimensions))[rng.integers(10, size=n)]
            + rng.normal(size=(n, dimensions)) / 2
        )
        * spectrum
        for _ in range(2)
    )
    return X.astype(np.float32), Y.astype(np.float32), None, None


def digits(n, seed=0):
    """MNIST's digits 0-4 against 5-9, from the .npz that DIGITS names (`mnist_x`, `mnist_y`).

    If it has too few, they are repeated with noise.
    """
    data, rng = np.load(os.environ["DIGITS"]), np.random.default_rng(seed)
    sides = []
    for mask in (data["mnist_y"] < 5, data["mnist_y"] >= 5):
        images = data["mnist_x"][mask] / 255
        repeat = n > len(images)
        chosen = images[rng.choice(len(images), n, replace=repeat)]
        sides.append((chosen + repeat * rng.normal(0, 0.05, chosen.shape)).astype(np.float32))
    return *sides, None, None


def shared_clusters(n, seed=0):
    """Twenty clusters far apart, whose masses differ a little between the sides."""
    rng = np.random.default_rng(seed)
    centres = 10 * rng.standard_normal((20, 10))
    X, Y = centres[rng.integers(20, size=(2, n))] + rng.standard_normal((2, n, 10))
    return X.astype(np.float32), Y.astype(np.float32), None, None


def outliers(n, seed=0):
    """Five sources and two targets, together and far from all the others."""
    X, Y = np.random.default_rng(seed).standard_normal((2, n, 3), np.float32)
    X[:5], Y[:2] = X[:5] + 50, Y[:2] + 50
    return X, Y, None, None


def triangular(n, seed=0):
    """A matrix: points in a square, where no source may go more than ten places back."""
    M = matrix(*unit_cost(*np.random.default_rng(seed).random((2, n, 2), np.float32)))
    M[np.tri(n, k=-11, dtype=bool)] = np.inf
    return M


def random_band(n, seed=0):
    """A matrix: random costs within twenty places of the diagonal, and none allowed beyond."""
    M = np.random.default_rng(seed).random((n, n), np.float32)
    outside = np.tri(n, k=-21, dtype=bool)
    M[outside | outside.T] = np.inf
    return M


def unit_cost(X, Y):
    """The points, centred and shrunk so that their largest squared distance is 1."""
    from dask_screenkhorn import PointCloud

    centre, factor = X.mean(0), np.float32(PointCloud(X, Y, scale="max").divisor ** -0.5)
    return (X - centre) * factor, (Y - centre) * factor


def matrix(X, Y):
    from dask_screenkhorn import PointCloud

    out = np.empty((len(X), len(Y)), np.float32)
    PointCloud(X, Y).to_dask().store(out, lock=False, scheduler="threads")
    return out
