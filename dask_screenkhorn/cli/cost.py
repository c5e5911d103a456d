"""`dask-screenkhorn cost`."""

from typing import Any

import click
import numpy as np

from ..costs.metrics import OF_DIFFERENCES
from ..engine.writing import check_target
from ..transport.gibbs import gibbs_kernel
from ..transport.pointcloud import PointCloud
from . import options


@click.command(short_help="Write the cost between points, or its kernel, to zarr.")
@options.point_options
@options.file_options
@click.option("--out", metavar="STORE", required=True, help="The zarr array to write.")
@options.overwrite_option
@click.option("--kernel", is_flag=True, help="Write exp(-cost/reg) instead.")
@click.option("--reg", type=float, help="For --kernel.")
@click.option("--dtype", type=click.Choice(["float32", "float64"]), help="[default: as the points]")
@click.option(
    "--chunks", type=click.IntRange(1), metavar="N", help="Side of a chunk. [default: 2048]"
)
@options.cluster_options
def cost(**given: Any) -> None:
    """Write the cost between two sets of points, or its kernel, to a zarr store.

    \b
    Examples:
      dask-screenkhorn cost --source x.npy --target y.npy --scale max --out cost.zarr
      dask-screenkhorn cost --source x.csv --target y.csv --kernel --reg 0.5 --out kernel.zarr
    """
    if given["kernel"] != (given["reg"] is not None):
        raise click.UsageError("--kernel and --reg go together")
    options.nonempty(given)
    options.check_file_options(given, "source", "target")
    location, cloud = options.zarr_output(given["out"]), options.point_cloud(given)
    if given["dtype"] not in (None, cloud.dtype.name):
        cloud = _converted(cloud, given["dtype"])
    check_target(location, cloud.shape, cloud.dtype, given["overwrite"])
    writing = {name: given[name] for name in ("chunks", "overwrite", "progress")}
    with options.cluster(given):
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
