import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._clusters.clusters import Clusters
from ansible_collections.muster.cluster.plugins.module_utils._provision.description import InventoryHost
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.module_utils._transport.ssh.route import target_of

pytestmark = pytest.mark.isolated

BOXES = [InventoryHost("a", "10.0.0.1"), InventoryHost("b", "10.0.0.2", "192.168.5.2"), InventoryHost("c", "10.0.0.3")]
INVENTORY = {"boxes": BOXES, "b": BOXES[1:2], "alias": [InventoryHost("alias")]}


def spec_of(hosts, **keys):
    return parse_spec({"name": "lab", "provider": "static", "hosts": hosts, **keys})


@pytest.fixture
def clusters(context):
    return Clusters(context, lambda pattern: INVENTORY.get(pattern, []))


def test_each_host_may_have_its_own_port_user_and_address_for_ray(clusters, context):
    second = {"address": "10.0.0.2", "port": 2222, "user": "bob", "internal_ip": "192.168.5.2"}
    cluster = clusters.find(spec_of(["10.0.0.1", second], ssh={"user": "ann"}))
    targets = [target_of(cluster, node, context) for node in cluster.nodes]
    assert [(target.name, target.user, target.address, target.port) for target in targets] == [
        ("lab-head", "ann", "10.0.0.1", 22),
        ("lab-worker-1", "bob", "10.0.0.2", 2222),
    ]
    assert [node.internal_ip for node in cluster.nodes] == ["10.0.0.1", "192.168.5.2"]


def test_a_head_that_is_the_jump_host_is_reached_directly(clusters, context):
    cluster = clusters.find(spec_of(["10.0.0.1", "10.0.0.2"], ssh={"jump": "ann@10.0.0.1"}))
    assert [len(target_of(cluster, node, context).jump) for node in cluster.nodes] == [0, 1]


def test_the_head_is_no_worker_although_the_workers_pattern_matches_it(clusters):
    cluster = clusters.launch(spec_of({"head": "b", "workers": "boxes"})).cluster
    assert [(node.inventory_host, node.role, node.internal_ip) for node in cluster.nodes] == [
        ("b", "head", "192.168.5.2"),
        ("a", "worker", "10.0.0.1"),
        ("c", "worker", "10.0.0.3"),
    ]


def test_a_launched_cluster_is_listed_without_its_inventory_until_it_is_taken_down(clusters, context):
    spec = spec_of({"head": "b", "workers": "boxes"})
    clusters.launch(spec)
    (listed,) = Clusters(context).list().clusters
    assert [node.inventory_host for node in listed.nodes] == ["b", "a", "c"]
    clusters.terminate(spec)
    assert not Clusters(context).list().clusters


@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        ({"head": "boxes"}, r"matches several hosts \(a, b, c\).*boxes\[0\]"),
        ({"head": "typo"}, "hosts.head: 'typo' matches no host"),
        ({"head": "b", "workers": "typo"}, "hosts.workers: 'typo' matches no host"),
        ({"head": "b", "workers": "alias"}, "reach alias at. Set its variable muster_internal_ip"),
    ],
)
def test_bad_patterns_are_refused(clusters, hosts, message):
    with pytest.raises(MusterError, match=message):
        clusters.launch(spec_of(hosts))


def test_a_name_alone_needs_the_cache(clusters):
    with pytest.raises(MusterError, match=r"knows no static cluster lab. Give its file, or muster_hosts"):
        clusters.require(parse_spec({"name": "lab", "provider": "static"}))
