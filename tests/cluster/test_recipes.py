"""The recipes in cluster/. Those that need root and system packages run only when asked for."""

import os
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

import dask_screenkhorn as ds

from .. import reference
from ..support import eventually, store

RECIPES = Path(__file__).parents[2] / "cluster"
ENV = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
SOLVE = ["solve", "cost.zarr", "--reg", "0.05", "--method", "sinkhorn", "--out", "result.zarr"]

SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def opt_in(variable, needs):
    return pytest.mark.skipif(not os.environ.get(variable), reason=f"set {variable}=1; {needs}")


class Site:
    """A folder with a cost in it, and hosts and daemons that end with the test."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.env = folder, stack, dict(ENV)
        self.M = reference.problem(300, 200)[2]
        store(folder / "cost.zarr", self.M, (100, 100))

    def run(self, *command, check=True):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=120
        )
        assert not (check and done.returncode), done.stderr
        return done

    def start(self, *command):
        daemon = subprocess.Popen(command, cwd=self.folder, env=self.env)
        self.stack.callback(daemon.wait, 60)
        self.stack.callback(daemon.terminate)

    def hosts(self, count):
        """Command prefixes for network namespaces at 10.0.0.1 and up, on a switch of their own."""
        switch, *names = (f"screenkhorn-{uuid.uuid4().hex[:8]}" for _ in range(count + 1))
        for name in (switch, *names):
            self.run("ip", "netns", "add", name)
            self.stack.callback(self.run, "ip", "netns", "delete", name)
        self.run(*f"ip -n {switch} link add name hub up type bridge".split())
        for k, name in enumerate(names, 1):
            for line in (
                f"{switch} link add name port{k} type veth peer name eth0 netns {name}",
                f"{switch} link set port{k} master hub up",
                f"{name} address add 10.0.0.{k}/24 dev eth0",
                f"{name} link set eth0 up",
                f"{name} link set lo up",
            ):
                self.run("ip", "-n", *line.split())
        return [("nsenter", f"--net=/run/netns/{name}") for name in names]

    def result_error(self):
        solution = ds.load(self.folder / "result.zarr")
        exact = reference.sinkhorn(solution.a, solution.b, self.M, 0.05)
        return reference.l1(reference.plan_of(solution, self.M), exact)


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(tmp_path, stack)


def test_local(site):
    site.run(sys.executable, RECIPES / "local.py", "cost.zarr", "0.05", "result.zarr")
    assert site.result_error() < 1e-3


@opt_in("SCREENKHORN_TEST_NETNS", "needs root, iproute2 and openssl")
def test_hosts_with_tls(site):
    tls, address = RECIPES / "tls", "tls://10.0.0.1:8786"
    scheduler, driver, *workers = site.hosts(4)
    for folder in ("keys", "other-keys"):
        site.run(tls / "certificates.sh", folder)
    site.start(*scheduler, tls / "scheduler.sh", "keys", "10.0.0.1")
    for k, worker in enumerate(workers, 3):
        site.start(*worker, tls / "worker.sh", "keys", address, f"10.0.0.{k}")
    trusted = (*driver, tls / "with-tls.sh", "keys")
    wait = f"from distributed import Client; Client('{address}').wait_for_workers(2)"
    site.run(*trusted, sys.executable, "-c", wait)

    solve = ("dask-screenkhorn", *SOLVE, "--scheduler", address, "--verbose")
    refused = site.run(*driver, tls / "with-tls.sh", "other-keys", *solve, check=False)
    assert refused.returncode
    assert "certificate" in refused.stderr.lower()
    assert "2 workers" in site.run(*trusted, *solve).stderr
    assert site.result_error() < 1e-3
    for host in (scheduler, *workers):  # nothing listens on every interface
        listening = [line.split()[3] for line in site.run(*host, "ss", "-Hltn").stdout.splitlines()]
        assert listening
        assert all(place.startswith(("10.0.0.", "127.0.0.1:")) for place in listening)


@opt_in("SCREENKHORN_TEST_SLURM", "needs root, iproute2, slurm-wlm and munge")
def test_slurm(site):
    (node,), folder = site.hosts(1), site.folder  # Slurm listens on every interface that it sees
    conf = folder / "slurm.conf"
    conf.write_text(SLURM_CONF.format(host=os.uname().nodename.split(".")[0], folder=folder))
    site.env["SLURM_CONF"] = str(conf)
    site.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    site.start(
        *node, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files
    )
    eventually((folder / "munge.socket").exists)
    for daemon, home in (("slurmctld", "state"), ("slurmd", "spool")):
        (folder / home).mkdir()
        site.start(*node, daemon, "-D")
    eventually(lambda: site.run(*node, "sinfo", "-ho", "%t", check=False).stdout == "idle\n")
    site.stack.callback(eventually, lambda: not site.run(*node, "squeue", "-h").stdout, 60)
    site.stack.callback(site.run, *node, "scancel", "--partition=all")

    done = site.run(*node, sys.executable, RECIPES / "slurm.py", "--", *SOLVE, "--verbose")
    assert "2 workers" in done.stderr
    assert site.result_error() < 1e-3
    logs = [path.read_text() for path in folder.glob("slurm-*.out")]
    assert len(logs) == 2
    assert all("tls://127.0.0.1" in text for text in logs)
