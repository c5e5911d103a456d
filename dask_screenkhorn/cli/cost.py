"""`dask-screenkhorn cost`."""

from typing import Any

import click
import numpy as np

from ..costs.metrics import OF_DIFFERENCES
from ..engine.writing import check_target
from ..transport.gibbs import gibbs_kernel
from ..transport.pointcloud import PointCloud
from . import files, options
from .cluster import cluster


def cost(given: dict[str, Any]) -> None:
    if given["kernel"] != (given["reg"] is not None):
        raise click.UsageError("--kernel and --reg go together")
    options.nonempty(given)
    files.check_file_options(given, "source", "target")
    location, cloud = files.zarr_output(given["out"]), files.point_cloud(given)
    if given["dtype"] not in (None, cloud.dtype.name):
        cloud = _converted(cloud, given["dtype"])
    check_target(location, cloud.shape, cloud.dtype, given["overwrite"])
    writing = {name: given[name] for name in ("chunks", "overwrite", "progress")}
    with cluster(given):
        if given["kernel"]:
            gibbs_kernel(cloud, given["reg"], given["out"], **writing)
        else:
            cloud.to_zarr(given["out"], **writing)
    what, (n, m) = "kernel" if given["kernel"] else "cost", cloud.shape
    click.echo(f"wrote a {n:,} × {m:,} {cloud.dtype} {what} to {location}")


def _converted(cloud: PointCloud, dtype: str) -> PointCloud:
    if cloud.metric == "haversine":
        raise click.UsageError(f"a haversine cost is always {cloud.dtype}")
    # Rounding points that are far from the origin would blur the distances between them.
    centre = cloud.X.mean(axis=0, dtype=np.float64) if cloud.metric in OF_DIFFERENCES else 0
    X, Y = ((points - centre).astype(dtype) for points in (cloud.X, cloud.Y))
    return PointCloud(X, Y, cloud.metric, scale=cloud.scale)
