"""An S3 server, a scheduler and two workers on their hosts, and a way to run a function on any."""

import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import cloudpickle

from . import network
from .network import ADDRESS

BUCKET, SCHEDULER = "s3://test", f"tcp://{ADDRESS['scheduler']}:8786"
S3_PORT = 8333
KERNELS = network.ROOT / ".venv-hosts" / "numba"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy-key-for-tests",  # the server takes these as its one account
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-for-tests",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": f"http://{ADDRESS['store']}:{S3_PORT}",
    "NUMBA_CACHE_DIR": "/tmp/numba",
    "OPENBLAS_NUM_THREADS": "1",
}


class Site:
    """The daemons. It lives outside all hosts, so that it can stop any of them."""

    def __init__(self):
        network.connect()
        os.environ["NUMBA_CACHE_DIR"] = str(KERNELS)
        _compile_kernels()  # once, where each host would otherwise do it for itself
        self._daemons = {}
        for host in network.HOSTS:
            shutil.copytree(KERNELS, f"/run/{host}/numba")
        for host in ("store", "scheduler", "worker1", "worker2"):
            self.start(host)
        self.call("driver", _make_bucket)

    def start(self, host):
        own = ADDRESS[host]
        dask = f"{sys.executable} -m distributed.cli.dask_"
        quiet = f"--host {own} --no-dashboard --dashboard-address 127.0.0.1:0"
        worker = f"{dask}worker {SCHEDULER} {quiet} --no-nanny --nthreads 1 --memory-limit 2GB"
        command = {
            "store": f"weed server -dir /tmp -ip {own} -s3 -s3.port {S3_PORT} -s3.port.iceberg 0 "
            "-master.telemetry=false -master.electionTimeout 1s -master.volumeSizeLimitMB 1000 "
            "-volume.max 64 -volume.minFreeSpace 0",
            "scheduler": f"{dask}scheduler {quiet}",
        }.get(host, worker)
        with open(f"/run/{host}.log", "a") as log:
            self._daemons[host] = network.start(
                host, command.split(), ENVIRONMENT, stdout=log, stderr=log
            )

    def kill(self, host):
        os.killpg(self._daemons[host].pid, signal.SIGKILL)
        self._daemons[host].wait()

    def freeze(self, host, seconds):
        """For a while, a daemon accepts connections and answers nothing."""
        os.killpg(group := self._daemons[host].pid, signal.SIGSTOP)
        threading.Timer(seconds, os.killpg, (group, signal.SIGCONT)).start()

    def restart(self, host, seconds):
        """Kill a daemon, and start it again after a while."""
        self.kill(host)
        self.later(seconds, "start", host)

    def later(self, seconds, name, *arguments):
        threading.Timer(seconds, getattr(self, name), arguments).start()

    def received(self):
        return network.received()

    def call(self, host, function, *arguments):
        """`function(site, *arguments)` in a new process on a host. That site is a stand-in."""
        near, far = Pipe()
        command = [sys.executable, "-c", f"from {__name__} import serve; serve({far.fileno()})"]
        with near, far, network.start(host, command, ENVIRONMENT, pass_fds=[far.fileno()]):
            far.close()
            near.send_bytes(cloudpickle.dumps((function, arguments)))
            with suppress(EOFError):
                while (request := near.recv())[0]:
                    near.send(getattr(self, request[0])(*request[1]))
                return request[1]
        raise RuntimeError(f"{function.__name__} failed on {host}")


class _RemoteSite:
    """Passes calls from a host to the `Site`, by a pipe that is no part of the network."""

    def __init__(self, pipe):
        self._pipe = pipe

    def __getattr__(self, name):
        def call(*arguments):
            self._pipe.send((name, arguments))
            return self._pipe.recv()

        return call


def serve(descriptor):
    function, arguments = (pipe := Connection(descriptor)).recv()
    pipe.send((None, function(_RemoteSite(pipe), *arguments)))


@contextmanager
def running():
    """A site. Its logs end with the namespace, so their last lines are shown on a failure."""
    try:
        yield Site()
    except Exception:
        for log in sorted(Path("/run").glob("*.log")):
            print(f"--- {log.stem}", *log.read_text().splitlines()[-8:], sep="\n", file=sys.stderr)
        raise


@contextmanager
def cluster(room=True, **options):
    """On the driver: a client, once both workers are there.

    Without `room`, the memory plan keeps no tiles on them, as it would for a far larger cost.
    """
    from distributed import Client

    from dask_screenkhorn.runtime import memory

    memory.RESIDENT *= room
    with Client(SCHEDULER, timeout=120, **options) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def _make_bucket(_):
    import s3fs

    for _ in range(600):
        with suppress(OSError), socket.create_connection((ADDRESS["store"], S3_PORT), 1):
            return s3fs.S3FileSystem().mkdir(BUCKET)
        time.sleep(0.1)
    raise TimeoutError("the S3 server did not start")


def _compile_kernels():
    import numpy as np

    import dask_screenkhorn as ds

    points = np.random.default_rng(0).random((2, 2100, 3), np.float32)
    with tempfile.TemporaryDirectory(dir="/run") as folder:
        ds.PointCloud(*points, scale=3).to_zarr(folder, chunks=700)
        ds.sinkhorn(None, None, folder, 0.01)
        ds.screenkhorn(None, None, folder, 0.01)
        ds.emd(None, None, folder)
