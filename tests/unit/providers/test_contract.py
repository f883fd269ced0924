"""The conformance suite: what every provider in the registry must say of itself, and do."""

import importlib
import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._clusters.hosts import hosts_of
from ansible_collections.muster.cluster.plugins.module_utils._providers.registry import (
    PROVIDERS,
    STORAGE,
    open_provider,
)
from ansible_collections.muster.cluster.plugins.module_utils._provision import lifecycle
from ansible_collections.muster.cluster.plugins.module_utils._provision.errors import ClusterNotFoundError, GuardError
from ansible_collections.muster.cluster.plugins.module_utils._provision.plan import plan
from ansible_collections.muster.cluster.plugins.module_utils._provision.protocol import Adopts, Delegates, Provisioner
from ansible_collections.muster.cluster.plugins.module_utils._provision.search import list_clusters
from ansible_collections.muster.cluster.plugins.module_utils._provision.teardown import terminate
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo
from ansible_collections.muster.cluster.plugins.module_utils._spec.errors import SpecError
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import ProviderSettings
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec, spec_to_mapping
from ansible_collections.muster.cluster.plugins.module_utils._spec.variables import KNOWN
from ansible_collections.muster.cluster.plugins.module_utils._transport.registry import TRANSPORTS

from tests.unit.providers.bench import KEY, bench_of

ROOT = Path(__file__).parents[3]
PACKAGE = "ansible_collections.muster.cluster.plugins.module_utils._providers"
FOLDER = ROOT / "plugins/module_utils/_providers"


@pytest.fixture
def bench(request, tmp_path):
    return bench_of(request.param, request, tmp_path)


def for_providers(wanted):
    return pytest.mark.parametrize("bench", [name for name, each in PROVIDERS.items() if wanted(each)], indirect=True)


every_provider = for_providers(lambda _each: True)
every_provisioner = for_providers(lambda each: not each.traits.has_fixed_hosts)
every_provider_with_keys = for_providers(lambda each: each.keys)


def ids(cluster):
    return {node.name: node.id for node in cluster.nodes}


def test_every_folder_is_in_the_registry_under_its_own_name():
    assert sorted(path.parent.name for path in FOLDER.glob("*/__init__.py")) == sorted(PROVIDERS)
    for name, description in PROVIDERS.items():
        assert type(description).__module__ == f"{PACKAGE}.{name}.description"


def test_no_name_or_scheme_is_claimed_twice():
    assert len(set(KNOWN)) == len(KNOWN)
    assert len(STORAGE) == sum(len(description.storage) for description in PROVIDERS.values())


def test_reading_a_spec_loads_no_provider_and_no_library():
    code = "import sys, plugins.module_utils._spec.inputs; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split())
    for name, description in PROVIDERS.items():
        assert f"plugins.module_utils._providers.{name}.description" in loaded
        assert f"plugins.module_utils._providers.{name}.provider" not in loaded
        assert not loaded & {library.module for library in description.libraries}


@every_provider
def test_the_description_is_true_of_the_provider(bench):
    description, provider = bench.description, open_provider(bench.spec(), bench.context)
    assert (provider.description, provider.name) == (description, bench.name)
    assert description.title and description.transport in TRANSPORTS
    assert isinstance(provider, Provisioner) != description.traits.has_fixed_hosts
    assert isinstance(provider, Adopts) == description.traits.adopts
    assert isinstance(provider, Delegates) == description.delegates
    assert description.traits.is_cloud or not description.traits.is_billed
    assert bench.leftovers() == []


@every_provider
def test_the_description_names_only_keys_that_it_has(bench):
    description, account = bench.description, bench.description.account
    named = {*description.group_keys, *description.network_keys, *account.keys, *account.control_machine_keys}
    assert named <= {key.name for key in (description.keys.keys if description.keys else ())}
    assert all(prefix.startswith(account.credential_prefixes) for prefix in account.variable_prefixes)
    assert {description.account_id(bench.spec(name)) for name in "ab"} == {description.account_id(bench.spec())}


@every_provider
def test_the_description_agrees_with_what_runs_on_nodes(bench):
    description, has_file = bench.description, (FOLDER / bench.name / "on_node.py").exists()
    on_node = importlib.import_module(f"{PACKAGE}.{bench.name}.on_node").ON_NODE if has_file else {}
    assert on_node.get("rented", True) == description.traits.is_cloud
    assert tuple(on_node.get("credential_prefixes", ())) == description.account.credential_prefixes
    assert ("spot_check" in on_node) == description.traits.has_spot_notices


@every_provider
def test_a_job_controller_gets_a_spec_that_can_be_read_again(bench):
    for changed in (bench.description.from_job_controller, bench.description.without_spot_options):
        spec = changed(bench.spec())
        assert parse_spec(spec_to_mapping(spec)) == spec


@every_provider_with_keys
def test_its_keys_are_typed_kept_and_checked(bench):
    keys, spec = bench.description.keys, bench.spec()
    assert issubclass(keys.model, ProviderSettings)
    assert [key.name for key in keys.keys] == [part.name for part in fields(keys.model)]
    assert keys.model.of(spec) == keys.model.of(spec.groups[-1]) != keys.model()
    stored = json.loads(json.dumps(spec_to_mapping(spec)))
    assert (stored[bench.name], parse_spec(stored)) == (bench.settings, spec)
    with pytest.raises(SpecError, match=rf"{bench.name}\.no_such_key: unknown key"):
        parse_spec({**stored, bench.name: {"no_such_key": 1}})


@every_provider_with_keys
def test_its_keys_are_in_the_schema_and_the_reference(bench):
    schema = json.loads((ROOT / "schema/cluster.schema.json").read_text())["properties"]
    table = re.search(rf"### `{bench.name}`\n\n(.*?)\n\n", (ROOT / "docs/cluster-file.md").read_text(), re.DOTALL)[1]
    assert bench.name in schema["provider"]["anyOf"][0]["enum"]
    for key in bench.description.keys.keys:
        assert key.name in schema[bench.name]["properties"] and f"| `{key.name}` |" in table


@every_provider
def test_a_launch_gives_one_head_and_named_workers(bench):
    cluster = bench.launch().cluster
    assert (cluster.name, cluster.provider, cluster.status) == ("train", bench.name, "up")
    assert [(node.name, node.role, node.state) for node in cluster.nodes] == [
        ("train-head", "head", "running"),
        ("train-worker-1", "worker", "running"),
        ("train-worker-2", "worker", "running"),
    ]
    assert len({node.id for node in cluster.nodes}) == len({node.internal_ip for node in cluster.nodes} - {None}) == 3
    assert [host.name for host in hosts_of([cluster], bench.context)] == list(ids(cluster))
    assert ClusterInfo.from_mapping(json.loads(json.dumps(cluster.to_mapping()))) == cluster


@every_provider
def test_a_second_launch_finds_the_same_nodes_and_changes_nothing(bench):
    first = bench.launch().cluster
    assert not bench.do(plan).changed
    again = bench.launch()
    assert not again.changed
    assert ids(again.cluster) == ids(bench.find()) == ids(first)


@every_provisioner
def test_a_plan_makes_nothing_and_neither_does_looking(bench):
    planned = bench.do(plan)
    assert (planned.changed, planned.cluster.status, len(planned.cluster.nodes)) == (True, "planned", 3)
    assert bench.find().status == "absent"
    with pytest.raises(ClusterNotFoundError):
        bench.do(lifecycle.resume)
    assert not bench.do(terminate).changed
    assert bench.leftovers() == []


@every_provisioner
def test_stop_and_resume_keep_the_nodes(bench):
    before = ids(bench.launch().cluster)
    assert bench.do(lifecycle.stop, (), True).changed
    assert bench.find().status == "up"
    assert set(bench.do(lifecycle.stop).stopped) == set(before.values())
    assert not bench.do(lifecycle.stop).changed
    assert bench.find().status == "stopped"
    resumed = bench.do(lifecycle.resume)
    assert (resumed.cluster.status, ids(resumed.cluster), resumed.created) == ("up", before, ())


@every_provisioner
def test_growing_and_shrinking_leave_the_other_nodes(bench):
    small = ids(bench.launch(nodes=2).cluster)
    grown = bench.launch(nodes=3)
    assert small.items() <= ids(grown.cluster).items()
    assert grown.created == (ids(grown.cluster)["train-worker-2"],)
    with pytest.raises(GuardError):
        bench.launch(nodes=2)
    assert bench.launch(force=("shrink",), nodes=2).removed == grown.created
    assert ids(bench.find()) == small


@every_provisioner
def test_a_lost_worker_is_replaced_under_its_name(bench):
    cluster = bench.launch().cluster
    lost = cluster.nodes[1]
    bench.provider().terminate_instances(lost.region, [lost])
    bench.context.sleep(0 if bench.description.traits.runs_on_control_machine else 600)
    assert bench.find().status == "degraded"
    record = bench.launch()
    assert ids(record.cluster) == {**ids(cluster), lost.name: record.created[0]}


@every_provisioner
def test_a_pinned_host_key_is_there_for_the_next_control_machine(bench):
    cluster = bench.launch(nodes=1).cluster
    lifecycle.pin_host_keys(bench.provider(), cluster, {cluster.head.id: KEY}, bench.context)
    bench.context.sleep(bench.provider().traits.read_lag)
    assert bench.find().head.host_key == KEY


@every_provisioner
def test_down_removes_one_cluster_whole_and_no_other(bench):
    bench.launch(nodes=2)
    neighbour = ids(bench.launch(name="train-2", nodes=1).cluster)
    listed = list_clusters(bench.provider(), bench.context).clusters
    assert [(cluster.name, len(cluster.nodes)) for cluster in listed] == [("train", 2), ("train-2", 1)]
    assert len(bench.do(terminate).removed) == 2
    assert (bench.find().status, ids(bench.find("train-2"))) == ("absent", neighbour)
    bench.do(lifecycle.stop, name="train-2")
    bench.do(terminate, name="train-2")
    assert bench.leftovers() == []
