"""How to run a solve, as against what to solve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..io.arguments import count, positive
from ..io.location import Location, Options, PathLike, is_url
from ..transport.forms import open_input

Callback: TypeAlias = Callable[[dict[str, Any]], object]


@dataclass(frozen=True)
class Settings:
    tol: float
    max_iter: int
    workdir: PathLike | None = None
    checkpoint: PathLike | None = None
    progress: bool | None = None
    callback: Callback | None = None
    storage_options: Options = None

    def open(self, M: Any) -> Any:
        """Check the settings, and open the cost without making a pass."""
        positive(self.tol, "tol")
        count(self.max_iter, "max_iter")
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function of one record, not {self.callback!r}")
        if self.storage_options and not any(map(is_url, (M, self.workdir, self.checkpoint))):
            raise ValueError(
                "storage_options were given, but M, workdir and checkpoint are no URLs"
            )
        return open_input(M, self.storage_options)

    def locate(self, path: PathLike | None) -> Location | None:
        return None if path is None else Location.of(path, self.storage_options)
