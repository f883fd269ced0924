"""IAM's decision: what a call must be allowed, on which resources, and whether statements allow it.

By the IAM User Guide's "Policy evaluation logic" and the Service Authorization Reference for EC2 and IAM. Only the
condition keys below exist here, and an unknown operator is an error, so that no statement passes by being ignored.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tests.cloud.aws.account import Account
from tests.cloud.aws.calls import Call, Json
from tests.cloud.aws.resources import Instance, PlacementGroup

KIND_OF_PREFIX = {"i": "instance", "sg": "security-group", "vol": "volume", "sir": "spot-instances-request"}
KIND_OF_PREFIX["pg"] = "placement-group"
CREATED_BY = {
    "RunInstances": ("instance", "volume", "network-interface"),
    "CreateSecurityGroup": ("security-group",),
    "CreatePlacementGroup": ("placement-group",),
}
ID_PARAMETERS = ("InstanceId", "InstanceIds", "GroupId", "Groups", "Resources", "SpotInstanceRequestIds")
OPERATORS = {
    "StringEquals": lambda actual, wanted: actual == wanted,
    "StringNotEquals": lambda actual, wanted: actual != wanted,
    "StringLike": lambda actual, wanted: actual is not None and fnmatchcase(actual, wanted),
    "ArnLike": lambda actual, wanted: actual is not None and fnmatchcase(actual, wanted),
    "Null": lambda actual, wanted: (actual is None) == (wanted == "true"),
}


class Need(NamedTuple):
    permission: str
    resource: str
    keys: dict[str, str]


def allows(statements: Sequence[Json], need: Need) -> bool:
    return {statement["Effect"] for statement in statements if _covers(statement, need)} == {"Allow"}


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _covers(statement: Json, need: Need) -> bool:
    return (
        any(fnmatchcase(need.permission.lower(), action.lower()) for action in _listed(statement["Action"]))
        and any(fnmatchcase(need.resource, resource) for resource in _listed(statement["Resource"]))
        and all(
            any(OPERATORS[operator](need.keys.get(key), value) for value in _listed(values))
            for operator, conditions in statement.get("Condition", {}).items()
            for key, values in conditions.items()
        )
    )


def needs(account: Account, call: Call) -> list[Need]:
    if not call.permissions:
        return []
    permission, params = call.permissions[0], call.params
    if call.service == "s3":
        path = "/".join(part for part in (params["Bucket"], params["Key"]) if part)
        return [Need(permission, f"arn:aws:s3:::{path}{'/*' if call.action == 'DeleteObjects' else ''}", {})]
    if call.service == "ec2" and not call.is_read:
        return list(_of_ec2(account, call))
    if call.service == "iam":
        return list(_of_iam(account, call))
    if call.action == "GetParameter":
        return [Need(permission, f"arn:aws:ssm:{call.region}::parameter{params['Name']}", {})]
    return [Need(permission, "*", {})]


def _of_ec2(account: Account, call: Call) -> Iterator[Need]:
    params, permission = call.params, f"ec2:{call.action}"
    base = f"arn:aws:ec2:{call.region}:{account.account_id}:"
    tagged = {each["ResourceType"]: each.get("Tags", []) for each in params.get("TagSpecifications", [])}
    for kind in dict.fromkeys([*CREATED_BY.get(call.action, ()), *tagged]):
        keys = {f"aws:RequestTag/{tag['Key']}": tag["Value"] for tag in tagged.get(kind, ())}
        yield Need(permission, f"{base}{kind}/*", keys)
        if kind in tagged:
            yield Need("ec2:CreateTags", f"{base}{kind}/*", {**keys, "ec2:CreateAction": call.action})
    ids = [name for parameter in ID_PARAMETERS for name in _listed(params.get(parameter, []))]
    if call.action == "DeletePlacementGroup":
        ids = [each.id for each in account.all(PlacementGroup, call.region) if each.name == params["GroupName"]]
    for name in ids:
        # EC2 says that something is missing before it looks at the tags that it would have.
        if name in account.resources or params.get("DryRun"):
            kind = KIND_OF_PREFIX[name.partition("-")[0]]
            yield Need(permission, f"{base}{kind}/{name}", _keys_of(account, name))
    if call.action == "RunInstances":
        yield Need(permission, f"arn:aws:ec2:{call.region}::image/{params.get('ImageId')}", {})
        yield Need(permission, f"{base}subnet/subnet-any", {})
        yield Need(permission, f"{base}security-group/sg-any", {})
    if call.action == "CreateSecurityGroup":
        yield Need(permission, f"{base}vpc/{params.get('VpcId')}", {})
    if call.action not in CREATED_BY and not ids and call.action != "DeletePlacementGroup":
        yield Need(permission, "*", {})
    profile = params.get("IamInstanceProfile", {})
    if role := profile and account.moto.role_of_profile(profile.get("Name") or profile["Arn"].rpartition("/")[2]):
        yield Need("iam:PassRole", _iam_arn(account, "role", role), {})


def _keys_of(account: Account, resource_id: str) -> dict[str, str]:
    resource = account.resources.get(resource_id)
    keys = {f"aws:ResourceTag/{key}": value for key, value in resource.tags.items()} if resource else {}
    if isinstance(resource, Instance):
        keys["ec2:InstanceMarketType"] = "spot" if resource.spot else "on-demand"
        if resource.profile:
            keys["ec2:InstanceProfile"] = _iam_arn(account, "instance-profile", resource.profile)
    return keys


def _of_iam(account: Account, call: Call) -> Iterator[Need]:
    params, action = call.params, call.action
    keys = {}
    if "InstanceProfileName" in params:
        kind, name = "instance-profile", params["InstanceProfileName"]
    elif "RoleName" in params:
        kind, name = "role", params["RoleName"]
        states_it = action in ("CreateRole", "PutRolePermissionsBoundary")
        if boundary := params.get("PermissionsBoundary") if states_it else account.moto.boundary_of_role(name):
            keys["iam:PermissionsBoundary"] = boundary
    elif action == "CreatePolicy":
        kind, name = "policy", params["PolicyName"]
    else:
        yield Need(f"iam:{action}", params.get("PolicyArn", "*"), {})
        return
    is_new = action in ("CreateRole", "CreateInstanceProfile", "CreatePolicy")
    arn = _iam_arn(account, kind, name, params.get("Path", "/") if is_new else None)
    for permission in call.permissions:
        is_passed = permission == "iam:PassRole"
        yield Need(permission, _iam_arn(account, "role", params["RoleName"]) if is_passed else arn, keys)


def _iam_arn(account: Account, kind: str, name: str, path: str | None = None) -> str:
    """What does not exist has no path, so a statement that names one does not cover it."""
    return f"arn:aws:iam::{account.account_id}:{kind}{path or account.moto.path_of(kind, name)}{name}"
