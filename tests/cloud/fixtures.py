"""Fixtures that give tests the test cloud. moto is slow to import, so it is imported when a fixture needs it."""

from contextlib import ExitStack, closing

import pytest

from tests.cloud import wheels
from tests.cloud.controller import Controller
from tests.cloud.requirements import cannot_run, require_hosts, require_isolation


@pytest.fixture(scope="session")
def _aws_server():
    require_isolation()
    from tests.cloud.aws.api import Aws

    server = Aws()
    yield server
    server.close()


@pytest.fixture
def aws(_aws_server):
    """An empty account with no hosts, over HTTP and in real time. boto3 here and in subprocesses finds it."""
    _aws_server.clock.thaw()
    _aws_server.reset()
    with _aws_server.acting_as():
        yield _aws_server
    with _aws_server.lock:
        _aws_server.moto.reset()


@pytest.fixture
def fast_aws(aws):
    """The same with no sockets in this process, and a clock that moves only by `sleep` and `advance`."""
    aws.clock.freeze()
    aws.clock.restart()
    with aws.in_process():
        yield aws


@pytest.fixture(scope="session")
def _wheel_store():
    if not wheels.is_filled():
        cannot_run(f"needs the wheel store: {wheels.HOW_TO_FILL}")


@pytest.fixture(scope="module")
def cloud(_wheel_store):
    """The cloud with real hosts. The tests of one module share it, so that they can share a cluster."""
    require_hosts()
    from tests.cloud.cloud import Cloud

    with Cloud() as opened:
        yield opened


@pytest.fixture
def empty_account(cloud):
    """Removes what earlier tests left in the account of `cloud`: resources, faults and the log of calls."""
    cloud.reset()


@pytest.fixture(scope="module")
def controller(cloud):
    return cloud.controller()


@pytest.fixture(scope="session")
def package_index(_wheel_store):
    """The wheel store on this machine's loopback. Its `environ()` is for nodes of the local provider."""
    require_isolation()
    index = wheels.PackageIndex()
    with closing(index.server):
        yield index


@pytest.fixture(scope="module")
def new_controller(package_index):
    """Makes control machines that need no root and know no cloud, but for the variables that they are given."""
    with ExitStack() as cleanup:
        yield lambda **environ: cleanup.enter_context(closing(Controller(package_index.environ() | environ)))


@pytest.fixture(scope="module")
def local_controller(new_controller):
    return new_controller()
