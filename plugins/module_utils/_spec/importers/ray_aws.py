"""The AWS parts of a Ray launcher file: `provider`, and each node type's `node_config`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..syntax.compound import Script
from ..syntax.report import Sourced
from ..syntax.scalars import TEXT
from ..syntax.shapes import ListOf, split_commas
from ..syntax.tree import LinedMapping, to_python
from .section import ImportContext, Section, Tree, checked, each

_IDS = ListOf(TEXT, split_commas)
_ROOT_DEVICES = ("/dev/sda1", "/dev/xvda")
# What every root disk of ours has, so asking for it needs no parameter.
_USUAL_ROOT = {"VolumeType": "gp3", "DeleteOnTermination": True, "Encrypted": True}


@dataclass
class NodeConfig:
    group: Tree = field(default_factory=dict)
    # Ray sets these for each node type, and we set them for the cluster.
    subnets: Sourced | None = None
    security_groups: Sourced | None = None
    tags: Tree = field(default_factory=dict)
    user_data: Sourced | None = None


def read_provider(provider: Section, tree: Tree) -> None:
    """Adds the file's `provider` section to the tree."""
    tree["regions"] = provider.take("region")
    tree["zones"] = provider.take("availability_zone")
    tree["ssh"]["internal_ips"] = provider.take("use_internal_ips")
    group = provider.section("security_group")
    tree["ports"] = [port for rule in each(group.take("IpPermissions")) if (port := _port(rule))] or None
    group.warn({"GroupName": "the cluster gets a group of its own; to use yours, set `aws.security_groups`"})
    group.finish()
    provider.warn(
        {
            "cloudwatch": "the CloudWatch agent is not set up; install it in `host_setup`",
            "aws_credentials": "is not used; credentials come from your environment or `aws.profile`",
        }
    )


def _port(item: Sourced) -> Tree | None:
    rule = Section(item.value, item.origin)
    first, last = rule.read("FromPort", TEXT), rule.read("ToPort", TEXT)
    ranges = [Section(entry.value, entry.origin).take("CidrIp") for entry in each(rule.take("IpRanges"))]
    if str(rule.read("IpProtocol", TEXT)).lower() not in ("tcp", "6") or not ranges:
        item.origin.warn("is not opened: `ports` takes TCP from addresses; use `aws.security_groups` for other rules")
        return None
    rule.finish()
    return {"port": Sourced(f"{'1' if first == '0' else first}-{last}", item.origin), "from": ranges}


def read_node_config(config: Section, context: ImportContext) -> NodeConfig:
    """Converts one node type's `node_config`."""
    if config.has("LaunchTemplate") and not (config.has("InstanceType") and config.has("ImageId")):
        config.at("LaunchTemplate").fail("its type and image would be replaced; add InstanceType and ImageId beside it")
    extra = LinedMapping()
    profile = config.section("IamInstanceProfile")
    names = [profile.take("Arn"), profile.take("Name")]
    profile.finish()
    found = NodeConfig(
        group={
            "instance_type": config.take("InstanceType"),
            "image": _image(config.take("ImageId")),
            "disk_gb": _disks(config, extra, keep_size="disk_gb" not in context.stronger),
            "spot": _market(config, extra),
            "aws": {"instance_profile": names[0] or names[1], "run_instances": Sourced(extra, config.place)},
        },
        subnets=config.take("SubnetIds") or config.take("SubnetId"),
        security_groups=config.take("SecurityGroupIds") or config.take("SecurityGroups"),
        tags=_tags(config.take("TagSpecifications")),
        user_data=config.take("UserData"),
    )
    _read_interfaces(config.take("NetworkInterfaces"), found, extra)
    if "spot" in context.stronger and not context.stronger["spot"]:
        extra.pop("InstanceMarketOptions", None)
    config.warn(dict.fromkeys(("MinCount", "MaxCount"), "has no effect; `min_workers` gives the count"))
    config.warn({"InstanceInitiatedShutdownBehavior": "has no effect; `autostop.down` decides it"})
    extra.update({key: item.value for key, item in config.rest()})
    extra.lines.update(getattr(config.table, "lines", {}))
    return found


def _read_interfaces(interfaces: Sourced | None, found: NodeConfig, extra: LinedMapping) -> None:
    """Their subnet and groups decide where the cluster goes, so they become settings of the cluster."""
    for item in each(interfaces):
        interface = Section(item.value, item.origin)
        subnet = interface.take("SubnetId")
        if subnet and found.subnets and subnet.value != found.subnets.value:
            subnet.origin.fail("is a second subnet, and a cluster lives in one subnet")
        found.subnets = found.subnets or subnet
        found.security_groups = found.security_groups or interface.take("Groups")
        extra.setdefault("NetworkInterfaces", []).append({key: value.value for key, value in interface.rest()})


def _image(item: Sourced | None) -> Sourced | None:
    if item and str(item.value).lower() == "latest_dlami":
        item.origin.warn("the default image is used: Ubuntu LTS, or a GPU image on a GPU type")
        return None
    return item


def _disks(config: Section, extra: LinedMapping, *, keep_size: bool) -> Sourced | None:
    """The root disk's size. Mappings that ask for more than that also go to EC2 as they are."""
    mappings = config.take("BlockDeviceMappings")
    size, is_usual, passed = None, True, []
    for item in each(mappings):
        device = Section(item.value, item.origin)
        volume = device.section("Ebs")
        if device.read("DeviceName", TEXT) in _ROOT_DEVICES:
            size = volume.take("VolumeSize")
            rest = to_python({key: item.value for part in (device, volume) for key, item in part.rest()})
            is_usual &= all(_USUAL_ROOT.get(key) == value for key, value in rest.items())
            passed.append(device.table if keep_size else {**device.table, "Ebs": {**volume.table, "VolumeSize": None}})
        else:
            is_usual = False
            passed.append(device.table)
    if not is_usual:
        extra["BlockDeviceMappings"] = passed
    return size


def _market(config: Section, extra: LinedMapping) -> str | None:
    market = config.section("InstanceMarketOptions")
    is_spot = market.table.get("MarketType") == "spot"
    if is_spot:
        market.take("MarketType")
    if rest := {key: item.value for key, item in market.rest() if item.value}:
        extra["InstanceMarketOptions"] = rest
    return "true" if is_spot else None


def _tags(specifications: Sourced | None) -> Tree:
    tags = {}
    for item in each(specifications):
        specification = Section(item.value, item.origin)
        specification.take("ResourceType")
        for entry in each(specification.take("Tags")):
            tag = Section(entry.value, entry.origin)
            tags[tag.read("Key", TEXT) or ""] = tag.take("Value") or Sourced("", entry.origin)
            tag.finish()
        specification.finish()
    return tags


def share_settings(configs: Sequence[NodeConfig], tree: Tree) -> None:
    """Gives the cluster what Ray keeps for each node type."""
    subnets = [config.subnets for config in configs if config.subnets]
    common = list(checked(subnets[0], _IDS) or ()) if subnets else []
    for item in subnets[1:]:
        if not (common := [name for name in common if name in (checked(item, _IDS) or ())]):
            item.origin.fail("shares no subnet with the other node types, and a cluster lives in one subnet")
    groups = [config.security_groups for config in configs if config.security_groups]
    names = [name for item in groups for name in checked(item, _IDS) or ()]
    tree["aws"] = {"subnets": common or None, "security_groups": names or None}
    tree["tags"] = {key: item for config in configs for key, item in config.tags.items()} or None

    _warn_if_uneven([config.subnets for config in configs], "all nodes use a subnet that every node type allows")
    _warn_if_uneven([config.security_groups for config in configs], "all nodes get the groups of every node type")
    for key, item in (tree["tags"] or {}).items():
        if any(key not in config.tags or config.tags[key].value != item.value for config in configs):
            item.origin.warn("differs between node types; all nodes get this tag")
    if groups:
        groups[0].origin.warn("no group is created, so these must admit SSH and all traffic between the nodes")


def _warn_if_uneven(items: Sequence[Sourced | None], what_happens: str) -> None:
    given = [item for item in items if item]
    if given and any(item is None or item.value != given[0].value for item in items):
        given[0].origin.warn(f"differs between node types; {what_happens}")


def user_data_command(configs: Sequence[NodeConfig]) -> str | None:
    """Returns the file's user data as a setup command, if it is one shell script for all nodes."""
    scripts = [checked(config.user_data, Script()) for config in configs]
    can_run = len(set(scripts)) == 1 and bool(re.match(r"#!.*\b(ba)?sh\b", scripts[0] or ""))
    for item in (config.user_data for config in configs if config.user_data):
        item.origin.warn(
            "runs as root in `host_setup`, and not at first boot"
            if can_run
            else "is not run, since it is not the same shell script on every node; put its commands in `host_setup`"
        )
    return f"sudo -n bash -c {shlex.quote(scripts[0])}" if can_run else None
