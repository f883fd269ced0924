"""Room for instances: a zone's capacity, quotas, placement groups and reservations."""

from tests.cloud.aws import catalog
from tests.cloud.aws.account import Account, serves
from tests.cloud.aws.calls import ApiError, Call, Json
from tests.cloud.aws.listing import filtered, page, tag_list, tags_at_creation
from tests.cloud.aws.resources import Instance, PlacementGroup, Reservation


def room_in_quota(account: Account, region: str, instance_type: str, spot: bool, needed: int) -> int | None:
    """How many more of the type the quota allows, if it has a limit. Raises if that is fewer than needed."""
    code = catalog.quota_code(instance_type, spot)
    limit = account.quota(region, code) if code else None
    if limit is None:
        return None
    live = [instance for instance in account.all(Instance, region) if instance.takes_capacity]
    used = sum(catalog.vcpus(i.instance_type) for i in live if catalog.quota_code(i.instance_type, i.spot) == code)
    room = (limit - used) // catalog.vcpus(instance_type)
    if room < needed and spot:
        raise ApiError("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
    if room < needed:
        raise ApiError("VcpuLimitExceeded", f"You have requested more vCPU capacity than your limit of {limit} allows")
    return room


def room_in_zone(account: Account, zone: str, instance_type: str, spot: bool, needed: int) -> int | None:
    """Each key of `account.capacity` that covers these instances caps how many such can be up at once."""
    live = [i for i in account.all(Instance, zone[:-1]) if i.takes_capacity and not i.reservation_id]
    rooms = [
        account.capacity[key] - sum(key in _capacity_keys(i.zone, i.instance_type, i.spot) for i in live)
        for key in _capacity_keys(zone, instance_type, spot)
        if key in account.capacity
    ]
    if rooms and min(rooms) < needed:
        message = f"We currently do not have sufficient {instance_type} capacity in the zone you requested ({zone})."
        raise ApiError("InsufficientInstanceCapacity", message)
    return min(rooms, default=None)


def _capacity_keys(zone: str, instance_type: str, spot: bool) -> list[str | tuple[str, str]]:
    places = (zone, zone[:-1])
    return [*places, *((place, kind) for place in places for kind in (instance_type, "spot" if spot else "on-demand"))]


def free_slots(account: Account, reservation: Reservation) -> int:
    return reservation.count - sum(
        i.reservation_id == reservation.id and i.takes_capacity for i in account.all(Instance)
    )


def reservation_for(account: Account, call: Call, zone: str, instance_type: str) -> Reservation | None:
    wanted = call.params.get("CapacityReservationSpecification", {})
    market = call.params.get("InstanceMarketOptions", {}).get("MarketType")
    target = wanted.get("CapacityReservationTarget", {}).get("CapacityReservationId")
    needed = call.params["MinCount"]
    if target:
        reservation = account.find(Reservation, call, [target])[0]
        if (reservation.zone, reservation.instance_type) != (zone, instance_type):
            raise ApiError("InvalidParameterValue", f"The attributes of {target} do not match the instance's")
        if market != ("capacity-block" if reservation.is_block else None):
            raise ApiError("InvalidParameterCombination", f"The market type does not suit {target}")
        if free_slots(account, reservation) < needed:
            raise ApiError("ReservationCapacityExceeded", f"{target} does not have sufficient available capacity")
        return reservation
    preference = wanted.get("CapacityReservationPreference", "open")
    if market or preference == "none":
        return None
    for reservation in account.all(Reservation, call.region):
        matches = (reservation.zone, reservation.instance_type) == (zone, instance_type) and not reservation.targeted
        if matches and free_slots(account, reservation) >= needed:
            return reservation
    if preference == "capacity-reservations-only":
        raise ApiError("ReservationCapacityExceeded", "There is no compatible reservation with available capacity")
    return None


@serves("ec2", "CreateCapacityReservation")
def create_reservation(account: Account, call: Call) -> Json:
    reservation = account.add(
        Reservation,
        "cr",
        call,
        zone=call.params["AvailabilityZone"],
        instance_type=call.params["InstanceType"],
        count=call.params["InstanceCount"],
        targeted=call.params.get("InstanceMatchCriteria") == "targeted",
    )
    return {"CapacityReservation": _describe_reservation(account, reservation)}


def _describe_reservation(account: Account, reservation: Reservation) -> Json:
    return {
        "CapacityReservationId": reservation.id,
        "AvailabilityZone": reservation.zone,
        "InstanceType": reservation.instance_type,
        "InstancePlatform": "Linux/UNIX",
        "Tenancy": "default",
        "State": "active",
        "TotalInstanceCount": reservation.count,
        "AvailableInstanceCount": free_slots(account, reservation),
        "InstanceMatchCriteria": "targeted" if reservation.targeted else "open",
        "ReservationType": "capacity-block" if reservation.is_block else "default",
    }


@serves("ec2", "DescribeCapacityReservations")
def describe_reservations(account: Account, call: Call) -> Json:
    ids = call.params.get("CapacityReservationIds")
    found = account.find(Reservation, call, ids) if ids else account.visible(Reservation, call)
    fields = {"instance-type": lambda r: r.instance_type, "availability-zone": lambda r: r.zone}
    listed, more = page(account, call, filtered(call, found, {**fields, "state": lambda _: "active"}), smallest=1)
    return {"CapacityReservations": [_describe_reservation(account, item) for item in listed], **more}


def placement_group(account: Account, call: Call, name: str) -> PlacementGroup:
    for group in account.visible(PlacementGroup, call):
        if group.name == name:
            return group
    raise ApiError("InvalidPlacementGroup.Unknown", f"The placement group '{name}' is unknown.")


def members(account: Account, group: PlacementGroup) -> list[Instance]:
    instances = [instance for instance in account.all(Instance, group.region) if instance.state != "terminated"]
    return [instance for instance in instances if instance.request.get("Placement", {}).get("GroupName") == group.name]


def _describe_placement_group(group: PlacementGroup) -> Json:
    names = {"GroupId": group.id, "GroupName": group.name}
    return {**names, "State": "available", "Strategy": group.strategy, "Tags": tag_list(group.tags)}


@serves("ec2", "CreatePlacementGroup")
def create_placement_group(account: Account, call: Call) -> Json:
    name = call.params["GroupName"]
    if any(group.name == name for group in account.all(PlacementGroup, call.region)):
        raise ApiError("InvalidPlacementGroup.Duplicate", f"The placement group '{name}' already exists.")
    tags = tags_at_creation(call, "placement-group")["placement-group"]
    group = account.add(PlacementGroup, "pg", call, name=name, strategy=call.params["Strategy"], tags=tags)
    return {"PlacementGroup": _describe_placement_group(group)}


@serves("ec2", "DeletePlacementGroup")
def delete_placement_group(account: Account, call: Call) -> Json:
    group = placement_group(account, call, call.params["GroupName"])
    if members(account, group):
        raise ApiError("InvalidPlacementGroup.InUse", f"The placement group '{group.name}' is in use.")
    del account.resources[group.id]
    return {}


@serves("ec2", "DescribePlacementGroups")
def describe_placement_groups(account: Account, call: Call) -> Json:
    named = [placement_group(account, call, name) for name in call.params.get("GroupNames", [])]
    fields = {"group-name": lambda g: g.name, "strategy": lambda g: g.strategy, "state": lambda _: "available"}
    groups = filtered(call, named or account.visible(PlacementGroup, call), fields, lambda group: group.tags)
    return {"PlacementGroups": [_describe_placement_group(group) for group in groups]}
