"""However a solve ends, the same call goes on from where it was, and no other call does."""

import errno
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from zarr.storage import LocalStore

import dask_screenkhorn as ds
from dask_screenkhorn.cli.main import run
from dask_screenkhorn.io import atomic
from dask_screenkhorn.io.location import Location
from dask_screenkhorn.io.records import read_header

from .. import reference
from ..support import SOLVERS, counted, eventually, store, tiles

A, B, M = reference.problem(300, 240)
REG, TOL = 0.01, 1e-8
both_solvers = pytest.mark.parametrize("solver", SOLVERS)


def solve(solver, cost=M, a=A, reg=REG, **options):
    return SOLVERS[solver](a, B, cost, reg, **{"tol": TOL, **options})


def interrupt(solver, path, error=KeyboardInterrupt, cost=M, after=2):
    def callback(record):
        if record["iteration"] == after:
            raise error

    with pytest.raises(error):
        solve(solver, cost, checkpoint=path, callback=callback)


def check_resumes(solver, path, after=2):
    steps = []
    solution = solve(solver, checkpoint=path, callback=steps.append)
    assert steps[0]["iteration"] == after + 1
    assert [step["iteration"] for step in solution.history] == [*range(1, solution.n_iter + 1)]
    assert reference.l1(*(reference.plan_of(s, M) for s in (solution, solve(solver)))) < 100 * TOL


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@both_solvers
@pytest.mark.parametrize("error", [LookupError, KeyboardInterrupt])
def test_resumes_after_an_exception(solver, error, tmp_path):
    interrupt(solver, tmp_path, error)
    check_resumes(solver, tmp_path)


@both_solvers
def test_resumes_after_max_iter_on_another_scheduler(solver, tmp_path, request):
    with tiles(2000), pytest.warns(ds.ConvergenceWarning, match="max_iter"):
        solve(solver, checkpoint=tmp_path, max_iter=2)
    request.getfixturevalue("client")
    check_resumes(solver, tmp_path)


@both_solvers
def test_a_finished_checkpoint_needs_one_more_iteration(solver, tmp_path):
    first = solve(solver, checkpoint=tmp_path)
    assert solve(solver, checkpoint=tmp_path).n_iter == first.n_iter + 1


@both_solvers
@pytest.mark.parametrize("change", ["entry", "weights", "reg", "solver"])
def test_a_foreign_checkpoint_is_refused_and_kept(solver, change, tmp_path):
    interrupt(solver, tmp_path)
    before, cost = contents(tmp_path), M.copy()
    cost[A.argmin(), B.argmin()] += 1e-9  # outside I × J
    other = {
        "entry": {"cost": cost},
        "weights": {"a": A[::-1]},
        "reg": {"reg": 2 * REG},
        "solver": {"solver": next(name for name in SOLVERS if name != solver)},
    }[change]
    with pytest.raises(ValueError, match="belongs to another problem"):
        solve(**{"solver": solver, **other}, checkpoint=tmp_path)
    assert contents(tmp_path) == before


def test_other_budgets_are_another_problem(tmp_path):
    interrupt("screenkhorn", tmp_path)
    with pytest.raises(ValueError, match="belongs to another problem"):
        solve("screenkhorn", ns_budget=0.3, checkpoint=tmp_path)


def test_a_folder_that_is_no_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="is not a checkpoint"):
        solve("sinkhorn", checkpoint=tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_a_damaged_checkpoint_is_refused(tmp_path):
    interrupt("sinkhorn", tmp_path)
    (chunk,) = tmp_path.glob("data-*/f/c/0")
    chunk.write_bytes(bytes(8) + chunk.read_bytes()[8:])
    with pytest.raises(ValueError, match="checksum"):
        solve("sinkhorn", checkpoint=tmp_path)


def test_screenkhorn_does_not_screen_twice(tmp_path, monkeypatch):
    cost, reads = counted(store(tmp_path / "M.zarr", M, (100, 80), compressors=None))
    with monkeypatch.context() as patch:
        patch.setattr("dask_screenkhorn.solvers.screenkhorn.solver.ScreenedDual", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            solve("screenkhorn", cost, checkpoint=tmp_path / "state")
    assert len(reads) == 9
    solution = solve("screenkhorn", cost, checkpoint=tmp_path / "state")
    assert (len(reads), solution.passes) == (3 * 9, 2)
    np.testing.assert_allclose(solution.marginal_a, solve("screenkhorn").marginal_a, atol=100 * TOL)


@pytest.fixture(params=["tmpfs", "injected"])
def disk(request, tmp_path, monkeypatch):
    """A folder, a function that fills its disk, and one that makes room again."""
    if request.param == "injected":
        original = LocalStore.set

        async def refuse_chunks(self, key, value):
            if key.startswith("c/"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            await original(self, key, value)

        yield (
            tmp_path,
            lambda: monkeypatch.setattr(LocalStore, "set", refuse_chunks),
            monkeypatch.undo,
        )
        return

    def fill():
        with suppress(OSError):
            (tmp_path / "ballast").write_bytes(bytes(2**21))
        os.truncate(tmp_path / "ballast", (tmp_path / "ballast").stat().st_size - 3 * 4096)

    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("may not mount a tmpfs")
    yield tmp_path, fill, (tmp_path / "ballast").unlink
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@both_solvers
def test_a_full_disk_leaves_the_earlier_checkpoint(solver, disk):
    folder, fill, make_room = disk
    interrupt(solver, path := folder / "state")
    before = contents(path)
    fill()
    with pytest.raises(OSError, match=f"No space left.*{path}") as caught:
        solve(solver, checkpoint=path)
    assert caught.value.errno == errno.ENOSPC
    assert contents(path) == before
    make_room()
    check_resumes(solver, path)


def test_a_full_disk_leaves_the_earlier_result(disk):
    folder, fill, _ = disk
    solve("sinkhorn").save(folder / "result")
    fill()
    for name in ("result", "new"):
        with pytest.raises(OSError, match="No space left"):
            solve("screenkhorn").save(folder / name, overwrite=True)
    assert ds.load(folder / "result", M).solver == "sinkhorn"
    assert not (folder / "new").exists()


def test_a_write_cut_short_at_any_file_leaves_the_earlier_result(tmp_path, monkeypatch):
    old, new, original = solve("sinkhorn"), solve("screenkhorn"), LocalStore.set
    old.save(tmp_path)
    found = []

    async def watch(self, key, value):  # the files as a kill would leave them
        found.append(contents(tmp_path))
        await original(self, key, value)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "set", watch)
        new.save(tmp_path, overwrite=True)
    assert len(found) > 5
    for k, files in enumerate(found):
        for path, data in files.items():
            copy = tmp_path / str(k) / path.relative_to(tmp_path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
        np.testing.assert_array_equal(ds.load(tmp_path / str(k)).marginal_a, old.marginal_a)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_the_command_line_is_killed_and_resumed(tmp_path, capsys, number, code):
    state = tmp_path / "state"
    arguments = ["solve", store(tmp_path / "M.zarr", M, (100, 80)), "--checkpoint", str(state)]
    arguments += ["--out", str(tmp_path / "result"), "--reg", "1e-4", "--json", "--method"]

    def saved():
        return read_header(Location.of(state), "checkpoint")["history"]

    endless = ["classic", "--tol", "1e-12", "--max-iter", "1000000"]
    process = subprocess.Popen([sys.executable, "-m", "dask_screenkhorn", *arguments, *endless])
    try:
        eventually(lambda: (state / "zarr.json").exists() and len(saved()) > 2, 120)
        process.send_signal(number)
        assert process.wait(60) == code
    finally:
        process.kill()
    history = saved()
    assert not (tmp_path / "result").exists()

    assert run([*arguments, "sinkhorn"]) == 0
    assert json.loads(capsys.readouterr().out)["converged"]
    solution = ds.load(tmp_path / "result")
    assert solution.history[: len(history)] == history
    assert reference.marginal_error(reference.plan_of(solution, M), solution.a, solution.b) < 1.1e-4
    assert len(list(state.glob("data-*"))) == 1


@both_solvers
def test_a_job_whose_checkpoint_another_takes_over_is_told(solver, tmp_path):
    finished = []

    def second_job(_):
        if not finished:
            finished.append(solve(solver, checkpoint=tmp_path))

    with pytest.raises(FileExistsError, match=f"another job is writing .* at {tmp_path}"):
        solve(solver, checkpoint=tmp_path, callback=second_job)
    assert read_header(Location.of(tmp_path), "checkpoint")["history"] == finished[0].history
    assert solve(solver, checkpoint=tmp_path).n_iter == finished[0].n_iter + 1


def test_ctrl_c_just_after_a_write_is_not_taken_for_another_job(tmp_path, monkeypatch):
    def interrupted(*arguments):
        monkeypatch.undo()
        atomic.swap(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(atomic, "swap", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solve("sinkhorn", checkpoint=tmp_path)
    assert solve("sinkhorn", checkpoint=tmp_path).converged
