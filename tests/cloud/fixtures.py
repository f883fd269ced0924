"""Fixtures that give tests the test cloud. moto is slow to import, so each imports what it needs when it is used."""

import pytest

from tests.cloud.requirements import require_isolation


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


@pytest.fixture
def fast_aws(aws):
    """The same with no sockets in this process, and a clock that moves only by `sleep` and `advance`."""
    aws.clock.freeze()
    aws.clock.restart()
    with aws.in_process():
        yield aws
