"""The role and instance profile that we make for one cluster. Both have one name, and go together."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._base.parallel import in_parallel, together
from ..._provision.errors import ClusterConflictError, DeniedError, ProvisionError
from ..._provision.types import Node, ProvisionConfig
from ..._spec.model import ClusterSpec, NodeGroup
from . import policies
from .api import Api, Json, tag_list
from .security_groups import resource_tags

_NODE_POLICY, _CONTROLLER_POLICY = "nodes", "controller"
_GONE, _THERE = ("NoSuchEntity",), ("EntityAlreadyExists",)
_TRUST = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}


def role_name(cluster: str) -> str:
    """Within IAM's 64 characters, and unlike any name that a person would choose."""
    return f"muster-{cluster[:48]}-{hashlib.sha256(cluster.encode()).hexdigest()[:8]}"


def wanted_policies(config: ProvisionConfig) -> dict[str, Json]:
    partition = policies.partition_of(config.region)
    statements = {
        _NODE_POLICY: policies.node_statements(config.spec, partition),
        _CONTROLLER_POLICY: policies.controller_statements(partition) if config.controls_clusters else [],
    }
    return {name: policies.document(some) for name, some in statements.items() if some}


def profile_for(config: ProvisionConfig, group: NodeGroup) -> str | None:
    """The user's profile, else the one that the group's nodes have, else ours if the spec needs any right."""
    siblings = (node.details.get("profile") for node in config.existing if node.group == group.name)
    own = role_name(config.spec.name) if wanted_policies(config) else None
    return group.aws.instance_profile or next(filter(None, siblings), None) or own


def needs_own_role(config: ProvisionConfig) -> bool:
    return any(profile_for(config, group) == role_name(config.spec.name) for group in config.spec.groups)


def profile_reference(profile: str) -> Json:
    return {"Arn" if profile.startswith("arn:") else "Name": profile}


def ensure_role(api: Api, config: ProvisionConfig) -> None:
    """The role is made first and deleted last, so listing roles finds whatever is left."""
    name = role_name(config.spec.name)
    created = {"Path": f"{policies.ROLE_PATH}{config.spec.name}/", "Tags": tag_list(resource_tags(config.spec))}

    def make_profile() -> None:
        _iam(api, "CreateInstanceProfile", ok=_THERE, InstanceProfileName=name, **created)
        # A profile holds one role, so the limit means that it has ours.
        _iam(api, "AddRoleToInstanceProfile", ok=("LimitExceeded", *_THERE), InstanceProfileName=name, RoleName=name)

    trust = json.dumps(policies.document([_TRUST]))
    try:
        _iam(api, "CreateRole", ok=_THERE, RoleName=name, AssumeRolePolicyDocument=trust, **created)
        puts = [partial(_put_policy, api, name, *policy) for policy in wanted_policies(config).items()]
        together(make_profile, *puts)
    except DeniedError as error:
        # IAM has no regions, so another region would not help.
        raise ProvisionError(f"The nodes need a role. {error} Or name your own as aws.instance_profile.") from error


def update_role(api: Api, config: ProvisionConfig, nodes: Sequence[Node], check: bool) -> bool:
    """Gives a profile to nodes that have none, and makes our role's rights those that the spec needs."""
    name, wanted = role_name(config.spec.name), wanted_policies(config)
    profiles = {group.name: profile_for(config, group) for group in config.spec.groups}
    lacking = [node for node in nodes if profiles[node.group] and not node.details["profile"]]
    stale = []
    if name in profiles.values():
        # A launch that does not ask for a controller's rights leaves them: its jobs depend on them.
        managed = dict.fromkeys((_NODE_POLICY, *wanted))
        stale = [policy for policy in managed if _read_policy(api, name, policy) != wanted.get(policy)]
    if not check:
        if any(policy in wanted for policy in stale) or any(profiles[node.group] == name for node in lacking):
            ensure_role(api, config)
        if _NODE_POLICY in stale and _NODE_POLICY not in wanted:
            _iam(api, "DeleteRolePolicy", ok=_GONE, RoleName=name, PolicyName=_NODE_POLICY)
        in_parallel(lambda node: _associate(api, node, profiles[node.group] or name), lacking)
    return bool(stale or lacking)


def check_same_profiles(spec: ClusterSpec, nodes: Sequence[Node]) -> None:
    stated = {group.name: group.aws.instance_profile for group in spec.groups}
    for node in nodes:
        wanted, actual = (stated.get(node.group) or "").rpartition("/")[2], node.details["profile"]
        if wanted and actual and wanted != actual:
            raise ClusterConflictError(
                f"{node.label} has the instance profile {actual}, not {wanted}. Replace it in the EC2 "
                "console, restore the earlier aws.instance_profile, or take the cluster down and launch again."
            )


def list_roles(api: Api, cluster: str | None) -> dict[str, str]:
    """Our roles' names, by cluster."""
    prefix = policies.ROLE_PATH + (f"{cluster}/" if cluster else "")
    roles = api.pages("iam", None, "ListRoles", "Roles", PathPrefix=prefix)
    found = {role["RoleName"]: role["Path"].removeprefix(policies.ROLE_PATH).rstrip("/") for role in roles}
    return {owner: name for name, owner in found.items() if name == role_name(owner)}


def delete_role(api: Api, name: str) -> None:
    def delete_profile() -> None:
        _iam(api, "RemoveRoleFromInstanceProfile", ok=_GONE, InstanceProfileName=name, RoleName=name)
        _iam(api, "DeleteInstanceProfile", ok=_GONE, InstanceProfileName=name)

    deletes = [
        partial(_iam, api, "DeleteRolePolicy", ok=_GONE, RoleName=name, PolicyName=policy)
        for policy in (_NODE_POLICY, _CONTROLLER_POLICY)
    ]
    together(delete_profile, *deletes)
    _iam(api, "DeleteRole", ok=_GONE, RoleName=name)


def _iam(api: Api, action: str, **params: Any) -> Json:
    return api.patiently("IAM to catch up", lambda: api.call("iam", None, action, **params), limit=30)


def _put_policy(api: Api, role: str, policy: str, document: Json) -> None:
    _iam(api, "PutRolePolicy", RoleName=role, PolicyName=policy, PolicyDocument=json.dumps(document))


def _read_policy(api: Api, role: str, policy: str) -> Json | None:
    return _iam(api, "GetRolePolicy", ok=_GONE, RoleName=role, PolicyName=policy).get("PolicyDocument")


def _associate(api: Api, node: Node, profile: str) -> None:
    request = {"InstanceId": node.id, "IamInstanceProfile": profile_reference(profile)}
    api.patiently(
        f"instance profile {profile}",
        lambda: api.ec2(node.region, "AssociateIamInstanceProfile", ok=("IncorrectState",), **request),
    )
