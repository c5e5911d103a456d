"""Several computations on one cost, whose passes are joined so that each tile is read once.

Each runs in a thread of its own, which serves only to hold its place while it waits for the others.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ..engine.passes import Pass, Results, Side
from ..kernels.tiles import Tile
from .operator import Passes

LANES, LANE_WIDTH = 32, 5  # computations that share a pass, and numbers that each holds for a point

T = TypeVar("T")


class Lockstep:
    """Within `together`, it makes passes as `Passes` does, but skips nothing."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self.dtype, self.whole = passes, passes.dtype, passes.whole
        self._asked: SimpleQueue[tuple[Pass, Future[Results]] | None] = SimpleQueue()
        self._answers: list[Future[Results]] = []
        self._failed = False
        self._turn = threading.Lock()  # one at a time, so that their scratch does not add up

    def run(self, work: Pass) -> Results:
        self._answers.append(answer := Future[Results]())
        if self._failed:
            raise CancelledError
        self._asked.put((work, answer))
        self._turn.release()
        try:
            return answer.result()
        finally:
            self._turn.acquire()

    def together(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        """The result of each call. After a failure it cannot be used again."""
        groups = (calls[k : k + LANES] for k in range(0, len(calls), LANES))
        return [result for group in groups for result in self._join(group)]

    def _join(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        self.whole, running = self._passes.whole, len(calls)
        with ThreadPoolExecutor(running, "screenkhorn-lane") as pool:
            try:
                futures = [pool.submit(self._call, call) for call in calls]
                while waiting := [ask for _ in range(running) if (ask := self._asked.get())]:
                    self._answer(waiting)
                    running = len(waiting)
            except BaseException:
                self._failed = True
                for answer in self._answers:
                    answer.cancel()
                raise
        self._answers.clear()
        return [future.result() for future in futures]

    def _call(self, call: Callable[[], T]) -> T:
        try:
            with self._turn:
                return call()
        finally:
            self._asked.put(None)

    def _answer(self, waiting: list[tuple[Pass, "Future[Results]"]]) -> None:
        works = [work for work, _ in waiting]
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
        found = self._passes.run(
            Pass(works[0].name, visit, fields, rows, cols, width, None, streams)
        )
        for k, (_, answer) in enumerate(waiting):
            answer.set_result(_own(k, found))


def _own(k: int, values: Any) -> dict[str, Any]:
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
