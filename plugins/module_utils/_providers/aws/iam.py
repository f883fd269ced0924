"""The calls to IAM. A role and its instance profile have one name, and go together."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..._base.parallel import together
from . import policies
from .api import Api, Json, tag_list

# The names of a role's inline policies.
NODES, ENDING, CONTROLLER = "nodes", "ending", "controller"
GONE, THERE, DENIED = ("NoSuchEntity",), ("EntityAlreadyExists",), ("AccessDenied",)
_TRUST = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}


def role_name(cluster: str) -> str:
    """Within IAM's 64 characters, and unlike any name that a person would choose."""
    return f"muster-{cluster[:48]}-{hashlib.sha256(cluster.encode()).hexdigest()[:8]}"


def call(api: Api, action: str, **params: Any) -> Json:
    return api.patiently("IAM to catch up", lambda: api.call("iam", None, action, **params), limit=30)


def create_role(api: Api, cluster: str, tags: Mapping[str, str]) -> None:
    """The role is made first and deleted last, so listing roles finds whatever is left."""
    name, trust = role_name(cluster), json.dumps(policies.document([_TRUST]))
    created = {"Path": f"{policies.ROLE_PATH}{cluster}/", "Tags": tag_list(tags)}
    call(api, "CreateRole", ok=THERE, RoleName=name, AssumeRolePolicyDocument=trust, **created)
    call(api, "CreateInstanceProfile", ok=THERE, InstanceProfileName=name, **created)
    # A profile holds one role, so the limit means that it has ours.
    call(api, "AddRoleToInstanceProfile", ok=("LimitExceeded", *THERE), InstanceProfileName=name, RoleName=name)


def list_roles(api: Api, cluster: str | None) -> dict[str, str]:
    """Our roles' names, by cluster."""
    prefix = policies.ROLE_PATH + (f"{cluster}/" if cluster else "")
    roles = api.pages("iam", None, "ListRoles", "Roles", PathPrefix=prefix)
    found = {role["RoleName"]: role["Path"].removeprefix(policies.ROLE_PATH).rstrip("/") for role in roles}
    return {owner: name for name, owner in found.items() if name == role_name(owner)}


def delete_role(api: Api, name: str) -> None:
    def delete_profile() -> None:
        # An absent profile has no path, so a policy that names ours denies this. DeleteRole fails if it is there.
        which = {"InstanceProfileName": name}
        removed = call(api, "RemoveRoleFromInstanceProfile", ok=(*GONE, *DENIED), RoleName=name, **which)
        if removed.get("Error") not in DENIED:
            call(api, "DeleteInstanceProfile", ok=GONE, **which)

    together(delete_profile, *(partial(delete_policy, api, name, policy) for policy in (NODES, ENDING, CONTROLLER)))
    call(api, "DeleteRole", ok=GONE, RoleName=name)


def put_policy(api: Api, role: str, policy: str, document: Json) -> None:
    call(api, "PutRolePolicy", RoleName=role, PolicyName=policy, PolicyDocument=json.dumps(document))


def read_policy(api: Api, role: str, policy: str) -> Json | None:
    return call(api, "GetRolePolicy", ok=GONE, RoleName=role, PolicyName=policy).get("PolicyDocument")


def delete_policy(api: Api, role: str, policy: str) -> None:
    call(api, "DeleteRolePolicy", ok=GONE, RoleName=role, PolicyName=policy)
