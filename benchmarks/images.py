"""Images and volumes for the benchmarks on grids. Each has a total weight of 1."""

import numpy as np
from scipy.ndimage import zoom

SHAPES = ("ring", "cross", "discs", "heart")


def photographs(size):
    """The central squares of scikit-learn's two photographs, in grey, as size × size images."""
    from sklearn.datasets import load_sample_images

    found = []
    for image in load_sample_images().images:
        side, start = len(image), (image.shape[1] - len(image)) // 2
        grey = image[:, start : start + side].mean(axis=2) + 1
        grey = zoom(grey, size / side, order=1, mode="nearest", grid_mode=True)
        found.append(grey / grey.sum())
    return found


def shape(name, size, axes=2):
    """One of `SHAPES`, of even weight on an empty background. With three axes it is a solid."""
    y, x, *rest = np.ogrid[(slice(-1, 1, size * 1j),) * axes]
    depth = sum(z**2 for z in rest)

    def distance(across, down):
        return np.sqrt((x - across) ** 2 + (y - down) ** 2 + depth)

    if name == "ring":
        inside = abs(distance(-0.1, 0.05) - 0.62) < 0.14
    elif name == "cross":
        long, short = np.maximum(abs(x - 0.1), abs(y)), np.minimum(abs(x - 0.1), abs(y))
        inside = (long < 0.75) & (short < 0.17) & (depth < 0.2)
    elif name == "discs":
        inside = (distance(-0.55, -0.5) < 0.3) | (distance(0.55, -0.35) < 0.22)
        inside |= distance(0.05, 0.55) < 0.36
    else:
        across, up = 1.6 * x, 0.15 - 1.6 * y
        inside = (across**2 + up**2 + 5 * depth - 1) ** 3 < across**2 * up**3
    return inside / inside.sum()


def shapes(size, axes=2):
    """All four shapes."""
    return [shape(name, size, axes) for name in SHAPES]


def clouds(size, axes=3):
    """Two smooth volumes in which every cell has weight."""
    places, found = np.ogrid[(slice(0, 1, size * 1j),) * axes], []
    for seed in (0, 1):
        volume = np.full((size,) * axes, 0.02)
        for *centre, width in np.random.default_rng(seed).random((5, axes + 1)):
            blob = 1.0
            for own, at in zip(places, centre, strict=True):
                blob = blob * np.exp(-(((own - 0.15 - 0.7 * at) / (0.08 + 0.15 * width)) ** 2))
            volume += blob
        found.append(volume / volume.sum())
    return found


def largest_cost(image):
    """The squared distance between opposite corners, in cells."""
    return float(sum((side - 1) ** 2 for side in image.shape))
