"""Jobs that reserve nothing, on a head with no Ray and no daemon."""

import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Completed
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.jobs import JOB_SUBMIT
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import jobs
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeError
from skylet.base import processes
from skylet.features.jobs import hooks
from skylet.features.queue.activity import busy, last_activity
from skylet.features.queue.records import database_path

from tests.cloud.waiting import wait_until
from tests.job_nodes import STUBBORN, FolderNode

WAIT_FOR_GO = "echo waiting; until test -e go; do sleep 0.05; done"


def test_a_job_sees_its_variables_and_starts_in_the_workdir(head: FolderNode) -> None:
    job, lines = head.run("pwd; env | grep '^MUSTER_\\|^EPOCHS\\|^SKYPILOT'", env={"EPOCHS": 3})
    assert (job.id, job.status, job.exit_code, job.nodes) == (1, "succeeded", 0, ["test-head"])
    assert lines[0] == str(head.workdir)
    assert {
        "EPOCHS=3",
        "MUSTER_NODE_RANK=0",
        "MUSTER_NUM_NODES=1",
        "MUSTER_NODE_IPS=127.0.0.2",
        "MUSTER_HEAD_IP=127.0.0.2",
        "MUSTER_NUM_GPUS=0",
        "MUSTER_JOB_ID=1",
        "MUSTER_CLUSTER=test",
    } <= set(lines)
    assert not [line for line in lines if line.startswith("SKYPILOT")]


@pytest.mark.parametrize(
    ("compat", "run", "expected"),
    [
        ("ray", "echo $RAY_HEAD_IP", "127.0.0.2"),
        ("skypilot", "echo $SKYPILOT_{NODE_RANK,NODE_IPS,NUM_NODES,NUM_GPUS_PER_NODE}", "0 127.0.0.2 1 0"),
    ],
)
def test_another_tools_job_sees_that_tools_variables(head: FolderNode, compat: str, run: str, expected: str) -> None:
    assert head.run(run, compat=compat)[1] == [expected]


@pytest.mark.parametrize(("run", "exit_code"), [("exit 3", 3), ("kill -9 $$", 137), ("no-such-program", 127)])
def test_a_failure_keeps_its_exit_code(head: FolderNode, run: str, exit_code: int) -> None:
    job, _ = head.run(run)
    assert (job.status, job.exit_code) == ("failed", exit_code)


def test_time_is_measured_on_the_node_and_leaves_out_the_wait(tmp_path: Path) -> None:
    head = FolderNode(tmp_path, cpus=1)
    first, second = head.submit("sleep 2"), head.submit("date +%s.%N; sleep 1; date +%s.%N")
    job, lines = head.follow(second.id)
    assert job.started and job.ended and job.duration
    assert head.get(first.id).ended <= job.started <= float(lines[0]) < float(lines[1]) <= job.ended  # type: ignore[operator]
    assert job.duration == job.ended - job.started >= 1


def test_a_lost_reply_does_not_run_the_job_twice(head: FolderNode) -> None:
    replies_to_lose = [1, 2]

    def unreliable(command: str, stdin: bytes, timeout: float) -> Completed:
        done = head.channel(command, stdin, timeout)
        return Completed(255, b"", b"Broken pipe") if replies_to_lose and replies_to_lose.pop() else done

    head.client.channel = unreliable
    head.run("echo ran >> runs")
    assert (head.workdir / "runs").read_text() == "ran\n"
    assert head.submit("true").id == 2


def test_jobs_share_the_heads_cpus_and_start_in_order(head: FolderNode) -> None:
    ids = [head.submit(WAIT_FOR_GO).id for _ in range(4)]
    for job_id in ids[:2]:
        head.await_line(job_id, "waiting")
    assert [head.get(job_id).status for job_id in ids] == ["running", "running", "pending", "pending"]
    head.cancel(ids[0])
    head.await_line(ids[2], "waiting")
    assert head.get(ids[3]).status == "pending"
    assert busy(head.layout) == "job 2 is running"
    (head.workdir / "go").touch()
    assert [head.follow(job_id)[0].status for job_id in ids] == ["cancelled", *["succeeded"] * 3]
    assert busy(head.layout) is None
    assert last_activity(head.layout) == max(head.get(job_id).ended or 0 for job_id in ids)


def test_cancel_ends_a_grandchild_in_a_new_session_that_ignores_term(head: FolderNode) -> None:
    job = head.submit(STUBBORN)
    head.await_line(job.id, "stubborn")
    assert head.cancel(job.id).status == "cancelled"
    assert not head.stubborn_process_lives()


def test_cancel_lets_a_job_save_first_and_says_what_it_ended(head: FolderNode) -> None:
    head.run("true")
    job = head.submit("trap 'sleep 0.5; echo saved; exit' TERM; echo ready; sleep 600 & wait")
    head.await_line(job.id, "ready")
    assert [(ended.id, ended.status) for ended in jobs.cancel(head.client, None, head.context)] == [(2, "cancelled")]
    assert "saved" in head.follow(job.id)[1]
    assert jobs.cancel(head.client, [1, 2], head.context) == []


def test_a_cancelled_pending_job_never_runs(tmp_path: Path) -> None:
    head = FolderNode(tmp_path, cpus=1)
    head.submit(WAIT_FOR_GO)
    job = head.cancel(head.submit("touch ran").id)
    (head.workdir / "go").touch()
    head.run("true")
    assert (job.status, job.started) == ("cancelled", None)
    assert not (head.workdir / "ran").exists()


def test_what_a_job_leaves_in_the_background_ends_with_it(head: FolderNode) -> None:
    job, lines = head.run("setsid sleep 600 & echo $!")
    assert job.status == "succeeded"
    assert processes.read_entry(int(lines[0])) is None


def test_a_job_fails_at_its_time_limit(head: FolderNode) -> None:
    job, lines = head.run("sleep 600", job={"timeout": "1s"})
    assert (job.status, job.reason) == ("failed", "it passed its time limit of 1 s")
    assert lines[-1] == "muster: job 1 failed: it passed its time limit of 1 s"


def test_a_job_whose_runner_is_killed_is_lost_and_its_processes_end(head: FolderNode) -> None:
    job = head.submit("echo $$; echo ready; sleep 600")
    head.await_line(job.id, "ready")
    os.kill(head.runner_of(job.id), signal.SIGKILL)
    job, lines = head.follow(job.id)
    assert job.status == "lost"
    wait_until(lambda: processes.read_entry(int(lines[0])) is None, "the job's shell to end")


def test_after_every_process_dies_the_running_job_is_lost_and_the_pending_one_runs(tmp_path: Path) -> None:
    head = FolderNode(tmp_path, cpus=1)
    head.await_line(head.submit(WAIT_FOR_GO).id, "waiting")
    head.submit("echo second")
    os.kill(head.runner_of(1), signal.SIGKILL)
    processes.end_tree(head.layout.node_id, grace=0)
    head.client.call(JOB_SUBMIT, {"key": "any call that schedules", "run": "true"})
    assert head.get(1).status == "lost"
    assert head.follow(2)[1] == ["second"]


def test_halting_ends_the_running_job_and_keeps_the_pending_one(tmp_path: Path) -> None:
    head = FolderNode(tmp_path, cpus=1)
    head.await_line(head.submit(WAIT_FOR_GO).id, "waiting")
    head.submit("true")
    head.layout.halted.touch()
    hooks.end_all(head.layout)
    assert [(job.status, job.reason) for job in jobs.list_jobs(head.client)] == [
        ("pending", None),
        ("cancelled", "the cluster was stopped"),
    ]
    with pytest.raises(NodeError, match="is stopped"):
        head.submit("true")


def test_a_job_that_can_never_fit_is_refused_and_not_recorded(head: FolderNode) -> None:
    head.layout.ray_nodes.write_text('[{"ip": "127.0.0.2", "cpus": 2, "gpus": 0}]')
    with pytest.raises(NodeError, match="asks for 2 nodes, and the cluster has 1"):
        head.submit("true", nodes=2, job={"nodes": 2})
    with pytest.raises(NodeError, match="test-head has 2 CPUs and 0 GPUs") as refusal:
        head.submit("true", job={"gpus": 1})
    assert refusal.value.kind == "unfit"
    assert jobs.list_jobs(head.client) == []
    assert not database_path(head.layout).exists()


def test_a_job_that_waits_for_ray_does_not_hold_up_the_others(head: FolderNode) -> None:
    placed = head.submit("true", job={"cpus": 1})
    wait_until(lambda: head.get(placed.id).reason == "waiting for Ray to answer", "the job to wait for Ray")
    assert head.run("true")[0].status == "succeeded"
    assert head.cancel(placed.id).status == "cancelled"


def test_a_job_that_does_not_exist_is_named(head: FolderNode) -> None:
    with pytest.raises(NodeError, match="no job yet"):
        head.follow(None)
    head.run("true")
    with pytest.raises(NodeError, match=r"no job 9\. The newest is 1"):
        head.cancel(9)


def test_a_worker_refuses_jobs(tmp_path: Path) -> None:
    with pytest.raises(NodeError, match="a worker of test"):
        FolderNode(tmp_path, role="worker").submit("true")


def test_the_first_queue_format_opens_and_a_newer_one_is_refused(head: FolderNode) -> None:
    database_path(head.layout).parent.mkdir()
    with closing(sqlite3.connect(database_path(head.layout))) as database:
        database.executescript((Path(__file__).parents[2] / "fixtures/formats/job-queue-1.sql").read_text())
        assert [(job.id, job.name, job.status) for job in jobs.list_jobs(head.client)] == [(1, "train", "succeeded")]
        assert head.run("true")[0].id == 2
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(NodeError, match=r"has format 2.*Upgrade"):
        jobs.list_jobs(head.client)


@pytest.mark.parametrize(("job", "count"), [({}, 1), ({"nodes": 2}, 2), ({"nodes": "all"}, 3)])
def test_a_job_takes_one_node_of_several_unless_it_asks_for_more(tmp_path: Path, job: dict, count: int) -> None:
    peers = [{"name": f"node-{number}", "ip": f"127.0.0.{number}"} for number in (2, 3, 4)]
    with closing(FolderNode(tmp_path, peers=peers)) as head:
        assert head.submit("true", nodes=3, job=job).resources["nodes"] == count
