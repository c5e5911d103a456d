"""Dask cannot stop a task that has started, so long tasks look between tiles whether to go on."""

import sys
import threading
from concurrent.futures import CancelledError

_thread = threading.local()


def obey(stop: threading.Event) -> None:
    """Make this thread's tasks end once `stop` is set."""
    _thread.stop = stop


def check_cancelled() -> None:
    if (stop := getattr(_thread, "stop", None)) and stop.is_set():
        raise CancelledError
    if "distributed.worker" in sys.modules:
        from distributed import Reschedule, get_worker
        from distributed.worker import thread_state

        task = hasattr(thread_state, "key") and get_worker().state.tasks.get(thread_state.key)
        if task and task.state == "cancelled":
            raise Reschedule  # no error, since the scheduler may yet want the task again
