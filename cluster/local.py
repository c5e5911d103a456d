"""Solve on worker processes of this machine, which listen on loopback alone.

    python cluster/local.py cost.zarr 0.01 result.zarr

The command line does the same with `--reg 0.01 --workers 2 --memory-limit 2GB`.
"""

import sys

from distributed import Client, LocalCluster

import dask_screenkhorn as ds

LOOPBACK = "127.0.0.1:0"  # Dask's dashboards would otherwise serve every interface


def main(cost: str, reg: str, out: str) -> None:
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address=LOOPBACK,
        worker_dashboard_address=LOOPBACK,
    )
    with cluster, Client(cluster):
        solution = ds.sinkhorn(None, None, cost, float(reg), checkpoint=f"{out}.checkpoint")
    print(solution)
    solution.save(out)


if __name__ == "__main__":  # worker processes import this file
    main(*sys.argv[1:])
