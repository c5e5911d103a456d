import dask
import pytest
from distributed import Client, Status
from distributed.utils import get_mp_context

from ..support import eventually, processes


@pytest.fixture(scope="module")
def _mortal_client():
    # Forking from a process that has made the imports brings a killed worker back sooner.
    settings = {
        "distributed.worker.multiprocessing-method": "forkserver",
        "distributed.comm.timeouts.connect": "8s",  # how long a peer goes on calling a dead worker
        # This long after a death, the cluster closes the nanny if its worker is down, even anew.
        "distributed.deploy.lost-worker-timeout": "1h",
    }
    with dask.config.set(settings):
        get_mp_context().set_forkserver_preload(["distributed", "dask_screenkhorn"])
        with processes() as client:
            yield client


@pytest.fixture
def mortal(_mortal_client):
    """Two worker processes that a test may kill, as the current scheduler. Nannies replace them."""
    nannies = _mortal_client.cluster.workers
    # A nanny pickles Dask's configuration for each new worker, so that cannot hold the client,
    # and must not change until the killed workers are back.
    with Client(_mortal_client.cluster) as client:
        yield client
        eventually(lambda: len(client.nthreads()) == 2 and all(map(_is_up, nannies.values())))


def _is_up(nanny):
    return nanny.process is not None and nanny.process.status == Status.running
