"""Displacement interpolation, against cases whose answer is known."""

import numpy as np
import pytest
from scipy.ndimage import binary_erosion
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds

from ..reference import l1, plan_of


def solve(a, b, reg, spacing=1.0, **options):
    options |= {"tol": 1e-3} if reg else {}
    return ds.solve(ds.Grid(a.shape, spacing), a / a.sum(), b / b.sum(), reg, **options)


def box(shape, *spans):
    image = np.zeros(shape)
    image[tuple(slice(*span) for span in spans)] = 1
    return image


@pytest.mark.parametrize("reg", [None, 0.4, 3.0])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_stretched_box_stays_full_and_even(reg, axes):
    shape, (start, end) = (16,) * axes, np.array([[1, 5], [3, 15]])
    result = solve(box(shape, *[start] * axes), box(shape, *[end] * axes), reg)
    times = [0, 1e-9, 0.01, 0.25, 0.5, 0.9, 1 - 1e-9, 1]
    images = result.interpolate(times)
    np.testing.assert_array_equal(images[[0, -1]], [result.marginal_a, result.marginal_b])
    assert max(l1(images[0], images[1]), l1(images[-1], images[-2])) < 1e-6
    assert images.min() >= 0
    for t, image in zip(times, images, strict=True):
        low, high = (1 - t) * start + t * end
        assert image.sum() == pytest.approx(1)
        assert (image * np.arange(0.5, 16)).sum() == pytest.approx((low + high) / 2, abs=0.05)
        inside = binary_erosion(box(shape, *[(int(np.ceil(low)), int(high))] * axes))
        # A true entropic plan has a rim, which rises by a tenth for each wall that it is near.
        rtol = 1.1**axes - 1 if reg else 0.1
        np.testing.assert_allclose(image[inside], 1 / (high - low) ** axes, rtol)


@pytest.mark.parametrize("length", [16, 40])
def test_a_bar_that_is_stretched_one_way_and_squeezed_the_other_has_no_holes(length):
    bar = box((length, length), (length // 2 - 2, length // 2 + 2), (0, length))
    result = solve(bar, bar.T, None)
    for t in (0.25, 0.5):
        sides = np.add(4, np.multiply([t, 1 - t], length - 4))
        spans = [(int((length - side) / 2) + 2, int((length + side) / 2) - 1) for side in sides]
        image = result.interpolate(t)
        assert image.sum() == pytest.approx(1)
        assert image[box(bar.shape, *spans) > 0].min() > 0.3 / sides.prod()


def test_a_shift_stays_sharp():
    picture = np.pad(np.random.default_rng(0).random((5, 6)), ((0, 4), (0, 8)))
    result = solve(picture, np.roll(picture, (4, 8), (0, 1)), None)
    expected = np.roll(picture, (1, 2), (0, 1)) / picture.sum()
    np.testing.assert_allclose(result.interpolate(0.25), expected, atol=1e-12)


@pytest.mark.parametrize("reg", [None, 2.0])
def test_mass_that_splits_goes_both_ways(reg):
    a, b = box((1, 41), (0, 1), (20, 21)), 1.0 * (np.arange(41) % 40 == 0)[None]
    image = solve(a, b, reg).interpolate(0.5)[0]
    np.testing.assert_allclose([image[8:13].sum(), image[28:33].sum()], 0.5, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"unbalanced": 50.0}])
def test_an_entropic_image_is_the_schrodinger_bridge(options):
    rng, shape, spacing, reg, t = np.random.default_rng(0), (20, 18), (1, 1.2), 8.0, 0.4
    a = box(shape, (5, 9), (5, 12)) * rng.random(shape)
    result = solve(a, box(shape, (9, 15), (6, 10)), reg, spacing, **options)
    cells = np.indices(shape).reshape(2, -1).T * spacing
    P = plan_of(result, cdist(cells, cells, "sqeuclidean"))
    i, j = np.nonzero(P)
    paths = np.exp(-(cdist(cells, (1 - t) * cells[i] + t * cells[j]) ** 2) / (t * (1 - t) * reg))
    assert l1(result.interpolate(t).ravel(), paths / paths.sum(axis=0) @ P[i, j]) < 1e-4


def test_points_move_in_straight_lines(tmp_path):
    X, Y = np.random.default_rng(0).normal(size=(2, 30, 3))
    a = np.r_[0, np.full(29, 1 / 29)]
    ds.emd(a, None, ds.PointCloud(X, Y)).save(tmp_path / "result")
    pairs = (exact := ds.load(tmp_path / "result")).pairs()
    points, weights = exact.interpolate(0.25)
    np.testing.assert_allclose(points, 0.75 * X[pairs.source] + 0.25 * Y[pairs.target])
    np.testing.assert_array_equal(weights, pairs.weight)
    smooth = ds.sinkhorn(a, None, ds.restrict(ds.PointCloud(X, Y), max_cost=30), 0.5)
    P = plan_of(smooth, cdist(X, Y, "sqeuclidean"))[1:]
    points, weights = smooth.interpolate([0, 0.5])
    ends = np.r_[X[:1], P @ Y / P.sum(axis=1, keepdims=True)]
    np.testing.assert_allclose(points, [X, (X + ends) / 2])
    np.testing.assert_array_equal(weights, smooth.marginal_a)


@pytest.mark.parametrize("reg", [None, 100.0])
@pytest.mark.parametrize("end", [(60, -170), (60, 170), (-60, -10)])
def test_places_move_along_great_circles(reg, end):
    def km(*places):
        return ds.PointCloud(*map(np.atleast_2d, places), "haversine")

    start = (60, 170)
    (place,), _ = ds.solve(km(start, end), reg=reg).interpolate(0.3)
    legs = [
        km(*own).to_dask().compute().item() for own in ((start, place), (place, end), (start, end))
    ]
    np.testing.assert_allclose(legs[:2], np.multiply([0.3, 0.7], legs[2]), atol=1e-3)


def test_what_cannot_be_interpolated():
    X = np.random.default_rng(0).random((8, 2))
    for result, t, message in [
        (ds.emd(None, None, ds.Grid(3)), 1.5, "from 0 to 1"),
        (ds.emd(None, None, ds.Grid(3)), np.nan, "from 0 to 1"),
        (ds.emd(None, None, X), 0.5, "needs a Grid"),
        (ds.emd(None, None, ds.PointCloud(X, X, "cosine")), 0.5, "needs a Grid"),
        (ds.gromov_wasserstein(X, X, 0.5), 0.5, "fixed cost"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.interpolate(t)
