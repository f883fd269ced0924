"""The project's zones and VPCs. We use them, and never make or change one."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass

from ..._provision.errors import ZoneError
from .client import Client
from .rules import FIREWALLS


@dataclass(frozen=True)
class Subnet:
    id: str
    cidr: str

    def holds(self, address: str | None) -> bool:
        return bool(address and ipaddress.ip_address(address) in ipaddress.ip_network(self.cidr, strict=False))


@dataclass(frozen=True)
class Network:
    """A VPC, with its public subnets and its gateway's firewall."""

    vpc_id: str
    subnets: tuple[Subnet, ...]
    firewall_id: str | None
    obstacle: str | None

    def subnets_of(self, addresses: Iterable[str | None]) -> list[Subnet]:
        """Returns the subnets that hold these addresses, or the first for a new cluster. Raises ZoneError if none."""
        if not self.subnets:
            raise ZoneError(f"VPC {self.vpc_id} has no public subnet. Add one in SCP's console.")
        used = list(addresses)
        return [subnet for subnet in self.subnets if any(map(subnet.holds, used))] or [self.subnets[0]]


def list_zones(client: Client) -> dict[str, str]:
    """Returns the IDs of the project's service zones, by name."""
    zones = client.items(f"/project/v3/projects/{client.credentials.project_id}/zones")
    return {zone["serviceZoneName"]: zone["serviceZoneId"] for zone in zones}


def list_networks(client: Client, zone_id: str) -> list[Network]:
    """Returns a zone's VPCs, each with the reason why it cannot be used, if there is one."""
    vpcs = client.items("/vpc/v2/vpcs", serviceZoneId=zone_id)
    subnets = client.items("/subnet/v2/subnets", subnetTypes="PUBLIC")
    gateways = {gateway["vpcId"]: gateway for gateway in client.items("/internet-gateway/v2/internet-gateways")}
    networks = []
    for vpc in sorted(vpcs, key=lambda vpc: vpc["vpcId"]):
        gateway = gateways.get(vpc["vpcId"], {})
        own = (each for each in subnets if each["vpcId"] == vpc["vpcId"] and each["subnetState"] == "ACTIVE")
        public = tuple(Subnet(*pair) for pair in sorted((each["subnetId"], each["subnetCidrBlock"]) for each in own))
        # A VPC has a firewall for each of its connections, so the gateway's is asked for by name.
        firewalls = client.items(FIREWALLS, objectId=gateway["internetGatewayId"]) if gateway else []
        firewall = firewalls[0] if firewalls else {}
        needs = {
            f"it is {vpc['vpcState']}": vpc["vpcState"] == "ACTIVE",
            "it has no public subnet": bool(public),
            "it has no attached internet gateway": gateway.get("internetGatewayState") == "ATTACHED",
            "its gateway has no working firewall": firewall.get("firewallState") in ("ACTIVE", "DEPLOYING"),
        }
        obstacle = next((lack for lack, is_met in needs.items() if not is_met), None)
        networks.append(Network(vpc["vpcId"], public, firewall.get("firewallId"), obstacle))
    return networks
