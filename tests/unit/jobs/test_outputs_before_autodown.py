"""Real daemons with no Ray and no controller, and the real rclone."""

import errno
from contextlib import closing
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._outputs.fetch import Fetcher
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.autostop import LEASE
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import SPEC_WRITE
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec, stored_mapping
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import jobs
from skylet.base.errors import SkyletError
from skylet.features.outputs import cluster, declared, tasks, worker_tasks
from skylet.features.outputs.declared import Output
from skylet.features.outputs.upload import upload

from tests.cloud.requirements import require_programs
from tests.cloud.waiting import wait_until
from tests.job_nodes import FolderNode, files_in
from tests.skylet_nodes import DaemonNode

pytestmark = pytest.mark.isolated


@pytest.mark.slow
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
        head.client.call(SPEC_WRITE, {"spec": stored_mapping(spec)})
        autostop = {"idle": 1, "down": True, "power_off": None}
        head.configure((worker,), autostop=autostop, lease=600)
        worker.configure(autostop=autostop)
        wait_until(lambda: worker.status()["autostop"]["busy"] == ["a launch"], "the worker to hear the head")
        head.client.call(LEASE, {"name": "launch", "seconds": 0})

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
        head.client.call(SPEC_WRITE, {"spec": {"outputs": {"s3://results/run": "model"}}})
        job, _ = head.run("echo weights > model")
        head.client.call(LEASE, {"name": "launch", "seconds": 0})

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
        head.client.call(SPEC_WRITE, {"spec": {"outputs": {"s3://results/run": "model"}}})
        (head.workdir / "model").write_text("weights")
        yield head


@pytest.fixture
def uploaded(monkeypatch: pytest.MonkeyPatch) -> list[str]:
    targets: list[str] = []
    monkeypatch.setattr(tasks, "upload", lambda _layout, target, **_: targets.append(target))
    return targets


def test_a_head_with_a_full_disk_still_uploads_its_own_outputs(pair, uploaded, monkeypatch) -> None:
    def refuse(*_: object) -> None:
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(worker_tasks, "write_json", refuse)
    save = cluster.ClusterSave(pair.layout)
    save.upload([Output("model", "s3://results/run")])
    assert (list(save.errors), uploaded) == (["test-w-1"], ["s3://results/run"])


def test_a_worker_that_does_not_answer_may_have_outputs(pair, monkeypatch) -> None:
    monkeypatch.setattr(worker_tasks, "SILENCE", 0)
    assert cluster.ClusterSave(pair.layout).unsaved([Output("absent", None)]) == ["test-w-1: it did not answer"]


def test_a_local_output_keeps_the_cluster_until_it_is_fetched(tmp_path: Path) -> None:
    with (
        closing(DaemonNode(tmp_path / "head")) as head,
        closing(DaemonNode(tmp_path / "w", "test-w-1", head)) as worker,
    ):
        spec = parse_spec({"name": "test", "outputs": {str(tmp_path / "results"): "out"}})
        head.client.call(SPEC_WRITE, {"spec": stored_mapping(spec)})
        worker.shell_script("mkdir out; echo weights > out/model")

        def idle_out() -> None:
            autostop = {"idle": 1, "down": True, "power_off": None}
            head.configure((worker,), autostop=autostop, lease=600)
            worker.configure(autostop=autostop)
            wait_until(lambda: worker.status()["autostop"]["busy"] == ["a launch"], "the worker to hear the head")
            head.client.call(LEASE, {"name": "launch", "seconds": 0})
            wait_until(lambda: not head.pids("daemon") and not worker.pids("daemon"), "both nodes to halt")

        idle_out()
        assert head.status()["halted"] == worker.status()["halted"] == "autostop"
        assert head.status()["stop_reason"] == "outputs are not saved: test-w-1: out has the only copy of model"
        assert declared.load(worker.layout) == [Output("out", None)]

        Fetcher([head.client, worker.client], head.context).fetch(spec.outputs)
        idle_out()
        assert head.status()["halted"] == worker.status()["halted"] == "autodown"


def test_a_worker_remembers_outputs_that_its_new_head_does_not_know(head: FolderNode) -> None:
    declared.copy_from_head(head.layout, [["one", None, True]])
    declared.copy_from_head(head.layout, [["two", None, True]])
    assert declared.load(head.layout) == [Output("two", None), Output("one", None, latest=False)]


@pytest.fixture
def bucket(aws):
    require_programs("rclone")
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="results")

    def objects(prefix: str = "") -> dict[str, bytes]:
        keys = [each["Key"] for each in s3.list_objects_v2(Bucket="results", Prefix=prefix).get("Contents", [])]
        return {key.removeprefix(prefix): s3.get_object(Bucket="results", Key=key)["Body"].read() for key in keys}

    objects.s3 = s3
    return objects


@pytest.mark.parametrize("source", ["out", "out/**/*.pt", "out/a.pt"])
def test_a_bucket_gets_what_a_local_folder_gets(head: FolderNode, bucket, tmp_path: Path, source: str) -> None:
    head.shell_script("mkdir out run7; echo w > run7/w.pt; echo a > out/a.pt; echo s > 'out/#s p*.pt'; : > out/empty")
    head.shell_script("cd out; mkfifo pipe; ln -s . loop; ln -s gone latest; ln -s a.pt link.pt; ln -s ../run7 best")
    spec = parse_spec({"name": "test", "outputs": {str(tmp_path / "here"): source, "s3://results/run": source}})
    Fetcher([head.client], head.context).fetch(spec.outputs)
    assert bucket("run/") == files_in(tmp_path / "here") != {}


def test_a_nodes_folder_in_a_bucket_has_its_own_name_whatever_an_inventory_calls_it(head, bucket, tmp_path) -> None:
    with closing(FolderNode(tmp_path / "worker", "test-worker-1", role="worker")) as worker:
        for node, alias in ((head, "gpu0"), (worker, "gpu1")):
            node.shell_script("mkdir out; echo 1 > out/part")
            node.client.name = alias
        spec = parse_spec({"name": "test", "outputs": {"s3://results/run": "out"}})
        Fetcher([head.client, worker.client], head.context).fetch(spec.outputs)
    assert sorted(bucket("run/")) == ["test-head/part", "test-worker-1/part"]


def test_an_object_that_was_edited_stays_and_fetch_brings_back_one_that_is_gone(head: FolderNode, bucket) -> None:
    head.shell_script("mkdir out; echo 1 > out/a; echo 1 > out/b")
    upload(head.layout, "out", "s3://results/run")
    bucket.s3.put_object(Bucket="results", Key="run/a", Body=b"edited")
    bucket.s3.delete_object(Bucket="results", Key="run/b")
    upload(head.layout, "out", "s3://results/run", restore=True)
    assert bucket("run/") == {"a": b"edited", "b": b"1\n"}


def test_a_name_that_rclone_cannot_take_stays_unsaved(head: FolderNode, bucket) -> None:
    head.shell_script("mkdir out; echo 1 > out/a; echo 2 > out/$'a\\ttab'; echo 3 > out/\u240a")
    with pytest.raises(SkyletError, match="rename it"):
        upload(head.layout, "out", "s3://results/run")
    assert tasks.find_unsaved(head.layout, ["out"])["unsaved"] == ["out has the only copy of \u240a"]
    assert sorted(bucket("run/").values()) == [b"1\n", b"2\n"]


def test_a_later_run_does_not_overwrite_the_bucket_of_an_earlier_one(head: FolderNode, bucket) -> None:
    for run in ("one", "two"):
        declared.declare(head.layout, [Output("out", f"s3://results/{run}")])
        head.shell_script(f"mkdir -p out; echo {run} > out/model")
        assert cluster.main(head.layout, []) == 0
    assert bucket() == {"one/model": b"one\n", "two/model": b"two\n"}


def test_an_earlier_output_does_not_overwrite_a_later_one_in_the_same_bucket(head: FolderNode, bucket) -> None:
    for source in ("out", "again"):
        declared.declare(head.layout, [Output(source, "s3://results/run")])
        head.shell_script(f"mkdir {source}; echo '{source}' > {source}/model")
    assert cluster.main(head.layout, []) == 0
    assert bucket("run/") == {"model": b"again\n", "earlier-out/model": b"out\n"}


def test_a_link_that_now_leads_elsewhere_is_uploaded_again(head: FolderNode, bucket) -> None:
    head.shell_script("mkdir out; echo A > out/a; echo B > out/b")
    for name in "ab":
        head.shell_script(f"ln -sf {name} out/best")
        upload(head.layout, "out", "s3://results/run")
    assert bucket("run/")["best"] == b"B\n"
