"""Saving a solve's state as it goes, and finding it again."""

import time
from dataclasses import dataclass, field
from typing import Any

from ..arrays import Array
from ..errors import OutputExistsError
from ..io.location import Location
from ..io.records import RecordWriter

PATIENCE = 5  # work at least this many times as long as the last write took before the next


@dataclass(frozen=True)
class State:
    """All that a solver needs to go on."""

    fingerprint: str
    arrays: dict[str, Array]
    scalars: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)


class Checkpoint:
    """A record at one location, for the problem whose hash is `problem`.

    Nothing is locked, so what a killed job left resumes at once. Of two live jobs that share a
    checkpoint, the first to write goes on, and the other ends when it next tries to.
    """

    def __init__(self, location: Location, solver: str, problem: str) -> None:
        self.location, self._identity = location, {"solver": solver, "problem": problem}
        self._pending: State | None = None
        self._due = 0.0
        self._writer = RecordWriter(location, "checkpoint", overwrite=True)
        record = self._writer.read()
        self.found = self._state(*record) if record else None

    def _state(self, header: dict[str, Any], arrays: dict[str, Array]) -> State:
        if any(header[key] != value for key, value in self._identity.items()):
            raise self.foreign("its solver, shape, weights, reg, budgets or penalties differ")
        return State(header["fingerprint"], arrays, header["scalars"], header["history"])

    def foreign(self, reason: str) -> ValueError:
        return ValueError(
            f"the checkpoint at {self.location} belongs to another problem: {reason}. Choose "
            "another path, or delete it"
        )

    def offer(self, state: State) -> None:
        """Write the state now if that costs little, and otherwise by the next `flush`."""
        self._pending = state
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if state := self._pending:
            began = time.monotonic()
            header: dict[str, Any] = {"fingerprint": state.fingerprint, **self._identity}
            header |= {"scalars": state.scalars, "history": state.history}
            try:
                self._writer.write(header, state.arrays)
            except OutputExistsError:
                self._pending = None
                raise OutputExistsError(
                    f"another job is writing the checkpoint at {self.location}, so this one has "
                    "stopped; give each job a path of its own"
                ) from None
            now = time.monotonic()
            self._pending, self._due = None, now + PATIENCE * (now - began) * bool(state.history)
