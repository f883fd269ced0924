"""What EC2 would refuse in a spec, said before any call."""

from __future__ import annotations

import re

from ..._provision.errors import RequestError
from ..._spec.model import ANY_REGION, ClusterSpec, NodeGroup
from .api import Api
from .network import needs_public_address
from .request import user_data
from .security_groups import MAX_RULES, wanted_rules
from .settings import AwsSettings

_REGION = re.compile(r"[a-z]{2,}(-[a-z]+)+-\d+")


def check_spec(api: Api, spec: ClusterSpec) -> None:
    """Raises RequestError for what EC2 would refuse. It makes no call."""
    for region in spec.regions:
        if region != ANY_REGION and not _REGION.fullmatch(region):
            raise RequestError(f"regions: {region} is not the name of an AWS region, such as us-east-1.")
    for zone in spec.zones:
        if not _REGION.fullmatch(zone[:-1]):
            raise RequestError(f"zones: {zone} is not the name of an availability zone, such as us-east-1a.")
        if spec.regions and not {zone[:-1], ANY_REGION} & set(spec.regions):
            raise RequestError(f"zones: {zone} is in none of the `regions`. Add {zone[:-1]} to them.")
    rules = len(wanted_rules(spec, "sg-own"))
    if rules > MAX_RULES and not AwsSettings.of(spec).security_groups:
        raise RequestError(f"`ports` and ssh.allow_from make {rules} rules, and a group holds {MAX_RULES}. Use ranges.")
    user_data(spec, spec.ssh.authorized_keys)
    for group in spec.groups:
        if AwsSettings.of(group).run_instances:
            _check_extra_parameters(api, spec, group)


def _check_extra_parameters(api: Api, spec: ClusterSpec, group: NodeGroup) -> None:
    from botocore.validate import ParamValidator

    extra = AwsSettings.of(group).run_instances
    shape = api.client("ec2", None).meta.service_model.operation_model("RunInstances").input_shape
    report = ParamValidator().validate({**extra, "MinCount": 1, "MaxCount": 1}, shape)
    if report.has_errors():
        raise RequestError(f"aws.run_instances is not valid for EC2: {report.generate_report()}")
    market = extra.get("InstanceMarketOptions", {})
    if not group.spot and ("SpotOptions" in market or market.get("MarketType") == "spot"):
        raise RequestError(f"aws.run_instances has spot options, and group {group.name} is not spot. Set `spot: true`.")
    if len(extra.get("NetworkInterfaces", ())) > 1 and needs_public_address(spec):
        raise RequestError(
            "EC2 gives no public address to an instance with several interfaces. Set ssh.internal_ips or aws.ssm."
        )
