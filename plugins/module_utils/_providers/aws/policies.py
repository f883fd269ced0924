"""IAM policies: what a controller needs, and what a cluster's nodes need."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ..._provision import tags
from ..._spec.model import ClusterSpec
from .api import Json

ROLE_PATH = "/muster/"

_ECR_IMAGE = re.compile(r"(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/([^:@]+)")


def partition_of(region: str | None) -> str:
    return {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}.get(re.sub(r"[a-z]+-\d+$", "", region or ""), "aws")


def document(statements: Sequence[Json]) -> Json:
    return {"Version": "2012-10-17", "Statement": list(statements)}


def _allow(sid: str, service: str, actions: str, resources: Iterable[str] = ("*",), **conditions: Json) -> Json:
    named = [f"{service}:{action}" for action in actions.split()]
    statement = {"Sid": sid, "Effect": "Allow", "Action": named, "Resource": sorted(set(resources))}
    return {**statement, "Condition": conditions} if conditions else statement


def controller_statements(partition: str = "aws") -> list[Json]:
    """docs/iam-policy.json holds these. Those whose Sid starts with `Optional` serve one feature each."""
    arn = f"arn:{partition}"
    is_ours = {f"aws:ResourceTag/{tags.CLUSTER}": "false"}
    creations = ["RunInstances", "CreateSecurityGroup", "CreatePlacementGroup"]
    roles = [f"{arn}:iam::*:{kind}{ROLE_PATH}*" for kind in ("role", "instance-profile")]
    read = """DescribeImages DescribeInstanceAttribute DescribeInstanceTypeOfferings DescribeInstanceTypes
        DescribeInstances DescribePlacementGroups DescribeRegions DescribeRouteTables DescribeSecurityGroups
        DescribeSubnets DescribeVpcs"""
    change = "CreateTags DeleteTags ModifyInstanceAttribute StartInstances StopInstances TerminateInstances"
    change_group = "AuthorizeSecurityGroupIngress DeleteSecurityGroup RevokeSecurityGroupIngress"
    manage_roles = """AddRoleToInstanceProfile CreateInstanceProfile CreateRole DeleteInstanceProfile DeleteRole
        DeleteRolePolicy GetRolePolicy PassRole PutRolePolicy RemoveRoleFromInstanceProfile
        TagInstanceProfile TagRole"""
    return [
        _allow("Read", "ec2", read),
        _allow("FindStockImages", "ssm", "GetParameter", [f"{arn}:ssm:*::parameter/aws/service/*"]),
        _allow("Launch", "ec2", "RunInstances"),
        _allow("TagAtCreation", "ec2", "CreateTags", StringEquals={"ec2:CreateAction": creations}),
        _allow("ChangeOurInstances", "ec2", change, Null=is_ours),
        # EC2 checks a change of an instance's groups against the instance, which must be ours, and against each group.
        _allow("AttachGroups", "ec2", "ModifyInstanceAttribute", [f"{arn}:ec2:*:*:security-group/*"]),
        _allow("CreateGroup", "ec2", "CreateSecurityGroup"),
        _allow("ChangeOurGroups", "ec2", change_group, Null=is_ours),
        _allow("OptionalSpotPrices", "ec2", "DescribeSpotPriceHistory"),
        _allow("OptionalPrices", "pricing", "GetProducts"),
        _allow("OptionalQuotas", "servicequotas", "GetServiceQuota"),
        _allow(
            "OptionalFirstSpotUse",
            "iam",
            "CreateServiceLinkedRole",
            StringEquals={"iam:AWSServiceName": "spot.amazonaws.com"},
        ),
        _allow("OptionalStoppableSpot", "ec2", "CancelSpotInstanceRequests DescribeSpotInstanceRequests"),
        # What a spot request launches in place of a node has none of our tags, but still the node's profile.
        _allow(
            "OptionalStoppableSpotReplaced",
            "ec2",
            "TerminateInstances",
            StringEquals={"ec2:InstanceMarketType": "spot"},
            ArnLike={"ec2:InstanceProfile": f"{arn}:iam::*:instance-profile{ROLE_PATH}*"},
        ),
        _allow("OptionalPlacement", "ec2", "CreatePlacementGroup DescribeCapacityReservations"),
        _allow("OptionalPlacementDelete", "ec2", "DeletePlacementGroup", Null=is_ours),
        _allow("OptionalNodeRoles", "iam", manage_roles, roles),
        _allow("OptionalNodeRolesList", "iam", "ListRoles"),
        _allow("OptionalNodeRolesAttach", "ec2", "AssociateIamInstanceProfile", Null=is_ours),
        _allow("OptionalSessionManager", "ssm", "StartSession", Null={f"ssm:resourceTag/{tags.CLUSTER}": "false"}),
        _allow("OptionalSessionManagerSsh", "ssm", "StartSession", [f"{arn}:ssm:*::document/AWS-StartSSHSession"]),
        _allow("OptionalAdopt", "ec2", "CreateTags", Null={"aws:ResourceTag/ray-cluster-name": "false"}),
    ]


def node_statements(spec: ClusterSpec, partition: str) -> list[Json]:
    """The spec's buckets, its ECR repositories and Session Manager, and nothing else."""
    return [*_bucket_statements(spec, partition), *_registry_statements(spec, partition), *_agent_statements(spec)]


def ending_statements(cluster: str, partition: str) -> list[Json]:
    """For nodes that delete themselves through the API."""
    resources = [f"arn:{partition}:ec2:*:*:{kind}/*" for kind in ("instance", "spot-instances-request")]
    own = {f"aws:ResourceTag/{tags.CLUSTER}": cluster}
    return [
        _allow("EndOwnCluster", "ec2", "CancelSpotInstanceRequests TerminateInstances", resources, StringEquals=own)
    ]


def _bucket_statements(spec: ClusterSpec, partition: str) -> list[Json]:
    written = [*(m.source for m in spec.file_mounts if m.mode == "mount"), *(output.target for output in spec.outputs)]
    read = [*written, *(mount.source for mount in spec.file_mounts)]

    def arns(urls: Sequence[str]) -> list[str]:
        return [f"arn:{partition}:s3:::{url[5:].rstrip('/')}" for url in urls if url.startswith("s3://")]

    def objects(urls: Sequence[str]) -> list[str]:
        return [each for arn in arns(urls) for each in (arn, f"{arn}/*")]

    statements = [
        _allow("ListBuckets", "s3", "GetBucketLocation ListBucket", (arn.partition("/")[0] for arn in arns(read))),
        _allow("ReadObjects", "s3", "GetObject", objects(read)),
        _allow("WriteObjects", "s3", "AbortMultipartUpload DeleteObject PutObject", objects(written)),
    ]
    return [statement for statement in statements if statement["Resource"]]


def _registry_statements(spec: ClusterSpec, partition: str) -> list[Json]:
    matches = [_ECR_IMAGE.match(group.docker.image) for group in spec.groups if group.docker]
    repositories = [f"arn:{partition}:ecr:{match[2]}:{match[1]}:repository/{match[3]}" for match in matches if match]
    pull = _allow("PullImages", "ecr", "BatchCheckLayerAvailability BatchGetImage GetDownloadUrlForLayer", repositories)
    return [_allow("LogInToRegistry", "ecr", "GetAuthorizationToken"), pull] if repositories else []


def _agent_statements(spec: ClusterSpec) -> list[Json]:
    channels = "CreateControlChannel CreateDataChannel OpenControlChannel OpenDataChannel"
    agent = [_allow("RegisterAgent", "ssm", "UpdateInstanceInformation"), _allow("Sessions", "ssmmessages", channels)]
    return agent if spec.aws.ssm else []
