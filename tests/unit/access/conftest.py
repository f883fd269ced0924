import pytest

from tests.unit.access.ansible_cli import Ansible


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def context(tmp_path, warnings, monkeypatch):
    # pytest reads a conftest before pytest-ansible has installed the collection loader.
    from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
    from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

    for name in ("SSH_AUTH_SOCK", "AWX_PRIVATE_DATA_DIR", "LAUNCHED_BY_RUNNER", "MUSTER_STATE_DIR"):
        monkeypatch.delenv(name, raising=False)
    return Context(run=run_process, warn=warnings.append, state_dir=tmp_path / "state")


@pytest.fixture
def ansible(request):
    controller = Ansible()
    if "aws" in request.fixturenames:
        controller.environ |= request.getfixturevalue("aws").environ()
    yield controller
    controller.close()
