"""One progress bar for a whole job."""

import sys
from typing import Any


def _watched() -> bool:
    """Whether this is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Shows the tasks of the current pass on standard error. Left to itself, only on long work."""

    def __init__(self, wanted: bool | None) -> None:
        if wanted not in (None, True, False):
            raise ValueError(f"progress must be True, False or None, not {wanted!r}")
        self._bar: Any = None
        if _watched() if wanted is None else wanted:
            from tqdm import tqdm

            layout = "{desc}: {n_fmt}/{total_fmt} tasks |{bar}| {elapsed}{postfix}"
            delay = 0 if wanted else 1
            self._bar = tqdm(
                desc="starting", total=1, bar_format=layout, delay=delay, leave=False, miniters=0
            )

    @property
    def shown(self) -> bool:
        return self._bar is not None

    def begin(self, name: str, tasks: int) -> None:
        if self.shown:
            self._bar.set_description_str(name, refresh=False)
            self._bar.total = tasks
            self.advance(0)

    def advance(self, finished: int) -> None:
        if self.shown:
            self._bar.update(finished - self._bar.n)

    def note(self, text: str) -> None:
        if self.shown:
            self._bar.set_postfix_str(text, refresh=False)

    def close(self) -> None:
        if self.shown:
            self._bar.close()
