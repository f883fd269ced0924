"""Real daemons with no Ray and no controller, and the real rclone."""

import errno
from contextlib import closing
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec, stored_mapping
from ansible_collections.muster.cluster.plugins.plugin_utils._node import jobs
from skylet import service
from skylet.jobs import buckets, errands

from tests.cloud.requirements import require_programs
from tests.cloud.waiting import wait_until
from tests.job_nodes import FolderNode
from tests.skylet_nodes import DaemonNode

pytestmark = pytest.mark.isolated


def test_a_worker_uploads_first_and_that_does_not_call_off_the_autodown(aws, tmp_path: Path) -> None:
    require_programs("rclone")
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="results")
    with (
        closing(DaemonNode(tmp_path / "head")) as head,
        closing(DaemonNode(tmp_path / "w", "test-w-1", head)) as worker,
    ):
        (worker.workdir / "model").write_text("weights")
        spec = parse_spec({"name": "test", "outputs": {"s3://results/run": "model"}})
        head.client.call("spec_write", {"spec": stored_mapping(spec)})
        autostop = {"idle": 1, "down": True, "power_off": None}
        head.configure((worker,), autostop=autostop, lease=600)
        worker.configure(autostop=autostop)
        wait_until(lambda: worker.status()["autostop"]["busy"] == ["a launch"], "the worker to hear the head")
        head.client.call("lease", {"name": "launch", "seconds": 0})

        wait_until(lambda: head.layout.halted.exists() and worker.layout.halted.exists(), "both nodes to halt")
        assert "called off" not in (head.layout.logs / "skylet.log").read_text()
    assert s3.get_object(Bucket="results", Key="run/model")["Body"].read() == b"weights"


def test_a_failed_upload_stops_every_node_instead_and_says_why(tmp_path: Path) -> None:
    require_programs("rclone")
    with (
        closing(DaemonNode(tmp_path / "head")) as head,
        closing(DaemonNode(tmp_path / "w", "test-w-1", head)) as worker,
    ):
        autostop = {"idle": 1, "down": True, "power_off": None}
        # With this setting rclone fails before it needs a bucket.
        head.configure((worker,), node={"env": {"RCLONE_BWLIMIT": "nonsense"}}, autostop=autostop, lease=600)
        worker.configure(autostop=autostop)
        head.client.call("spec_write", {"spec": {"outputs": {"s3://results/run": "model"}}})
        job, _ = head.run("echo weights > model")
        head.client.call("lease", {"name": "launch", "seconds": 0})

        wait_until(lambda: head.status()["halted"] and worker.status()["halted"], "both nodes to halt")
        assert head.status()["halted"] == worker.status()["halted"] == "autostop"
        assert "does not delete it, since outputs are not saved: test-head: cannot" in "".join(head.follow(job.id)[1])


def test_the_table_of_jobs_marks_a_failed_upload(head: FolderNode) -> None:
    head.layout.secrets.write_text('{"RCLONE_BWLIMIT": "nonsense"}')
    job, _ = head.run("echo weights > model", outputs={"s3://results/run": "model"})
    assert "succeeded (the upload of its outputs failed)" in jobs.job_table([job])


@pytest.fixture
def pair(tmp_path: Path):
    """A head with files in its output, and a worker that never answers."""
    peers = [{"name": name, "ip": "127.0.0.2"} for name in ("test-head", "test-w-1")]
    with closing(FolderNode(tmp_path, peers=peers)) as head:
        head.client.call("spec_write", {"spec": {"outputs": {"s3://results/run": "model"}}})
        (head.workdir / "model").write_text("weights")
        yield head


@pytest.fixture
def uploaded(monkeypatch: pytest.MonkeyPatch) -> list[str]:
    targets: list[str] = []
    monkeypatch.setitem(errands.TASKS, "upload", lambda _layout, source, target: targets.append(target))
    return targets


def test_a_head_with_a_full_disk_still_uploads_its_own_outputs(pair, uploaded, monkeypatch) -> None:
    def refuse(*_: object) -> None:
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(errands, "write_json", refuse)
    assert list(buckets.save(pair.layout, [("model", "s3://results/run")], [])) == ["test-w-1"]
    assert uploaded == ["s3://results/run"]


@pytest.mark.parametrize(("heard", "status"), [({}, 3), ({"test-w-1": {}}, 1)])
def test_a_worker_that_is_gone_is_told_from_one_that_fails(pair, uploaded, monkeypatch, heard, status) -> None:
    monkeypatch.setattr(errands, "SILENCE", 0)
    monkeypatch.setattr(service, "report", lambda _layout: {"workers": heard})
    assert buckets.main(pair.layout, []) == status
