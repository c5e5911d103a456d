"""Local writes: literal paths, rivals, kills and full disks."""

import errno
import itertools
import os
import resource
import shutil
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import zarr

import dask_screenkhorn as ds
from dask_screenkhorn.io import records
from dask_screenkhorn.io.atomic import write_file
from dask_screenkhorn.io.location import Location

from .writers import RIVALS, cloud, matrix_in, race, wins

M = np.random.default_rng(0).random((6, 5))
both_kinds = pytest.mark.parametrize("kind", RIVALS)


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@contextmanager
def before_each_change(action):
    """Call `action` before any file is renamed or deleted, with one such change at a time."""
    lock = threading.Lock()

    def watched(change):
        def call(*arguments, **keywords):
            with lock:
                action()
                return change(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


@pytest.mark.parametrize("name", ["a::b", "a[1]*?"])
def test_a_name_is_literal(tmp_path, name):
    for other in ("a", "b", "a1xy"):
        write_file(Location.of(tmp_path / other / "mine"), b"mine")
    others, folder = files(tmp_path), tmp_path / name
    cost, result = str(folder / name), str(folder / f"{name}.zarr")
    cloud(1).to_zarr(cost)
    cloud(2).to_zarr(cost, overwrite=True)
    solution = ds.screenkhorn(None, None, cost, 1.0, workdir=folder, checkpoint=f"{cost}.state")
    solution.save(result)
    for again in (lambda: solution.save(result), lambda: cloud(3).to_zarr(cost)):
        with pytest.raises(FileExistsError, match="overwrite"):
            again()
    solution.save(result, overwrite=True)
    np.testing.assert_array_equal(ds.load(result).plan, solution.plan)
    assert sorted(os.listdir(folder)) == [name, f"{name}.state", f"{name}.zarr"]
    shutil.rmtree(folder)
    assert files(tmp_path) == others


def test_a_chain_of_file_systems_is_still_one(tmp_path):
    cloud(2).to_zarr(tmp_path / "m")
    archive = shutil.make_archive(tmp_path / "m", "zip", tmp_path, "m")
    for url in (f"zip://m::{archive}", f"zip://m::file://{archive}"):
        assert Location.of(url).filesystem()[0].exists("m/zarr.json")


@pytest.mark.parametrize("kind", [*RIVALS, "file"])
def test_writing_through_a_link_keeps_it(tmp_path, kind):
    write, read = RIVALS.get(kind) or (
        lambda location, value, overwrite: write_file(location, b"%d" % value, overwrite),
        lambda location: int(location.read()),
    )
    link, target = tmp_path / "link", tmp_path / "far/target"
    link.symlink_to("far/target")
    for value in (1, 2):  # first to nothing
        write(Location.of(link), value, value > 1)
        assert link.is_symlink()
        assert read(Location.of(target)) == value
    assert os.listdir(target.parent) == ["target"]


def test_the_parent_of_a_link_is_that_of_its_target(tmp_path):
    (tmp_path / "far/folder").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/folder")
    cloud(1).to_zarr(tmp_path / "m")
    cloud(2).to_zarr(tmp_path / "link/../m", overwrite=True)
    assert [matrix_in(files(tmp_path / name)) for name in ("m", "far/m")] == [1, 2]


@both_kinds
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_rival_at_any_step_wins_whole_or_is_told(tmp_path, kind, overwrite, monkeypatch):
    write, read = RIVALS[kind]
    for step in itertools.count():
        location, steps, rival = Location.of(tmp_path / str(step)), itertools.count(), []
        if overwrite:
            write(location, 9, False)

        def interrupted(method, location=location, steps=steps, rival=rival, step=step):
            def call(*arguments):
                result = method(*arguments)
                if next(steps) == step:
                    rival.append(wins(kind, location, 2, overwrite))
                return result

            return call

        with monkeypatch.context() as patch:  # after each look at the store, on which it then acts
            for name in ("read", "names"):
                patch.setattr(Location, name, interrupted(getattr(Location, name)))
            won = wins(kind, location, 1, overwrite)
        if not rival:
            break
        winners = [1] * won + [2] * rival[0]
        assert read(location) in winners
        assert overwrite or len(winners) == 1  # with it, one may follow the other
        assert not list(tmp_path.glob(f"{step}/*.partial"))
        assert len(files(tmp_path / str(step))) == (3 if kind == "matrix" else 4)
    assert step > 3


@both_kinds
def test_of_many_writers_one_wins_whole(tmp_path, kind):
    location = Location.of(tmp_path / "new/out")
    assert race(kind, location, 4, overwrite=False) == [RIVALS[kind][1](location)]
    winners = race(kind, location, 4, overwrite=True)
    assert RIVALS[kind][1](location) in winners


def test_the_later_of_two_saves_is_told(tmp_path, monkeypatch):
    first, second = (ds.sinkhorn(None, None, M, reg) for reg in (0.5, 1.0))

    def overtaken(*arguments):
        monkeypatch.undo()
        first.save(tmp_path / "r")
        records.write_array(*arguments)

    monkeypatch.setattr(records, "write_array", overtaken)
    with pytest.raises(FileExistsError, match=f"another job wrote to {tmp_path}/r"):
        second.save(tmp_path / "r")
    assert ds.load(tmp_path / "r").summary() == first.summary()


def test_a_record_that_is_replaced_while_it_is_read(tmp_path, monkeypatch):
    (write, read), location = RIVALS["result"], Location.of(tmp_path)
    write(location, 1, False)

    def overtaken(*arguments):
        monkeypatch.undo()
        write(location, 2, True)
        return records._read(*arguments)

    monkeypatch.setattr(records, "_read", overtaken)
    assert read(location) == 2


@pytest.mark.parametrize(
    "old",
    [
        {},
        {"shards": (4, 2), "chunk_key_encoding": {"name": "default", "separator": "."}},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"zarr_format": 2},
    ],
)
@pytest.mark.filterwarnings("ignore:Both zarr.json")
def test_a_kill_at_any_file_leaves_the_old_matrix_or_the_new(tmp_path, old):
    zarr.create_array(path := tmp_path / "m", data=np.ones((4, 2)), chunks=(2, 1), **old)
    found = []
    with before_each_change(lambda: found.append(files(path))):
        cloud(2).to_zarr(path, chunks=2, overwrite=True)
    values = list(map(matrix_in, found))
    assert (set(values), sorted(values)) == ({1, 2}, values)
    assert len(files(path)) == 3

    for k, state in enumerate(found[::3]):  # the next write clears what the kill left
        for name, data in state.items():
            write_file(Location.of(tmp_path / str(k) / name), data)
        cloud(3).to_zarr(tmp_path / str(k), overwrite=True)
        assert (matrix_in(left := files(tmp_path / str(k))), len(left)) == (3, 2)
    assert ds.sinkhorn(None, None, path, 1.0).value_linear == pytest.approx(2)


@both_kinds
def test_the_new_is_on_the_disk_before_the_old_is_deleted(tmp_path, kind, monkeypatch):
    (write, _), location, synced = RIVALS[kind], Location.of(tmp_path), set()
    write(location, 1, False)
    old, head = set(tmp_path.rglob("*")), tmp_path / "zarr.json"
    first, fsync, at_swap, at_delete = head.read_bytes(), os.fsync, set(), []

    def sync(descriptor):
        synced.add((os.fstat(descriptor).st_ino, head.read_bytes() != first))
        fsync(descriptor)

    def watch():
        if head.read_bytes() == first:
            at_swap.update(inode for inode, _ in synced)
        else:
            at_delete.append((tmp_path.stat().st_ino, True) in synced)

    monkeypatch.setattr(os, "fsync", sync)
    with before_each_change(watch):
        write(location, 2, True)
    assert {path.stat().st_ino for path in {*tmp_path.rglob("*")} - old | {head}} <= at_swap
    assert set(at_delete) == {True}


def test_a_failure_at_any_file_leaves_the_old_matrix(tmp_path):
    cloud(1).to_zarr(tmp_path, chunks=2)
    before, (write, _) = files(tmp_path), RIVALS["matrix"]
    for step in range(7):  # a header, two chunks, a claim, two moves and the swap

        def fail(steps=iter(range(99)), step=step):  # noqa: B008
            if next(steps) == step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with before_each_change(fail), pytest.raises(OSError, match=f"No space.*{tmp_path}"):
            write(Location.of(tmp_path), 2, True)
        assert files(tmp_path) == before


def test_a_file_removes_the_drafts_of_killed_writers(tmp_path):
    kept = ["a1.csv.0123abcd.partial", "a[1].csv.mine.partial"]
    for name in (*kept, "a[1].csv.0123abcd.partial"):
        (tmp_path / name).touch()
    write_file(location := Location.of(tmp_path / "a[1].csv"), b"new", overwrite=False)
    with pytest.raises(FileExistsError, match="another job"):
        write_file(location, b"newer", overwrite=False)
    assert files(tmp_path) == {"a[1].csv": b"new", **dict.fromkeys(kept, b"")}


def test_a_file_that_does_not_fit_is_named_and_kept(tmp_path):
    write_file(location := Location.of(tmp_path / "a.csv"), b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(OSError, match=f"too large: '{location}'$"):
            write_file(location, bytes(2**24 + 1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files(tmp_path) == {"a.csv": b"old"}


def test_a_refused_delete_is_a_warning(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    monkeypatch.setattr(shutil, "rmtree", refuse)
    with pytest.warns(UserWarning, match=f"could not remove {tmp_path}/screenkhorn-work.*denied"):
        solution = ds.screenkhorn(None, None, M, 1.0, workdir=tmp_path)
    solution.save(tmp_path / "r")
    with pytest.warns(UserWarning, match=f"could not remove old data in {tmp_path}/r"):
        solution.save(tmp_path / "r", overwrite=True)
