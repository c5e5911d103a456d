"""Finding a place for what does not fit in the workers' memory."""

import tempfile
from contextlib import closing
from dataclasses import replace

import dask
from dask.utils import format_bytes

from ..costs.cost import Cost
from ..costs.opening import open_cost
from ..io.location import Location
from .lazy import lazy_matrix
from .memory import MemoryBudget
from .runner import LocalRunner


def find_workdir(budget: MemoryBudget, workdir: Location | None) -> Location | None:
    """The folder for a work store, if the budget needs one: the user's, else a temporary one."""
    size, resources = budget.staged + budget.gathered * budget.gathered_in_store, budget.resources
    if size and not workdir:
        if not resources.on_driver_host:
            raise ValueError(
                f"{format_bytes(size)} of tiles do not fit beside the work of "
                f"{len(resources.workers)} workers of {format_bytes(resources.smallest.limit)}. "
                "Pass a workdir that they all can see, add workers, or lower the budgets"
            )
        workdir = Location.of(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    if workdir:
        workdir.check_room(size, "the work store (workdir)")
    return workdir if size else None


def stage(cost: Cost, location: Location) -> Cost:
    """Copy a matrix from the driver's memory to zarr, without sending it to any worker."""
    from .writing import write_matrix

    with closing(LocalRunner()) as runner:
        write_matrix(runner, lazy_matrix(Cost(cost.source)), location, holds="cost")
    stored = open_cost(location.url, storage_options=location.options)
    return replace(stored, adjustments=cost.adjustments)
