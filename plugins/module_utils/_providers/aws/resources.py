"""What we make on AWS besides instances: a security group, placement groups, spot requests and a role."""

from __future__ import annotations

from ..._base.parallel import in_parallel, together
from ..._provision import tags
from ..._provision.errors import DeniedError
from ..._provision.types import ProvisionConfig, Resource
from . import iam, security_groups, spot
from .api import Api, Json, tag_list, tags_of
from .description import READ_LAG
from .instances import ours
from .roles import Roles
from .settings import AwsSettings

_GROUP, _PLACEMENT, _ROLE = "security group", "placement group", "role and instance profile"
_SPOT_REQUEST = "spot request"


def placement_group_name(config: ProvisionConfig) -> str | None:
    """Returns the placement group to launch in. Ours is named after its zone, since a group has only one."""
    stated = AwsSettings.of(config.spec).placement_group
    return f"muster-{config.spec.name}-{config.zone}" if stated is True else stated or None


class Resources:
    """Creates, lists and deletes a cluster's resources, including new ones that listings do not show yet."""

    def __init__(self, api: Api, roles: Roles) -> None:
        self._api = api
        self._known: set[Resource] = set()  # made by this process, which a listing may not show yet
        self._node_roles = roles
        self.clusters_with_role: set[str] = set()  # as their instances show

    def ensure_group(self, config: ProvisionConfig, vpc: str) -> str:
        name = config.spec.name
        known = [each for each in list(self._known) if (each.kind, each.region) == (_GROUP, config.region)]
        if known:
            return known[0].id
        group_id = security_groups.ensure_group(self._api, config.spec, config.region, vpc)
        self._known.add(Resource(name, _GROUP, group_id, config.region, holds_nodes=True))
        return group_id

    def forget_group(self, region: str | None) -> None:
        self._known -= {each for each in list(self._known) if (each.kind, each.region) == (_GROUP, region)}

    def ensure_placement_group(self, config: ProvisionConfig) -> None:
        name = placement_group_name(config) or ""
        own_tags = tag_list(security_groups.resource_tags(self._api, config.spec))
        self._api.ec2(
            config.region,
            "CreatePlacementGroup",
            ok=("InvalidPlacementGroup.Duplicate",),
            GroupName=name,
            Strategy="cluster",
            TagSpecifications=[{"ResourceType": "placement-group", "Tags": own_tags}],
        )
        self._known.add(Resource(config.spec.name, _PLACEMENT, name, config.region))

    def query(self, region: str | None, cluster: str | None) -> list[Resource]:
        if region:
            groups, requests = together(lambda: self._groups(region, cluster), lambda: self._requests(region, cluster))
            listed = [*requests, *groups]
        else:
            listed = self._roles(cluster)
        made = [*self._known, *(Resource(name, _ROLE, iam.role_name(name)) for name in list(self._node_roles.made))]
        known = [each for each in made if each.region == region and cluster in (None, each.cluster)]
        return list(dict.fromkeys((*listed, *known)))

    def delete(self, resource: Resource) -> None:
        api, region = self._api, resource.region
        # For something that we have just made, "not found" may mean "not yet".
        is_new = resource in self._known
        if resource.kind == _ROLE:
            self._node_roles.delete(resource.cluster)
        elif resource.kind == _SPOT_REQUEST:
            spot.delete_request(api, region, resource.id)
        elif resource.kind == _GROUP:
            self._delete(region, "DeleteSecurityGroup", "InvalidGroup.NotFound", is_new, GroupId=resource.id)
        else:
            self._delete(region, "DeletePlacementGroup", "InvalidPlacementGroup.Unknown", is_new, GroupName=resource.id)
        self._known.discard(resource)

    def _delete(self, region: str | None, action: str, gone: str, is_new: bool, **which: str) -> None:
        if "Error" in self._api.ec2(region, action, ok=(gone,), **which) and is_new:
            self._api.context.sleep(READ_LAG)
            self._api.ec2(region, action, ok=(gone,), **which)

    def _requests(self, region: str, cluster: str | None) -> list[Resource]:
        found = spot.orphaned_requests(self._api, region, cluster)
        return [Resource(owner, _SPOT_REQUEST, request, region, orphaned=True) for request, owner in found.items()]

    def _groups(self, region: str, cluster: str | None) -> list[Resource]:
        def describe(action: str) -> list[Json]:
            return list(self._api.pages("ec2", region, action, action.removeprefix("Describe"), Filters=ours(cluster)))

        groups, placements = in_parallel(describe, ("DescribeSecurityGroups", "DescribePlacementGroups"))
        # The name must be ours too: a user's own group may carry copies of an instance's tags.
        return [
            *(
                Resource(owner, _GROUP, group["GroupId"], region, holds_nodes=True)
                for group in groups
                if group["GroupName"] == security_groups.group_name(owner := tags_of(group)[tags.CLUSTER])
            ),
            *(
                Resource(owner, _PLACEMENT, group["GroupName"], region)
                for group in placements
                if group["GroupName"][:-1] == f"muster-{(owner := tags_of(group)[tags.CLUSTER])}-{region}"
            ),
        ]

    def _roles(self, cluster: str | None) -> list[Resource]:
        try:
            return [Resource(owner, _ROLE, iam.role_name(owner)) for owner in self._node_roles.list(cluster)]
        except DeniedError:
            # Most users have no rights in IAM, and then have made nothing there.
            known = [name for name in self.clusters_with_role if cluster == name]
            return [Resource(name, _ROLE, iam.role_name(name)) for name in known]
