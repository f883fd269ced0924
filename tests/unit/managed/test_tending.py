"""skylet's part on the controller: it runs the real service, on a node with no Ray."""

import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.managed import MANAGED_INSTALL
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.client.api import JobControllerClient
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.store import Store
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeError
from skylet.base import processes
from skylet.base.call import Call
from skylet.base.errors import SkyletError
from skylet.base.layout import write_json
from skylet.features import managed
from skylet.host import leases

from tests.job_nodes import FolderNode
from tests.managed_stand_ins import submit


@pytest.fixture
def node(tmp_path: Path) -> Iterator[FolderNode]:
    node = FolderNode(tmp_path)
    write_json(node.layout.environment, {"interpreter": sys.executable})
    JobControllerClient(node.client, node.context).install({})
    yield node
    node.close()


def ask(node: FolderNode, method: str, acts: bool = False, **args: object) -> dict:
    return managed.ask(Call(node.layout, {"format": 1, "method": method, "acts": acts, "args": args}))


def test_a_controller_that_is_not_working_says_so_and_accepts_nothing(node, monkeypatch) -> None:
    assert ask(node, "list_jobs") == {"jobs": [], "trouble": None}
    (service,) = processes.members(node.layout.tree("managed"))
    os.kill(service.pid, signal.SIGSTOP)
    os.utime(managed.folder(node.layout) / "beat", (0, 0))
    monkeypatch.setattr(managed, "START_SECONDS", 0.5)
    store = Store(managed.folder(node.layout))
    job_id = submit(store)

    assert "its service is not running" in ask(node, "list_jobs")["trouble"]
    with pytest.raises(SkyletError, match="not working, so nothing was done"):
        ask(node, "cancel", acts=True, ids=[job_id])
    assert store.unsettled() == {job_id: False}
    # Even then, it stays up for as long as a job is unfinished.
    assert leases.current(node.layout)[managed.LEASE] == {"until": None, "hold": True}
    job = store.load(job_id)
    job.settled = True
    store.save(job)
    managed.tend(node.layout)
    assert managed.LEASE not in leases.current(node.layout)


def test_an_older_release_may_not_replace_a_newer_ones_service(node) -> None:
    with pytest.raises(NodeError, match="run by a newer"):
        node.client.call(MANAGED_INSTALL, {"format": 0, "code": "old", "env": {}})
