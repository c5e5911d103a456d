"""Passes, entries and selections of an engine, against the dense matrix."""

import gc

import numpy as np
import pytest

from dask_screenkhorn.io.location import Location
from dask_screenkhorn.runtime import memory
from dask_screenkhorn.runtime.fingerprints import CostChangedError
from dask_screenkhorn.runtime.runner import current_runner
from dask_screenkhorn.runtime.source import Adjustment, Matrix

from ..support import tiles
from .support import Values, check_products, engine_of

RNG = np.random.default_rng(0)
M, SHIFT = RNG.random((130, 170)), RNG.random(130)
CHOSEN = np.flatnonzero(RNG.random(130) < 0.8), np.flatnonzero(RNG.random(170) < 0.8)
DENSE = (M + SHIFT[:, None])[np.ix_(*CHOSEN)]
ROWS, COLS = (RNG.random(size) < 0.4 for size in DENSE.shape)
ROWS[:45] = COLS[-60:] = False  # whole tiles and regions with nothing wanted
EDGES = np.r_[0:130:20, 130], np.r_[0:170:25, 170]
KINDS = {
    "plain": {},
    "cached": {"expensive": True},
    "blocks": {"edges": EDGES},
    "preloaded": {"edges": EDGES, "preloaded": True, "expensive": True},
}


def shift_rows(tile, rows, _):
    return tile + rows[:, None]


def scale_rows(tile, rows, cols):
    return tile * rows["scale"][:, None]


def shifted(source):
    return Matrix(source).adjusted(Adjustment("shift", shift_rows, SHIFT))


@pytest.fixture
def runner(scheduler, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.runtime.layout.task_count", lambda *_: 6)
    with tiles(1200), current_runner(False) as runner:
        yield runner


@pytest.fixture(params=KINDS)
def matrix(request):
    return shifted(Values(M, **KINDS[request.param]))


def true_fingerprint():
    """Taken from a single tile."""
    with tiles(M.size), current_runner(False) as runner:
        check_products(engine := engine_of(runner, shifted(Values(M)), CHOSEN), DENSE)
    return engine.fingerprint.value


def test_entries(runner, matrix):
    engine = engine_of(runner, matrix, CHOSEN, revisits=True)
    assert bool(engine.cache) == matrix.source.expensive
    np.testing.assert_array_equal(engine.entries(ROWS, COLS), DENSE[np.ix_(ROWS, COLS)])
    assert engine.fingerprint.pending
    np.testing.assert_array_equal(engine.entries(ROWS | True, COLS | True), DENSE)
    assert engine.fingerprint.value == true_fingerprint()
    check_products(engine, DENSE)


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("in_store", [False, True])
def test_a_selection_is_read_once(runner, matrix, in_store, resumed, tmp_path):
    expected = true_fingerprint() if resumed else None
    needs = {
        "revisits": True,
        "gathered": 1,
        "workdir": Location.of(tmp_path) if in_store else None,
    }
    engine, scale = engine_of(runner, matrix, CHOSEN, expected, **needs), RNG.random(len(ROWS))
    selection = engine.gathered({"wanted": ROWS, "scale": scale}, {"wanted": COLS}, scale_rows)
    read = runner.entries
    assert ROWS.sum() * COLS.sum() <= read <= M.size
    assert engine.fingerprint.value == expected
    check_products(selection, (scale[:, None] * DENSE)[np.ix_(ROWS, COLS)])
    assert runner.entries == read
    assert bool(list(tmp_path.glob("*/tile-*"))) == in_store
    runner.close()
    assert not list(tmp_path.iterdir())


def test_a_selection_notices_a_change_outside_itself(runner, matrix):
    changed, expected = M.copy(), true_fingerprint()
    changed[CHOSEN[0][0], CHOSEN[1][-1]] += 1
    matrix.source.values = changed
    engine = engine_of(runner, matrix, CHOSEN, expected, revisits=True)
    with pytest.raises(CostChangedError):
        engine.gathered({"wanted": ROWS}, {"wanted": COLS}, None)


def test_a_later_engine_reads_the_cache_in_other_regions(runner, monkeypatch):
    matrix = shifted(Values(M, expensive=True))
    check_products(first := engine_of(runner, matrix, CHOSEN, revisits=True), DENSE)
    matrix.source.values = M * np.nan
    monkeypatch.setattr("dask_screenkhorn.runtime.layout.task_count", lambda *_: 20)
    later = engine_of(runner, matrix, CHOSEN, cache=first.cache)
    assert len(later.budget.layout.rows) > len(first.budget.layout.rows)
    check_products(later, DENSE)
    first.cache.release()
    assert not later.cache


def test_a_matrix_that_does_not_fit_is_staged_once(client, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_spare", lambda *_: 0)
    source, workdir = Values(M, stageable=True, held_bytes=M.nbytes), Location.of(tmp_path)
    with current_runner(False) as runner:
        check_products(alone := engine_of(runner, Matrix(source)), M)
        assert alone.runner is runner.on_driver()  # one pass does not repay a copy
        check_products(engine_of(runner, Matrix(source), revisits=True, workdir=workdir), M)
        assert runner.entries == 3 * M.size
        source.values = None
        check_products(engine_of(runner, shifted(source), CHOSEN), DENSE)
        assert len(list(tmp_path.glob("*/cost*"))) == 1
    assert not list(tmp_path.iterdir())


def test_a_new_source_is_not_given_the_data_of_one_that_has_gone(client, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.runtime.cluster.INLINE_BYTES", 0)
    # Python may reuse the id of an object that has gone, and here it always does.
    monkeypatch.setattr("dask_screenkhorn.runtime.cluster.id", lambda _: 0, raising=False)
    with current_runner(False) as runner:
        for k in (1, 2):
            gc.collect()
            check_products(engine_of(runner, Matrix(Values(k * M))), k * M)
