"""The runner for whichever Dask scheduler is current."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from dask.base import get_scheduler

from ..arrays import Array
from ..costs.cost import Cost
from .blas import single_threaded_blas
from .engine import Engine
from .memory import Needs, plan_memory
from .progress import Progress
from .runner import LocalRunner, Runner


@contextmanager
def current_runner(progress: bool | None = None) -> Iterator[Runner]:
    """The active `Client`, else local threads. Leaving the context stops and frees everything."""
    from distributed import Client, worker_client
    from distributed.worker import thread_state

    from .cluster import ClusterRunner

    with ExitStack() as stack:
        bar = stack.enter_context(closing(Progress(progress)))
        stack.enter_context(single_threaded_blas)
        get = get_scheduler()
        client = getattr(get, "__self__", None)
        if not isinstance(client, Client):
            yield stack.enter_context(closing(LocalRunner(get, bar)))
            return
        if hasattr(thread_state, "key"):  # inside a task, whose thread the passes will need
            client = stack.enter_context(worker_client())
        yield stack.enter_context(closing(ClusterRunner(client, bar)))


@contextmanager
def open_engine(
    cost: Cost,
    chosen: tuple[Array, Array] | None = None,
    *,
    width: int = 1,
    expected: str | None = None,
    progress: bool | None = None,
) -> Iterator[Engine]:
    """An engine on the current scheduler, for work that needs nothing but passes."""
    chosen = chosen or (np.arange(cost.shape[0]), np.arange(cost.shape[1]))
    with current_runner(progress) as runner:
        plan = plan_memory(cost, chosen, runner.resources(), Needs(width=width))
        yield Engine(runner, cost, plan.layout, expected)
