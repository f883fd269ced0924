"""A managed job's life, against the AWS stand-in with a clock that only sleeping moves."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.plugin_utils._managed import protocol
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.client.table import format_jobs
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server import requests
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.cloud import LISTING_SECONDS, Cloud
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.driver import SAVE_TIMEOUT, Driver
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.hosts import SetupFailure
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.record import JobRecord
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.run import Resources
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.service import Service
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.store import Store
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.watching import SILENCE_LIMIT
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

from tests.managed_stand_ins import TimedHosts, submit

ZONES = ["us-east-1a", "us-east-1b", "us-east-1c"]


class Killed(BaseException):
    """Nothing catches it, as nothing catches SIGKILL."""


class Bench:
    """One job. What is planned with `when` happens at the first moment of sleep at which its condition holds."""

    def __init__(self, aws: Any, folder: Path) -> None:
        self.aws, self.clock, self.store = aws, aws.clock.monotonic, Store(folder / "managed")
        self.context = Context(run_process, state_dir=folder, monotonic=self.clock, sleep=self._sleep, connections={})
        self.hosts = TimedHosts(self.clock, self._sleep, self._is_running, self._is_noticed)
        self.probes = ThreadPoolExecutor(1)
        self.plans: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self.states: list[tuple[str, float]] = []
        self.before_save: Callable[[JobRecord], None] = lambda _job: None
        self._save, self.store.save = self.store.save, self._watch_save  # type: ignore[method-assign]

    def _is_running(self, instance_id: str) -> bool:
        return instance_id in {instance.id for instance in self.aws.instances("running")}

    def _is_noticed(self, instance_id: str) -> bool:
        return self._is_running(instance_id) and self.aws.instance(instance_id).preempt_at is not None

    def _watch_save(self, job: JobRecord) -> None:
        self.before_save(job)
        if not self.states or self.states[-1][0] != job.status:
            self.states.append((job.status, self.clock()))
        self._save(job)

    def _sleep(self, seconds: float) -> None:
        self.aws.clock.sleep(seconds)
        if self.clock() > 20_000:
            pytest.fail(f"the job never ends: {self.job}")
        if self.plans and self.plans[0][0]():
            self.plans.pop(0)[1]()

    def resources(self) -> Resources:
        cloud, slots = Cloud(self.context), threading.Semaphore(1)
        return Resources(self.store, cloud, self.hosts, self.context, self.probes, slots, lambda: 1e9 + self.clock())

    def when(self, condition: Callable[[], object], action: Callable[[], object]) -> None:
        self.plans.append((condition, action))

    def once_running(self, action: Callable[[], object], attempt: int = 1) -> None:
        runs = self.hosts.runs
        self.when(lambda: len(runs) >= attempt and self.clock() > runs[attempt - 1].started + 20, action)

    def once_in_setup(self, action: Callable[[], object]) -> None:
        self.when(lambda: self.job.cluster and self.job.status != "running", action)

    def submit(self, **spec: Any) -> None:
        self.id = submit(self.store, **{"nodes": 2, "zones": ZONES, **spec})

    def run(self, **spec: Any) -> JobRecord:
        self.submit(**spec)
        return self.drive()

    def drive(self) -> JobRecord:
        """As a controller that has just started would."""
        self.driver = Driver(self.resources(), self.id)
        if self.store.unsettled()[self.id]:
            self.driver.cancelled.set()
        self.driver.drive()
        assert self.plans == []
        assert self.aws.instances("pending", "running") == []
        assert self.job.kept or self.aws.leftovers() == []
        assert self.hosts.overlaps == 0
        return self.job

    def cancel(self) -> None:
        self.store.cancel(self.id)
        self.driver.cancelled.set()

    @property
    def job(self) -> JobRecord:
        return self.store.load(self.id)

    @property
    def log(self) -> list[str]:
        return self.store.folder(self.id).log("job").read_text().splitlines()

    def node(self, group: str) -> Any:
        return self.aws.instances(tags={"muster-group": group, "muster-cluster": self.job.spec["name"]})[0]

    def preempt(self, group: str, notice: float = 0) -> None:
        self.preempted_at = self.clock()
        self.aws.preempt(self.node(group).id, notice)

    def nodes_of(self, attempt: int) -> list[Any]:
        return list(self.hosts.runs[attempt - 1].cluster.nodes)


@pytest.fixture
def bench(fast_aws: Any, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Bench]:
    monkeypatch.delenv("AWS_DEFAULT_REGION")  # A controller in the cloud has none.
    made = Bench(fast_aws, tmp_path)
    yield made
    made.probes.shutdown()
    made.store.close()


def test_an_undisturbed_job_of_one_second_shows_one_second(bench: Bench) -> None:
    bench.hosts.seconds = 1
    job = bench.run(outputs={"kept/out": "out"})
    assert [state for state, _ in bench.states] == ["pending", "starting", "running", "succeeded"]
    assert (job.ran, job.recoveries, job.exit_code, job.settled) == (pytest.approx(1), 0, 0, True)
    assert bench.hosts.saved == [[node.id for node in bench.nodes_of(1)]]
    price = sum(node.price for node in bench.nodes_of(1))
    assert price * 11 / 3600 < job.cost < price * bench.clock() / 3600


@pytest.mark.parametrize("lost", ["worker", "head"])
def test_only_the_preempted_node_is_replaced(bench: Bench, lost: str) -> None:
    bench.once_running(lambda: bench.preempt(lost))
    job = bench.run()
    assert (job.status, job.recoveries, job.reason) == ("succeeded", 1, None)
    kept = {node.group for node in bench.nodes_of(1) if node.id in {later.id for later in bench.nodes_of(2)}}
    assert kept == {"head", "worker"} - {lost}
    assert dict(bench.states)["recovering"] - bench.preempted_at <= 10
    assert [run.env["MUSTER_MANAGED_JOB_ID"] for run in bench.hosts.runs] == ["1", "1"]
    assert [line for line in bench.log if line.endswith("began")] == ["attempt-1 began", "attempt-2 began"]
    assert 120 <= job.ran <= 140


def test_a_full_zone_moves_the_whole_cluster(bench: Bench) -> None:
    def run_out() -> None:
        bench.aws.capacity[bench.node("head").zone] = 0
        bench.preempt("worker")

    bench.once_running(run_out)
    assert (bench.run().status, bench.job.recoveries) == ("succeeded", 1)
    assert {node.zone for node in bench.nodes_of(1)}.isdisjoint(node.zone for node in bench.nodes_of(2))


def test_the_zone_that_preempted_is_tried_last_though_it_is_the_cheapest(bench: Bench) -> None:
    bench.aws.spot_prices["us-east-1b", "m6i.large"] = 0.001
    bench.once_running(lambda: bench.preempt("head"))
    bench.run(nodes=1)
    assert bench.nodes_of(1)[0].zone == "us-east-1b" != bench.nodes_of(2)[0].zone


@pytest.mark.parametrize(("nodes", "noticed"), [(2, "worker"), (2, "head"), (1, "head")])
def test_on_a_notice_the_job_gets_time_to_save_while_the_replacement_boots(
    bench: Bench, nodes: int, noticed: str
) -> None:
    bench.hosts.saving = 60
    launches = []
    bench.aws.hook(lambda _call: launches.append(bench.clock()), "RunInstances", times=None)
    bench.once_running(lambda: bench.preempt(noticed, notice=120))
    assert (bench.run(nodes=nodes).status, bench.job.recoveries) == ("succeeded", 1)
    assert bench.preempted_at <= bench.hosts.runs[0].told_to_end <= launches[-1] < bench.preempted_at + 10
    assert "attempt-1 cancelled" in bench.log


@pytest.mark.parametrize("how", ["preempt", "terminate"])
def test_a_node_that_goes_during_setup_is_no_fault_of_the_setup(bench: Bench, how: str) -> None:
    def remove_head() -> None:
        if how == "preempt":
            bench.preempt("head")
        else:
            bench.aws.client("ec2").terminate_instances(InstanceIds=[bench.node("head").id])

    bench.hosts.setup_seconds = 1 if how == "preempt" else 30
    bench.aws.timing.shutting_down = 20
    bench.once_in_setup(remove_head)
    assert (bench.run().status, bench.job.recoveries, len(bench.hosts.runs)) == ("succeeded", 1, 1)


def test_a_setup_that_fails_is_not_tried_again(bench: Bench) -> None:
    bench.hosts.setup_failures = [SetupFailure("setup exited with status 1", in_a_step=True)] * 2
    job = bench.run()
    assert (job.status, job.reason, job.recoveries) == ("failed_setup", "setup exited with status 1", 0)
    assert len(bench.hosts.setup_failures) == 1


@pytest.mark.parametrize(("times", "status"), [(2, "succeeded"), (3, "failed_setup")])
def test_a_launch_that_fails_outside_any_step_is_tried_three_times(bench: Bench, times: int, status: str) -> None:
    bench.hosts.setup_failures = [SetupFailure("SSH timed out", in_a_step=False)] * times
    assert bench.run().status == status


def test_failed_launches_do_not_count_as_lost_attempts(bench: Bench) -> None:
    bench.hosts.setup_failures = [SetupFailure("SSH timed out", in_a_step=False)] * 2
    bench.hosts.endings, bench.hosts.seconds = [("lost", 0)], 5
    assert bench.run().status == "succeeded"


def test_dropped_probes_and_cloud_calls_do_not_disturb_a_job(bench: Bench) -> None:
    def drop() -> None:
        until = bench.clock() + 60
        bench.hosts.silent = lambda: bench.clock() < until
        bench.aws.lose_request("DescribeInstances", times=None, when=lambda _call: bench.clock() < until)

    bench.once_running(drop)
    assert (bench.run().status, bench.job.recoveries) == ("succeeded", 0)


def test_a_head_that_stays_silent_is_deleted_before_the_next_attempt(bench: Bench) -> None:
    def silence() -> None:
        head = bench.node("head").id
        bench.hosts.silent = lambda: bench.hosts.is_running(head)

    bench.hosts.seconds = 2 * SILENCE_LIMIT
    bench.once_running(silence)
    assert (bench.run().status, bench.job.recoveries) == ("succeeded", 1)
    assert dict(bench.states)["recovering"] > SILENCE_LIMIT


def test_a_job_that_silences_every_head_does_not_loop(bench: Bench) -> None:
    runs = bench.hosts.runs
    bench.hosts.seconds = 2 * SILENCE_LIMIT
    bench.hosts.silent = lambda: bool(runs) and bench.hosts.is_running(runs[-1].cluster.head.id)
    job = bench.run(nodes=1, outputs={"kept/out": "out"})
    assert (job.status, len(runs)) == ("failed", 3)
    assert job.reason.startswith("its head did not answer for 5m, and 3 attempts in a row were lost")
    assert [each.id for each in bench.aws.instances("stopped")] == [runs[-1].cluster.head.id]


def test_a_controller_that_is_cut_off_from_everything_recovers_nothing(bench: Bench) -> None:
    def cut_off() -> None:
        until = bench.clock() + 2 * SILENCE_LIMIT
        bench.hosts.silent = lambda: bench.clock() < until
        bench.aws.fail(code="RequestExpired", times=None, when=lambda _call: bench.clock() < until)

    bench.once_running(cut_off)
    assert (bench.run().status, bench.job.recoveries) == ("succeeded", 0)


def test_a_job_that_dies_just_before_the_cloud_admits_a_preemption_is_recovered(bench: Bench) -> None:
    bench.hosts.endings = [("failed", 1)]
    bench.when(lambda: "attempt-1 failed" in (bench.log if bench.hosts.runs else ()), lambda: bench.preempt("worker"))
    assert (bench.run().status, bench.job.restarts) == ("succeeded", 0)


@pytest.mark.parametrize(("restarts", "status", "exit_code"), [(0, "failed", 3), (1, "failed", 4), (2, "succeeded", 0)])
def test_a_failing_job_is_restarted_as_often_as_asked(bench: Bench, restarts: int, status: str, exit_code: int) -> None:
    bench.hosts.endings, bench.hosts.seconds = [("failed", 3), ("failed", 4)], 5
    job = bench.run(managed={"restarts": restarts})
    assert (job.status, job.exit_code, job.recoveries) == (status, exit_code, restarts)
    assert job.reason == (f"exit code {exit_code}" if exit_code else None)
    assert len({run.cluster.head.id for run in bench.hosts.runs}) == 1


def test_a_job_that_is_always_lost_does_not_loop(bench: Bench) -> None:
    bench.hosts.endings, bench.hosts.seconds = [("lost", 0)] * 9, 5
    assert (bench.run().status, len(bench.hosts.runs)) == ("failed", 3)


def test_after_so_many_preemptions_it_moves_to_on_demand(bench: Bench) -> None:
    bench.once_running(lambda: bench.preempt("worker"))
    bench.once_running(lambda: bench.preempt("worker"), attempt=2)
    capped = {"aws": {"run_instances": {"InstanceMarketOptions": {"SpotOptions": {"MaxPrice": "9"}}}}}
    assert bench.run(managed={"on_demand_after": 2}, head=capped).status == "succeeded"
    assert [{node.spot for node in bench.nodes_of(attempt)} for attempt in (1, 2, 3)] == [{True}, {True}, {False}]


def test_it_waits_for_capacity(bench: Bench) -> None:
    bench.aws.capacity["us-east-1"] = 0
    bench.when(lambda: bench.clock() > 100 and bench.job.reason == "waiting for capacity", bench.aws.capacity.clear)
    assert (bench.run().status, bench.job.recoveries) == ("succeeded", 0)


def test_the_wait_for_capacity_can_be_limited(bench: Bench) -> None:
    bench.aws.capacity["us-east-1"] = 0
    job = bench.run(managed={"capacity_timeout": "2m"})
    assert job.status == "failed_no_resource"
    assert job.reason.startswith("No capacity for 2m.")
    assert 120 <= dict(bench.states)[job.status] < 150


@pytest.mark.parametrize(("other_job_runs", "status"), [(True, "succeeded"), (False, "failed_no_resource")])
def test_a_quota_is_waited_for_only_while_other_jobs_use_it(bench: Bench, other_job_runs: bool, status: str) -> None:
    other = bench.store.load(submit(bench.store))
    other.began = other_job_runs
    bench.store.save(other)
    bench.aws.fail("RunInstances", "MaxSpotInstanceCountExceeded", times=None, when=lambda _call: bench.clock() < 60)
    assert bench.run().status == status


def test_refused_credentials_are_not_a_lack_of_capacity(bench: Bench) -> None:
    bench.aws.fail("RunInstances", "Blocked", times=None)
    assert bench.run().status == "failed_prechecks"
    assert bench.aws.actions().count("RunInstances") == 1


def test_a_fault_of_ours_ends_the_job_and_deletes_its_cluster(bench: Bench) -> None:
    bench.once_running(lambda: setattr(bench.hosts, "silent", lambda: 1 / 0))
    assert bench.run().status == "failed_controller"
    assert "ZeroDivisionError" in bench.store.folder(1).log("controller").read_text()


def refuse_to_save(*_arguments: object) -> None:
    raise MusterError("No space left on device")


def test_outputs_that_cannot_be_saved_are_tried_again(bench: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
    def mend() -> None:
        assert (bench.job.last_error, len(bench.aws.instances("running"))) == ("No space left on device", 2)
        monkeypatch.delattr(bench.hosts, "save_outputs")

    bench.hosts.save_outputs = refuse_to_save
    bench.when(lambda: bench.clock() > SAVE_TIMEOUT, mend)
    assert (bench.run(outputs={"kept/out": "out"}).status, len(bench.hosts.saved)) == ("succeeded", 1)


@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled"])
def test_a_cluster_that_cannot_save_is_stopped_until_someone_asks_again(bench: Bench, ending: str) -> None:
    bench.hosts.save_outputs = refuse_to_save
    bench.hosts.endings = [("failed", 1)] if ending == "failed" else []
    if ending == "cancelled":
        bench.once_running(bench.cancel)
    job = bench.run(outputs={"kept/out": "out"})
    assert job.status == ("failed_controller" if ending == "succeeded" else ending)
    assert job.reason.endswith("its outputs are not all saved: No space left on device")
    assert (job.settled, job.price, len(bench.aws.instances("stopped"))) == (True, 0, 2)
    assert "is stopped with the outputs" in format_jobs([bench.store.describe(job.id, 0)], full=False)
    Service(bench.resources()).sweep()
    assert bench.job.settled
    [mark] = bench.store.folder(job.id).path.glob(f"kept-cluster.{job.spec['name']}")

    del bench.hosts.save_outputs
    requests.retry_save(bench.store, protocol.RetrySave(job.id))
    job = bench.drive()
    assert (job.status, job.kept, len(bench.hosts.saved)) == (ending, False, 1)
    assert "not all saved" not in (job.reason or "")
    assert not mark.exists()


def test_outputs_on_spot_nodes_that_cannot_stop_go_to_the_controller(bench: Bench) -> None:
    asked: list[str] = []

    def save_only_here(spec: Any, *_rest: object) -> None:
        asked.append(spec.outputs[0].target)
        if not spec.outputs[0].is_local:
            raise MusterError("access denied")

    bench.hosts.save_outputs = save_only_here
    job = bench.run(outputs={"s3://results/run": "out"}, autostop="off")
    assert (job.status, job.kept) == ("failed_controller", False)
    assert job.reason.endswith("the job controller has copied them: download the job's logs")
    assert asked[-1] == str(bench.store.folder(job.id).kept / "outputs/not-uploaded-1")


def test_a_fault_of_ours_does_not_cost_the_outputs(bench: Bench) -> None:
    bench.hosts.save_outputs = refuse_to_save
    bench.once_running(lambda: setattr(bench.hosts, "poll", lambda *_: 1 / 0))
    assert bench.run(outputs={"kept/out": "out"}).status == "failed_controller"
    assert len(bench.aws.instances("stopped")) == 2


def test_max_lifetime_counts_over_all_attempts(bench: Bench) -> None:
    bench.hosts.seconds = 10_000
    bench.once_running(lambda: bench.preempt("head"))
    job = bench.run(max_lifetime=600)
    assert (job.status, job.reason) == ("cancelled", "it reached autostop.max_lifetime, 10m over all attempts")
    assert [run.status for run in bench.hosts.runs][1:] == ["cancelled"]
    assert 600 <= job.held < 660


def test_an_attempt_counts_for_as_long_as_it_was_seen_to_run(bench: Bench) -> None:
    bench.when(
        lambda: bench.hosts.runs and bench.clock() > bench.hosts.runs[0].started + 13, lambda: bench.preempt("head")
    )
    bench.aws.read_lag = 4
    bench.aws.timing.pending = 100
    job = bench.run()
    assert job.ran == pytest.approx(100 + 13, abs=2)
    assert re.search(r" \$0\.00\d*[1-9]", format_jobs([bench.store.describe(job.id, 0)], full=False))


def test_every_attempt_has_the_jobs_run_id_and_another_controller_gives_another(bench: Bench, tmp_path: Path) -> None:
    bench.once_running(lambda: bench.preempt("worker"))
    job = bench.run()
    with closing(Store(tmp_path / "another")) as another:
        twin = another.load(submit(another))
    assert [run.env["MUSTER_RUN_ID"] for run in bench.hosts.runs] == [job.run_id, job.run_id]
    assert (twin.id, twin.run_id == job.run_id) == (job.id, False)


def test_a_job_whose_outputs_are_preempted_away_runs_again(bench: Bench) -> None:
    bench.before_save = lambda job: bench.preempt("worker") if job.outcome and not job.recoveries else None
    assert (bench.run(outputs={"kept/out": "out"}).status, bench.job.recoveries) == ("succeeded", 1)


@pytest.mark.parametrize("moment", ["pending", "no capacity", "booting", "setup", "running", "recovering"])
def test_a_job_can_be_cancelled_in_any_state(bench: Bench, moment: str) -> None:
    bench.submit()
    bench.aws.timing.pending = 30
    if moment == "pending":
        bench.store.cancel(bench.id)
    elif moment == "no capacity":
        bench.aws.capacity["us-east-1"] = 0
        bench.when(lambda: bench.job.waiting_since, bench.cancel)
    elif moment == "booting":
        bench.when(lambda: bench.aws.instances("pending"), bench.cancel)
    elif moment == "setup":
        bench.once_in_setup(bench.cancel)
    elif moment == "running":
        bench.once_running(bench.cancel)
    else:
        bench.once_running(lambda: bench.preempt("worker"))
        bench.when(lambda: bench.job.status == "recovering", bench.cancel)
    bench.drive()
    assert [state for state, _ in bench.states[-2:]] == ["cancelling", "cancelled"]
    assert [run.status for run in bench.hosts.runs] == ["cancelled"] * (moment in ("running", "recovering"))
    assert bool(bench.aws.calls) == (moment != "pending")


@pytest.mark.parametrize("ending", ["succeeded", "cancelled"])
def test_killed_at_every_write_the_job_still_ends_right_with_one_cluster(bench: Bench, ending: str) -> None:
    """Each write to the database is first lost to a kill, and each change in the cloud is followed by one."""
    killed_in: list[str] = []
    seen: set[str] = set()

    def kill_once(what: str, state: str) -> None:
        names = [i.tags["muster-group"] for i in bench.aws.instances("pending", "running") if i.preempt_at is None]
        assert len(names) == len(set(names)), "a second cluster"
        if what not in seen:
            seen.add(what)
            killed_in.append(state)
            raise Killed

    bench.submit(outputs={"kept/out": "out"})
    bench.before_save = lambda job: kill_once(
        repr(
            [
                job.status,
                job.recoveries,
                job.outcome,
                job.settled,
                job.attempt_id,
                len(job.to_terminate),
                bool(job.cluster),
            ]
        ),
        bench.job.status,
    )
    for action in ("RunInstances", "CreateTags", "TerminateInstances", "DeleteSecurityGroup"):
        bench.aws.hook(
            lambda call: kill_once(f"{call.action} {bench.job.recoveries} {bench.job.status}", bench.job.status),
            action,
            after=True,
            times=None,
        )
    bench.once_running(lambda: bench.preempt("worker", notice=120))
    bench.once_running(lambda: bench.preempt("head"), attempt=2)
    if ending == "cancelled":
        bench.once_running(bench.cancel, attempt=3)
    while not bench.job.settled:
        with suppress(Killed):
            bench.drive()

    assert (bench.job.status, bench.job.recoveries, len(bench.hosts.runs)) == (ending, 2, 3)
    last = {"cancelling"} if ending == "cancelled" else set()
    assert set(killed_in) == {"pending", "starting", "running", "recovering", ending, *last}
    assert len([line for line in bench.log if line.endswith("began")]) == 3
    assert bench.aws.leftovers() == []


def test_a_node_that_turns_up_after_its_job_has_ended_is_deleted(bench: Bench) -> None:
    bench.hosts.seconds = 1
    bench.run()
    resources = bench.resources()
    resources.cloud.provision(bench.driver.run.spec, [], None, bench.context)
    Service(resources).sweep()
    assert list(bench.store.unsettled()) == [bench.id]
    assert bench.drive().status == "succeeded"


def test_polling_calls_grow_with_regions_and_not_with_jobs(bench: Bench) -> None:
    cloud = bench.resources().cloud
    spec = parse_spec({"name": "any", "provider": "aws", "regions": ["us-east-1"]})
    clusters = [ClusterInfo(f"job-{n}", "aws", "up", ("us-east-1", "us-west-2")[n % 2]) for n in range(200)]
    for _ in range(3):
        assert all(cloud.looks_whole(spec, cluster, since=0) for cluster in clusters)
        bench.aws.clock.advance(LISTING_SECONDS)
    assert bench.aws.actions() == ["DescribeInstances"] * 6
