"""The parameters of one RunInstances call. Nothing here calls AWS."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._provision import tags
from ..._provision.types import Batch, ProvisionConfig
from ..._spec.model import merge_mappings
from . import autostop
from .api import Json, tag_list
from .images import Image
from .network import needs_public_address
from .offers import Reservation
from .roles import profile_reference
from .user_data import user_data
from .user_tags import user_tags

_ONE_TIME_SPOT = {
    "MarketType": "spot",
    "SpotOptions": {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"},
}
_STOPPABLE_SPOT = {
    "MarketType": "spot",
    "SpotOptions": {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"},
}


@dataclass(frozen=True)
class LaunchResources:
    image: Image
    subnet: str
    groups: Sequence[str]
    profile: str | None
    placement_group: str | None
    reservation: Reservation | None
    stoppable_spot: bool
    resource_tags: Mapping[str, str]  # of all that is made for the cluster


def instance_tags(config: ProvisionConfig, batch: Batch, resources: LaunchResources) -> dict[str, str]:
    spec, spot = config.spec, batch.offer.spot
    terminate, keep_disks = autostop.deletes_itself(config), autostop.holds_results(config)
    marks = {
        tags.SELF_DELETING: autostop.deletion_mark(terminate, keep_disks, spot, not spot or resources.stoppable_spot),
        tags.STOPPABLE: "yes" if resources.stoppable_spot else "",
    }
    own = {**batch.tags, **{key: value for key, value in marks.items() if value}}
    return {"Name": f"{spec.name}-{batch.group.name}", **resources.resource_tags, **user_tags(spec), **own}


def run_instances_request(config: ProvisionConfig, batch: Batch, resources: LaunchResources) -> Json:
    """Our defaults, then `aws.run_instances`, then what must hold whatever that says."""
    extra = batch.group.aws.run_instances
    request = merge_mappings(merge_mappings(_defaults(batch, resources), extra), _fixed(config, batch, resources))
    request["BlockDeviceMappings"] = _disks(batch, resources.image, extra.get("BlockDeviceMappings", ()))
    request["NetworkInterfaces"] = _interfaces(config, resources, extra.get("NetworkInterfaces") or [{}])
    return request


def _defaults(batch: Batch, resources: LaunchResources) -> Json:
    # With a hop limit of 1, the token would not reach a container on a bridged network.
    request: Json = {"MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2}}
    if resources.profile:
        request["IamInstanceProfile"] = profile_reference(resources.profile)
    if resources.placement_group:
        request["Placement"] = {"GroupName": resources.placement_group}
    if resources.reservation and resources.reservation.serves(batch.offer.instance_type, batch.offer.spot):
        target = {"CapacityReservationId": resources.reservation.id}
        request["CapacityReservationSpecification"] = {"CapacityReservationTarget": target}
        if resources.reservation.is_block:
            request["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
    return request


def _fixed(config: ProvisionConfig, batch: Batch, resources: LaunchResources) -> Json:
    own = instance_tags(config, batch, resources)
    is_one_time = batch.offer.spot and not resources.stoppable_spot
    power_off_deletes = is_one_time or own.get(tags.SELF_DELETING) == tags.BY_POWER_OFF
    kinds = ["volume", "network-interface", *(["spot-instances-request"] if resources.stoppable_spot else [])]
    attached = tag_list({"Name": own["Name"], **resources.resource_tags})
    which = hashlib.sha256(f"{batch.group.name} {batch.indices[0]}".encode()).hexdigest()[:16]
    return {
        "ImageId": resources.image.id,
        "InstanceType": batch.offer.instance_type,
        "MinCount": len(batch.indices),
        "MaxCount": len(batch.indices),
        "ClientToken": f"{config.launch_id}-{which}",
        "UserData": user_data(config.spec, config.public_keys),
        "InstanceInitiatedShutdownBehavior": "terminate" if power_off_deletes else "stop",
        "TagSpecifications": [
            {"ResourceType": "instance", "Tags": tag_list(own)},
            *({"ResourceType": kind, "Tags": attached} for kind in kinds),
        ],
        **({"InstanceMarketOptions": _ONE_TIME_SPOT if is_one_time else _STOPPABLE_SPOT} if batch.offer.spot else {}),
    }


def _disks(batch: Batch, image: Image, extra: Sequence[Mapping[str, Any]]) -> list[Json]:
    usual = {"VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    disks = {image.root_device: {"DeviceName": image.root_device, "Ebs": {**usual, "VolumeSize": batch.offer.disk_gb}}}
    for disk in extra:
        device = disk.get("DeviceName", image.root_device)
        disks[device] = merge_mappings(disks.get(device, {"Ebs": usual} if "Ebs" in disk else {}), disk)
    return list(disks.values())


def _interfaces(config: ProvisionConfig, resources: LaunchResources, extra: Sequence[Mapping[str, Any]]) -> list[Json]:
    # With no need for a public address the subnet's own setting decides, since it may be the only way out.
    public = {"AssociatePublicIpAddress": True} if needs_public_address(config.spec) else {}
    usual = {"Groups": list(resources.groups), "DeleteOnTermination": True, **public}
    return [{"DeviceIndex": index, **usual, **own, "SubnetId": resources.subnet} for index, own in enumerate(extra)]
