import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.costs.points import scale
from dask_screenkhorn.runtime.runner import current_runner

from ..support import tiles

RNG = np.random.default_rng(0)


def median_and_passes(*arguments):
    cloud = ds.PointCloud(*arguments, scale="median")
    with current_runner() as runner, tiles(2**15):
        cloud.prepared(1.0, runner)
    return cloud.divisor, runner.entries / np.prod(cloud.shape)


def clusters(count, dimensions):
    """They are sorted, so that no tile is like the whole cost."""
    return RNG.normal(size=(count, dimensions)) + 5 * np.sort(RNG.integers(4, size=(count, 1)), 0)


@pytest.mark.parametrize("shape", [(701, 603), (40_000, 7), (1, 200_000)])
@pytest.mark.parametrize(("dimensions", "form"), [(2, np.array), (15, np.array), (3, csr_array)])
def test_it_takes_one_pass(shape, dimensions, form):
    x, y = (clusters(count, dimensions) for count in shape)
    divisor, passes = median_and_passes(form(x), form(y))
    assert divisor == pytest.approx(np.median(cdist(x, y, "sqeuclidean")), 1e-10)
    assert 1 < passes < 1.01


@pytest.mark.parametrize("bracket", [(-9.0, -8.0), (1e3, 1e4), (0.0, 1.0), (-np.inf, np.inf)])
@pytest.mark.parametrize("most", [256, 2**24])
def test_a_missed_bracket_or_a_full_tally(bracket, most, monkeypatch):
    monkeypatch.setattr(scale, "_bracket", lambda *_: bracket)
    monkeypatch.setattr(scale, "MOST_VALUES", most)

    def metric(x, y):  # with negative costs, and forbidden pairs
        return np.where(cdist(x, y) < 20, cdist(x, y) - 2, np.inf)

    x, y = clusters(300, 2), clusters(200, 2)
    expected = metric(x, y)
    divisor, passes = median_and_passes(x, y, metric)
    assert divisor == pytest.approx(np.median(expected[expected < np.inf]), 1e-10)
    assert most == 256 or passes == (1 if bracket[0] == -np.inf else 2)


def test_ties_and_a_gap_at_the_middle():
    assert median_and_passes(np.arange(600) % 2 * 9, np.ones(500))[0] == 32.5
    assert median_and_passes(np.zeros(600), np.zeros(500))[0] == 1


def test_the_divisor_is_that_of_stored_results():
    """Its sixth digit, which a fingerprint covers, hangs on how this tie is rounded."""
    assert median_and_passes([0], [0, 1234565, 3e6], "cityblock")[0] == 1234565.000000657
