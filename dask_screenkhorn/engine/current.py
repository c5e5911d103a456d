"""The runner for whichever Dask scheduler is current."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from dask.base import get_scheduler

from .blas import single_threaded_blas
from .progress import Progress
from .runner import LocalRunner, Runner


@contextmanager
def current_runner(progress: bool | None = None) -> Iterator[Runner]:
    """The active `Client`, else local threads. Leaving the context stops every task."""
    with ExitStack() as stack:
        bar = stack.enter_context(closing(Progress(progress)))
        stack.enter_context(single_threaded_blas)
        get, distributed = get_scheduler(), sys.modules.get("distributed")
        client = getattr(get, "__self__", None)
        if not (distributed and isinstance(client, distributed.Client)):
            yield stack.enter_context(closing(LocalRunner(get, bar)))
            return
        from .cluster import ClusterRunner

        if hasattr(distributed.worker.thread_state, "key"):  # a task, whose thread passes will need
            client = stack.enter_context(distributed.worker_client())
        yield stack.enter_context(closing(ClusterRunner(client, bar)))
