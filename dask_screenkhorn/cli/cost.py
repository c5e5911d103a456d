"""`dask-screenkhorn cost`."""

import click
import numpy as np

from ..costs.gibbs import gibbs_kernel
from ..costs.points.metrics import OF_DIFFERENCES
from ..costs.points.pointcloud import PointCloud
from ..io.location import Location
from ..runtime.arrays import check_target
from . import files
from .cluster import cluster
from .mending import Options


def cost(given: Options) -> None:
    location = Location.of(given["out"])
    cloud = files.point_cloud(given, files.file_reader(given))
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
    shifts = cloud.metric in OF_DIFFERENCES
    centre = np.asarray(cloud.X.mean(axis=0, dtype=np.float64)) if shifts else 0
    X, Y = ((points - centre).astype(dtype) for points in (cloud.X, cloud.Y))
    converted = PointCloud(X, Y, cloud.metric, scale=cloud.scale)
    converted.labels = cloud.labels
    return converted
