"""skylet's own metrics and its list of targets, with real daemons and no Ray."""

import json
import socket
from contextlib import closing
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._skylet.client import NodeError
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.metrics import METRICS
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.outputs import OUTPUTS_DECLARE
from skylet.features.outputs import files

from tests.cloud.waiting import wait_until
from tests.metrics_pages import get, listens, scrape_all, value
from tests.skylet_nodes import DaemonNode

pytestmark = pytest.mark.isolated


@pytest.fixture
def head(tmp_path):
    with closing(DaemonNode(tmp_path / "head")) as node:
        node.configure()
        yield node


def turn_on(node, folder="~/prometheus", check=False):
    return node.client.call(METRICS, {"enabled": True, "folder": folder, "check": check})


def test_the_queue_and_the_unsaved_outputs_are_counted(head):
    head.client.call(OUTPUTS_DECLARE, {"outputs": [["out", None], ["out/*.pt", None]]})
    assert head.run("mkdir out; printf 12345 > out/model.pt; printf 12 > out/saved; exit 1")[0].status == "failed"
    saved = [file for file in files.list_source(head.layout, "out")["files"] if file["name"] == "saved"]
    files.record_saved(head.layout, [(file["path"], file["stamp"]) for file in saved], "somewhere")
    head.await_line(head.submit("echo started; sleep 600").id, "started")
    token = Path(turn_on(head)["token_file"]).read_text()

    def page():
        return get(f"{head.address}:{head.first_port + 12}", "/metrics", token)[1]

    wait_until(lambda: "muster_unsaved" in page(), "the outputs to be listed")
    expected = {
        'muster_jobs{status="running"}': 1,
        'muster_jobs{status="failed"}': 1,
        'muster_jobs{status="pending"}': 0,
        "muster_unsaved_output_files": 1,
        "muster_unsaved_output_bytes": 5,
        "muster_ray_running": 0,
        "muster_autostop_idle_seconds_left": None,
    }
    assert {series: value(page(), series) for series in expected} == expected


def test_the_targets_follow_the_nodes_and_a_new_worker_serves_by_itself(head, tmp_path):
    reply = turn_on(head)
    token, path = Path(reply["token_file"]).read_text(), Path(reply["targets_file"])

    def answering():
        pages = scrape_all(json.loads(path.read_text()), token)
        return {name: bool(page) for (name, source), page in pages.items() if source == "skylet"}

    assert answering() == {"test-head": True}
    with closing(DaemonNode(tmp_path / "worker", "test-w", head)) as worker:
        head.configure((worker,))
        worker.configure()
        wait_until(lambda: answering() == {"test-head": True, "test-w": True}, "the new worker")
        assert get(f"{head.address}:{head.first_port + 12}", "/targets", token) == (200, path.read_text())
        assert (turn_on(worker)["is_head"], turn_on(worker)["changed"]) == (False, False)
    assert answering() == {"test-head": True, "test-w": False}
    head.configure()
    wait_until(lambda: answering() == {"test-head": True}, "the removed worker to go")


def test_a_dry_run_tells_the_truth_and_settings_that_fail_are_not_kept(head):
    port = head.first_port + 12
    assert turn_on(head, check=True)["changed"] and not listens(head.address, port)
    with socket.create_server(("", port)), pytest.raises(NodeError, match=f"port {port}, .* is held by"):
        turn_on(head)
    with pytest.raises(NodeError, match="cannot write /dev/null/test"):
        turn_on(head, "/dev/null")
    assert not listens(head.address, port) and "metrics" not in str(head.status()["problems"])
    assert turn_on(head)["changed"] and not turn_on(head)["changed"] and not turn_on(head, check=True)["changed"]
    assert [get(f"{head.address}:{port}", path, "wrong")[0] for path in ("/metrics", "/targets", "/")] == [401] * 3
