"""Two real daemons with no Ray and no controller, and the real rclone."""

from contextlib import closing
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec, stored_mapping

from tests.cloud.requirements import require_programs
from tests.cloud.waiting import wait_until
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
