import pytest


@pytest.fixture
def bench() -> object:
    # Not at the top: this file can be loaded before Ansible's collection loader is installed.
    from tests.cloud.scp.bench import Bench

    return Bench()
