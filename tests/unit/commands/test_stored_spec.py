"""What a control machine takes from the spec on the head, when it is given only a name."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._clusters import stored_spec
from ansible_collections.muster.cluster.plugins.module_utils._providers.registry import describe
from ansible_collections.muster.cluster.plugins.module_utils._provision import tags
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, GroupRecord, Node
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import SPEC_WRITE
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import read_inputs
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec, spec_to_mapping
from ansible_collections.muster.cluster.plugins.plugin_utils._commands import stored
from ansible_collections.muster.cluster.plugins.plugin_utils._commands.prepare import registry_passwords
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.part import Launch
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.plan import Role, plan

from tests.job_nodes import FolderNode

APPLIED = {
    "name": "train",
    "provider": "aws",
    "nodes": 3,
    "workdir": "/home/ann/project",
    "outputs": {"/home/ann/results": "out"},
    "aws": {"profile": "ann"},
    "run": "python train.py",
}
CLUSTER = ClusterInfo("train", "aws", "up")


@pytest.fixture
def head(tmp_path):
    node = FolderNode(tmp_path / "head")
    resolved = stored.Resolved(parse_spec(APPLIED), has_files=True)
    assert stored.store_spec(session(tmp_path / "ann"), node.client, resolved, stored.Record())
    return node.client


def session(state_dir, **variables):
    inputs = read_inputs({"muster_name": "train", "muster_provider": "aws", **variables}, "/")
    warnings = []
    reporter = SimpleNamespace(warn=warnings.append, warnings=warnings)
    return SimpleNamespace(inputs=inputs, context=Context(run_process, state_dir=state_dir), reporter=reporter)


def by_name(user, record, cluster=CLUSTER):
    return stored.resolve(user, user.inputs.resolve(), cluster, record)


def test_the_control_machine_that_launched_it_gets_the_applied_spec_with_its_paths(head, tmp_path):
    resolved = by_name(session(tmp_path / "ann"), stored.read_record(head))
    assert (resolved.spec.node_count, resolved.spec.run, resolved.has_files) == (3, None, True)


def test_another_control_machine_uses_neither_the_paths_nor_the_profile(head, tmp_path):
    resolved = by_name(session(tmp_path / "bob"), stored.read_record(head))
    assert (resolved.spec.node_count, resolved.has_files) == (3, False)
    assert "aws" not in spec_to_mapping(resolved.spec)


def test_naming_one_path_does_not_bring_in_the_others(head, tmp_path):
    bob = session(tmp_path / "bob", muster_workdir="/home/bob/project")
    resolved = by_name(bob, stored.read_record(head))
    assert (resolved.spec.workdir, resolved.spec.outputs, resolved.has_files) == ("/home/bob/project", (), True)
    assert "outputs" in bob.reporter.warnings[0]


def test_a_head_cannot_name_a_path_a_command_or_a_credential_for_the_control_machine(head, tmp_path):
    forged = {
        "workdir": "/home/ann/.ssh",
        "ssh": {"proxy_command": "anything"},
        "secrets": ["AWS_SECRET_ACCESS_KEY"],
        "run": "anything",
        "provider": "local",
        "name": "another",
    }
    head.call(SPEC_WRITE, {"spec": {**stored.read_record(head).spec, **forged}})
    resolved = by_name(session(tmp_path / "ann"), stored.read_record(head))
    spec = resolved.spec
    assert (resolved.has_files, spec.ssh.proxy_command, spec.secrets, spec.run) == (False, None, (), None)
    assert (spec.name, spec.provider) == ("train", "aws")


def test_with_no_stored_spec_the_cluster_keeps_the_shape_that_its_tags_show(tmp_path):
    groups = (GroupRecord("head", 1), GroupRecord("gpu", 2))
    cluster = ClusterInfo(
        "train", "aws", "up", nodes=(Node("i-1", "train", "gpu", 1, "running", spot=True),), groups=groups
    )
    spec = by_name(session(tmp_path), stored.Record(), cluster).spec
    assert [(group.name, group.count, group.spot) for group in spec.groups] == [("head", 1, False), ("gpu", 2, True)]


def test_a_head_cannot_have_a_key_sent_to_it(tmp_path):
    node = FolderNode(tmp_path / "head")
    node.client.call(SPEC_WRITE, {"spec": {"name": "train", "provider": "scp", "scp": {"head_credentials": True}}})
    located = parse_spec({"name": "train", "provider": "scp"})
    assert "scp" not in spec_to_mapping(
        parse_spec(stored_spec.completed(stored.read_record(node.client).spec, located))
    )


def test_only_the_user_names_the_variable_of_a_registrys_password(tmp_path):
    context = Context(run_process, state_dir=tmp_path)
    by_name_alone = parse_spec({"name": "train"})
    assert stored_spec.own_password_variables(by_name_alone, context) == []
    docker = {"image": "private/image", "login": {"username": "ann", "password_env": "REGISTRY_KEY"}}
    stored_spec.own_password_variables(parse_spec({"name": "train", "docker": docker}), context)
    assert stored_spec.own_password_variables(by_name_alone, context) == ["REGISTRY_KEY"]


def test_a_password_variable_that_only_a_stored_spec_names_is_in_no_plan(tmp_path):
    docker = {"image": "private/image", "login": {"username": "ann", "password_env": "KEY"}}
    spec, head = (
        parse_spec({"name": "train", "provider": "aws", "docker": docker}),
        Node("i-1", "train", "head", 0, "running"),
    )
    context = Context(run_process, state_dir=tmp_path, environ={"KEY": "hunter2"})
    user = SimpleNamespace(context=context, controls=SimpleNamespace(secrets={}))

    def password(located):
        launch = Launch(spec, replace(CLUSTER, nodes=(head,)), tmp_path, passwords=registry_passwords(user, located))
        return plan(launch, head).parts[Role.DOCKER_INIT].password

    assert password(parse_spec({"name": "train", "provider": "aws"})) is None
    assert password(spec) == "hunter2"


@pytest.mark.parametrize(
    "forged",
    [
        {"aws": {"instance_profile": "administrator"}},
        {"workers": {"new": {"nodes": 1, "aws": {"instance_profile": "administrator"}}}, "nodes": None},
        {"file_mounts": {"/loot": "s3://payroll"}},
        {"outputs": {"s3://payroll": "out"}},
    ],
)
def test_a_head_cannot_have_its_rights_widened(head, forged):
    tagged = {tags.RIGHTS: describe("aws").rights_digest(parse_spec(APPLIED))}
    cluster = replace(CLUSTER, nodes=(Node("i-1", "train", "head", 0, "running", tags=tagged),))
    record = stored.read_record(head)
    stored_spec.check_rights(record, cluster)
    edited = {key: value for key, value in {**record.spec, **forged}.items() if value}
    with pytest.raises(MusterError, match="Launch the cluster from its file"):
        stored_spec.check_rights(stored.Record(edited), cluster)
