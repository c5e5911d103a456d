"""Saving a solve's state as it goes, and finding it again. `docs/formats.md` has the format."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import OutputExistsError
from ..io.location import Location
from ..io.records import RecordWriter
from ..problem import Problem
from ..runtime.source import content_hash
from .loop import Saved

# A solve works this many times as long as its last write took, so writes cost it little.
WORK_PER_WRITE = 5

# A cost may list its points in any order, but they are stored by rising position. These arrays have
# a value for each point of a side, and these name points of a side.
VECTORS, INDICES = {"f": 0, "alpha": 0, "g": 1, "beta": 1}, {"rows": 0, "cols": 1}


class Checkpoint:
    """The saved state of one problem's solve, at one location.

    Nothing is locked, so what a killed job left resumes at once. Of two live jobs that share a
    checkpoint, the first to write goes on, and the other ends when it next tries to.
    """

    def __init__(
        self,
        location: Location,
        solver: str,
        problem: Problem,
        budgets: tuple[int, int] | None,
        identity: tuple[object, ...],
    ) -> None:
        capped = () if problem.capped is None else (problem.capped,)
        parts = problem.a, problem.b, problem.reg, problem.rho, budgets, *capped, *identity
        parts += tuple(part for item in problem.partial.items() for part in item)
        self.location = location
        self._identity: dict[str, Any] = {"solver": solver, "problem": content_hash(*parts)}
        self._axis = 0 if solver == "barycenter" else -1  # of the points, in a stack of vectors
        self._writer = RecordWriter(location, "checkpoint", overwrite=True)
        header, arrays = self._writer.read() or (self._identity, {})
        if any(header[key] != value for key, value in self._identity.items()):
            raise self.foreign(
                "its solver, shape, weights, reg, budgets, limits or penalties differ"
            )
        self.fingerprint: str | None = header.get("fingerprint")
        self.history: list[dict[str, Any]] = header.get("history", [])
        self._found: dict[str, Any] = {**arrays, **header.get("scalars", {})}
        self._state = {"reg": problem.reg} | self._found
        self._unwritten, self._due = False, 0.0

    def foreign(self, reason: str) -> ValueError:
        """Make the error for a checkpoint that belongs to another problem."""
        return ValueError(
            f"the checkpoint at {self.location} belongs to another problem: {reason}. Choose "
            "another path, or delete it"
        )

    def find(self, problem: Problem, names: Sequence[str]) -> list[Any] | None:
        """The values that were there when this job began, if all of these were."""
        if not self._found.keys() >= set(names):
            return None
        return [self._sorted(problem, name, self._found[name], undo=True) for name in names]

    def include(self, **arrays: Array) -> None:
        """Add arrays to every state that is written from now on."""
        self._state |= arrays

    def restart(self, scalars: dict[str, float]) -> None:
        """Drop what a solver saved, and add these to every state that is written from now on."""
        kept = {name: self._state[name] for name in ("reg", "checksum") if name in self._state}
        self._found, self._state = {}, kept | scalars

    def offer(
        self, problem: Problem, fingerprint: str, state: Saved, history: list[dict[str, Any]]
    ) -> None:
        """Write the state now if that costs little, and otherwise by the next `flush`.

        What an earlier phase of the solve saved under other names stays.
        """
        own = {name: self._sorted(problem, name, value) for name, value in state.items()}
        self._state, self.fingerprint, self.history = self._state | own, fingerprint, list(history)
        self._unwritten = True
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        """Write the last state that was offered, unless it has been written."""
        if not self._unwritten:
            return
        began = time.monotonic()
        arrays = {k: v for k, v in self._state.items() if isinstance(v, np.ndarray)}
        scalars = {k: v for k, v in self._state.items() if k not in arrays}
        header = {"fingerprint": self.fingerprint, "scalars": scalars, "history": self.history}
        try:
            self._writer.write(header | self._identity, arrays)
        except OutputExistsError:
            self._unwritten = False
            raise OutputExistsError(
                f"another job is writing the checkpoint at {self.location}, so this one has "
                "stopped; give each job a path of its own"
            ) from None
        now = time.monotonic()
        self._unwritten, self._due = (
            False,
            now + WORK_PER_WRITE * (now - began) * bool(self.history),
        )

    def _sorted(self, problem: Problem, name: str, value: Any, undo: bool = False) -> Any:
        """A value as it is stored, or with `undo` as the solver has it."""
        if (side := (VECTORS | INDICES).get(name)) is None:
            return value
        order = np.argsort(problem.support[side], kind="stable")
        if undo != (name in INDICES):
            order = np.argsort(order, kind="stable")
        return order[value].astype(np.int32) if name in INDICES else value.take(order, self._axis)
