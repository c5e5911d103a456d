"""Every form that `M` may take, as a `Cost`."""

from typing import Any

from ..costs.cost import Cost
from ..costs.gibbs import Kernel
from ..costs.opening import open_cost
from ..io.arrays import is_a
from ..io.location import Options, is_url
from .pointcloud import PointCloud


def open_input(M: Any, storage_options: Options = None) -> Cost | PointCloud | Kernel:
    """`M` as something with a shape, without making a pass."""
    if isinstance(M, Cost | PointCloud | Kernel):
        return M
    if is_a(M, "anndata", "AnnData"):
        raise ValueError("M is an AnnData, which holds points; pass PointCloud(source, target)")
    return open_cost(M, storage_options=storage_options if is_url(M) else None)


def as_cost(M: Any, reg: float, progress: bool | None = None) -> tuple[Cost, float]:
    """`M` as a cost, and the passes that it took to make it one."""
    M = open_input(M)
    if isinstance(M, PointCloud):
        passes = M._measure(progress)
        return M._cost(), passes
    return M._cost(reg) if isinstance(M, Kernel) else M, 0.0
