"""Run a dask-screenkhorn command on Slurm workers, over TLS with throwaway certificates.

    python cluster/slurm.py --interface ib0 --jobs 8 --cores 8 --memory 32GB -- \\
        solve /scratch/cost.zarr --reg 0.01 --checkpoint state.zarr --out result.zarr

Run it in a folder that the nodes share, from a login node or as a batch job of its own. It needs
dask-jobqueue and cryptography.
"""

import argparse
import signal
import sys

from dask_jobqueue import SLURMCluster
from distributed import Client

from dask_screenkhorn.cli.main import run

LOOPBACK = "127.0.0.1:0"  # for the dashboards, which have no authentication


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--interface", default="lo", help="the network that the nodes share")
    parser.add_argument("--queue", help="a Slurm partition")
    parser.add_argument("--jobs", type=int, default=2, help="Slurm jobs, of one worker each")
    parser.add_argument("--cores", type=int, default=1, help="for each job")
    parser.add_argument("--memory", default="2GB", help="for each job")
    parser.add_argument("--walltime", default="01:00:00", help="for each job")
    parser.add_argument("command", nargs="+", help="arguments of dask-screenkhorn")
    given = parser.parse_args()

    # Slurm ends a job with SIGTERM; stop as for Ctrl-C, which writes the checkpoint.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cluster = SLURMCluster(
        queue=given.queue,
        cores=given.cores,
        processes=1,
        memory=given.memory,
        walltime=given.walltime,
        interface=given.interface,
        security=True,
        shared_temp_directory=".",
        scheduler_options={"dashboard_address": LOOPBACK},
        worker_extra_args=["--dashboard-address", LOOPBACK],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=given.jobs)
        print(f"waiting for {given.jobs} Slurm jobs to start", file=sys.stderr)
        client.wait_for_workers(given.jobs)  # or the first might be too few for the problem
        return run(given.command)


if __name__ == "__main__":
    sys.exit(main())
