"""Several computations on one cost, whose passes are joined so that each tile is read once."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import TypeVar

from greenlet import getcurrent, greenlet

from ...costs.tiled import TiledCost
from ...kernels.tiles import Tile
from ...runtime.passes import Pass, Results, Side

MEMBERS, MEMBER_WIDTH = 32, 5  # computations that share a pass; numbers that each holds for a point

T = TypeVar("T")


class SharedPasses:
    """Within `together`, each computation uses a `view` of the cost as if it were alone.

    Each runs in a greenlet, which pauses when it asks for a pass until all the others have asked.
    """

    def __init__(self, cost: TiledCost) -> None:
        self._alone, self.dtype, self.shape = cost, cost.dtype, cost.shape
        self.unsplit_axis = cost.unsplit_axis

    def view(self) -> TiledCost:
        """The cost, with its passes sent here."""
        return self._alone.through(self)

    def run(self, work: Pass) -> Results:
        return self._leader.switch(work)  # type: ignore[no-any-return]

    def together(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        """The result of each call."""
        groups = (calls[k : k + MEMBERS] for k in range(0, len(calls), MEMBERS))
        return [result for group in groups for result in self._join(group)]

    def _join(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        """Run the calls side by side, and answer each round of their requests with one pass."""
        self._leader, self.unsplit_axis = getcurrent(), self._alone.unsplit_axis
        members = [greenlet(partial(copy_context().run, call)) for call in calls]
        try:
            answers = {member: member.switch() for member in members}  # a pass, or its result
            while waiting := [member for member in members if not member.dead]:
                found = self._alone.run(_joined([answers[member] for member in waiting]))
                for k, member in enumerate(waiting):
                    answers[member] = member.switch(_own(k, found))
            return list(answers.values())
        finally:
            for member in members:
                member.throw()  # ends one that a failure has left waiting


def _joined(works: list[Pass]) -> Pass:
    """One pass that does the work of all. Each one's names get its number as a prefix."""
    fields, rows, cols = (
        {
            f"{k}/{name}": value
            for k, work in enumerate(works)
            for name, value in getattr(work, part).items()
        }
        for part in ("fields", "rows", "cols")
    )
    visit = partial(_visit_all, [work.visit for work in works])
    width, streams = sum(work.width for work in works), all(work.streams for work in works)
    return Pass(works[0].name, visit, fields, rows, cols, width, None, streams)


def _own(k: int, values: Mapping[str, T]) -> dict[str, T]:
    """Pick the values of computation k from those of a joined pass."""
    prefix = f"{k}/"
    return {
        name.removeprefix(prefix): own for name, own in values.items() if name.startswith(prefix)
    }


def _visit_all(visits: list[Callable[..., Results]], tile: Tile, *sides: Side) -> Results:
    results = Results()
    for k, visit in enumerate(visits):
        found = visit(tile, *(replace(side, vectors=_own(k, side.vectors)) for side in sides))
        results |= {f"{k}/{name}": value for name, value in found.items()}
    return results
