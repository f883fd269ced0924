"""What every provider must do. To add one, write a fixture that returns its Subject, and name it in the lists below."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._clusters.hosts import hosts_of
from ansible_collections.muster.cluster.plugins.module_utils._providers.registry import open_provider
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.provider import ScpProvider
from ansible_collections.muster.cluster.plugins.module_utils._provision import lifecycle
from ansible_collections.muster.cluster.plugins.module_utils._provision.errors import ClusterNotFoundError, GuardError
from ansible_collections.muster.cluster.plugins.module_utils._provision.launch import launch
from ansible_collections.muster.cluster.plugins.module_utils._provision.options import LaunchOptions
from ansible_collections.muster.cluster.plugins.module_utils._provision.plan import plan
from ansible_collections.muster.cluster.plugins.module_utils._provision.protocol import Provider, Provisioner
from ansible_collections.muster.cluster.plugins.module_utils._provision.search import find_cluster, list_clusters
from ansible_collections.muster.cluster.plugins.module_utils._provision.teardown import terminate
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import PROVIDERS, ClusterSpec
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

from tests.cloud.scp.bench import Bench

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFakeKeyThatOnlyTheContractSuiteEverUses00"
PROVISIONERS = ["local", "aws", "scp"]
ALL = [*PROVISIONERS, "static"]


@dataclass
class Subject:
    """A provider and its service. Every operation opens it anew, so that nothing can rest on its memory."""

    name: str
    context: Context
    leftovers: Callable[[], list] = list  # what the service holds of ours
    open: Callable[[ClusterSpec, Context], Provider] = open_provider

    def spec(self, name="train", nodes=3):
        size = {"hosts": [f"10.0.0.{at + 1}" for at in range(nodes)]} if self.name == "static" else {"nodes": nodes}
        return parse_spec({"name": name, "provider": self.name, **size})

    def provider(self, **keys):
        return self.open(self.spec(**keys), self.context)

    def do(self, verb, *arguments, **keys):
        return verb(self.provider(**keys), self.spec(**keys), self.context, *arguments)

    def launch(self, force=(), **keys):
        return self.do(launch, LaunchOptions(force=force, public_keys=(KEY,)), **keys)

    def find(self, name="train"):
        return find_cluster(self.provider(name=name), name, self.context)


@pytest.fixture
def local_subject(tmp_path):
    yield Subject("local", Context(run_process, state_dir=tmp_path), lambda: list(tmp_path.glob("local/*")))
    shutil.rmtree(tmp_path)


@pytest.fixture
def static_subject(tmp_path):
    return Subject("static", Context(run_process, state_dir=tmp_path))


@pytest.fixture
def aws_subject(fast_aws, tmp_path):
    context = Context(run_process, state_dir=tmp_path, monotonic=fast_aws.clock.monotonic, sleep=fast_aws.clock.sleep)
    return Subject("aws", context, fast_aws.leftovers)


@pytest.fixture
def scp_subject():
    bench = Bench()
    return Subject(
        "scp", bench.context, bench.scp.leftovers, lambda spec, context: ScpProvider(spec, context, bench.scp)
    )


@pytest.fixture
def subject(request):
    return request.getfixturevalue(f"{request.param}_subject")


every_provider = pytest.mark.parametrize("subject", ALL, indirect=True)
every_provisioner = pytest.mark.parametrize("subject", PROVISIONERS, indirect=True)


def ids(cluster):
    return {node.name: node.id for node in cluster.nodes}


def test_no_provider_is_left_out():
    assert sorted(ALL) == sorted(PROVIDERS)


@every_provider
def test_a_launch_gives_one_head_and_named_workers(subject):
    assert isinstance(subject.provider(), Provisioner) == (subject.name in PROVISIONERS)
    cluster = subject.launch().cluster
    assert (cluster.name, cluster.provider, cluster.status) == ("train", subject.name, "up")
    assert [(node.name, node.role, node.state) for node in cluster.nodes] == [
        ("train-head", "head", "running"),
        ("train-worker-1", "worker", "running"),
        ("train-worker-2", "worker", "running"),
    ]
    assert len({node.id for node in cluster.nodes}) == len({node.internal_ip for node in cluster.nodes} - {None}) == 3
    assert [host.name for host in hosts_of([cluster], subject.context)] == list(ids(cluster))
    assert ClusterInfo.from_mapping(json.loads(json.dumps(cluster.to_mapping()))) == cluster


@every_provider
def test_a_second_launch_finds_the_same_nodes_and_changes_nothing(subject):
    first = subject.launch().cluster
    assert not subject.do(plan).changed
    again = subject.launch()
    assert not again.changed
    assert ids(again.cluster) == ids(subject.find()) == ids(first)


@every_provisioner
def test_a_plan_makes_nothing_and_neither_does_looking(subject):
    planned = subject.do(plan)
    assert (planned.changed, planned.cluster.status, len(planned.cluster.nodes)) == (True, "planned", 3)
    assert subject.find().status == "absent"
    with pytest.raises(ClusterNotFoundError):
        subject.do(lifecycle.resume)
    assert not subject.do(terminate).changed
    assert subject.leftovers() == []


@every_provisioner
def test_stop_and_resume_keep_the_nodes(subject):
    before = ids(subject.launch().cluster)
    assert subject.do(lifecycle.stop, (), True).changed
    assert subject.find().status == "up"
    assert set(subject.do(lifecycle.stop).stopped) == set(before.values())
    assert not subject.do(lifecycle.stop).changed
    assert subject.find().status == "stopped"
    resumed = subject.do(lifecycle.resume)
    assert (resumed.cluster.status, ids(resumed.cluster), resumed.created) == ("up", before, ())


@every_provisioner
def test_growing_and_shrinking_leave_the_other_nodes(subject):
    small = ids(subject.launch(nodes=2).cluster)
    grown = subject.launch(nodes=3)
    assert small.items() <= ids(grown.cluster).items()
    assert grown.created == (ids(grown.cluster)["train-worker-2"],)
    with pytest.raises(GuardError):
        subject.launch(nodes=2)
    assert subject.launch(force=("shrink",), nodes=2).removed == grown.created
    assert ids(subject.find()) == small


@every_provisioner
def test_a_lost_worker_is_replaced_under_its_name(subject):
    cluster = subject.launch().cluster
    lost = cluster.nodes[1]
    subject.provider().terminate_instances(lost.region, [lost])
    subject.context.sleep(0 if subject.name == "local" else 600)
    assert subject.find().status == "degraded"
    record = subject.launch()
    assert ids(record.cluster) == {**ids(cluster), lost.name: record.created[0]}


@every_provisioner
def test_a_pinned_host_key_is_there_for_the_next_controller(subject):
    cluster = subject.launch(nodes=1).cluster
    lifecycle.pin_host_keys(subject.provider(), cluster, {cluster.head.id: KEY}, subject.context)
    subject.context.sleep(subject.provider().traits.read_lag)
    assert subject.find().head.host_key == KEY


@every_provisioner
def test_down_removes_one_cluster_whole_and_no_other(subject):
    subject.launch(nodes=2)
    neighbour = ids(subject.launch(name="train-2", nodes=1).cluster)
    listed = list_clusters(subject.provider(), subject.context).clusters
    assert [(cluster.name, len(cluster.nodes)) for cluster in listed] == [("train", 2), ("train-2", 1)]
    assert len(subject.do(terminate).removed) == 2
    assert (subject.find().status, ids(subject.find("train-2"))) == ("absent", neighbour)
    subject.do(lifecycle.stop, name="train-2")
    subject.do(terminate, name="train-2")
    assert subject.leftovers() == []
