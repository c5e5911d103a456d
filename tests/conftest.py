import os
import warnings

import dask
import pytest
from hypothesis import settings

import dask_screenkhorn as ds

from .support import processes

os.environ["MPLBACKEND"] = "Agg"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _screenkhorn_is_approximate():
    """Any other warning is an error, a `ConvergenceWarning` included."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "this Screenkhorn plan", ds.AccuracyWarning)
        yield


@pytest.fixture
def caplog(caplog):
    """A silenced cluster, the shared one included, raises the level of pytest's handler."""
    caplog.handler.setLevel("NOTSET")
    return caplog


@pytest.fixture(scope="session")
def _shared_client():
    with processes() as client:
        yield client


@pytest.fixture
def client(_shared_client):
    """Two worker processes, as the current scheduler."""
    with dask.config.set(scheduler=_shared_client):
        yield _shared_client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None
