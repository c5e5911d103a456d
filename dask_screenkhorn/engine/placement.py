"""Finding a place for what does not fit in the workers' memory."""

import tempfile
from contextlib import closing

import dask
from dask.utils import format_bytes

from ..costs.cost import Cost
from ..io.location import Location
from .lazy import lazy_matrix
from .memory import MemoryPlan
from .progress import Progress
from .runner import LocalRunner
from .writing import write_matrix


def find_workdir(plan: MemoryPlan, workdir: Location | None) -> Location | None:
    """The folder for a work store, if the plan needs one: the user's, else a temporary one."""
    size, resources = plan.staged_bytes + plan.kept_bytes * plan.kept_in_store, plan.resources
    if size and not workdir:
        if not resources.on_driver_host:
            raise ValueError(
                f"{format_bytes(size)} of tiles do not fit beside the work of {resources.workers} "
                f"workers of {format_bytes(resources.worker_bytes)}. Pass a workdir that they all "
                "can see, add workers, or lower the budgets"
            )
        workdir = Location.of(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    if workdir:
        workdir.check_room(size, "the work store (workdir)")
    return workdir if size else None


def stage(cost: Cost, location: Location) -> None:
    """Write a matrix in the driver's memory to zarr, without sending it to any worker."""
    with closing(LocalRunner(None, Progress(False))) as runner:
        write_matrix(runner, lazy_matrix(Cost(cost.source)), location, holds="cost")
