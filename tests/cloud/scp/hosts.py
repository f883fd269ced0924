"""Real hosts behind the stand-in's servers, wired as its security groups and firewalls say."""

from __future__ import annotations

import contextlib
import itertools
import shlex
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING

from tests.cloud.hosts.host import Host
from tests.cloud.hosts.network import GATEWAY, Opening, Wiring
from tests.cloud.scp.project import Project, Resource
from tests.cloud.scp.server import Scp
from tests.cloud.user_data import user_script

if TYPE_CHECKING:
    from tests.cloud.cloud import Cloud

POWERED = ("RUNNING", "STOPPING", "TERMINATING")


class Machines:
    """A host goes off when its server has stopped or ended, not when it is asked to."""

    def __init__(self, scp: Scp, cloud: Cloud) -> None:
        self.hosts: dict[str, Host] = {}
        self._project, self._cloud = scp.project, cloud
        # One worker, so that hosts see changes in the order that the API made them.
        self._worker = ThreadPoolExecutor(1)
        self._work: list[Future] = []
        scp.project.watchers.append(self._follow)

    def sync(self) -> None:
        for work in list(self._work):
            work.result()

    def close(self) -> None:
        self._project.watchers.remove(self._follow)
        self._worker.shutdown()
        self.sync()

    def _follow(self, _changed: Resource) -> None:
        servers = [each for each in self._project.all("server") if each.from_api and each["ip"]]
        wanted = {each.id: (each, each.state, wiring_of(self._project, each)) for each in servers}
        self._work.append(self._worker.submit(self._apply, wanted))

    def _apply(self, wanted: dict[str, tuple[Resource, str, Wiring]]) -> None:
        for server_id in [each for each in self.hosts if each not in wanted or wanted[each][1] == "TERMINATED"]:
            self.hosts.pop(server_id).destroy()
        for server_id, (server, state, wiring) in wanted.items():
            if state == "RUNNING" and server_id not in self.hosts:
                self.hosts[server_id] = self._install(server, wiring)
            if host := self.hosts.get(server_id):
                host.rewire(**vars(wiring))
                if state == "RUNNING":
                    host.start(wait=False)
                elif state not in POWERED and host.is_on:
                    host.stop()

    def _install(self, server: Resource, wiring: Wiring) -> Host:
        script = shlex.join(["bash", "-c", server.request["initialScript"]["initialScriptContent"]])
        # After sshd starts, so that the key is refused for a moment, as on SCP.
        once = f"[ -e /var/initial-script-ran ] || {{ {script}; touch /var/initial-script-ran; }}\n"
        # The test cloud's own key stands for the project's pair.
        pair = [self._cloud.public_key]
        return self._cloud.new_host(
            server["virtualServerName"],
            wiring,
            first_boot="\n".join(user_script(user, ssh_authorized_keys=pair) for user in ("root", "vmuser")),
            after_services=once,
        )


def wiring_of(project: Project, server: Resource) -> Wiring:
    """From the subnet, the group decides. From and to the internet, the gateway's firewall must agree."""
    gateways = {gateway.id for gateway in project.all("gateway")}
    firewalls = [each for each in project.all("firewall", server.parent.parent) if each["objectId"] in gateways]
    groups = [project.resources[member["securityGroupId"]] for member in server["securityGroupIds"]]

    def at_group(direction: str) -> list[Opening]:
        return [each for rule in _rules(project, groups, direction) for each in _openings(rule, "targetNetworks")]

    def at_firewall(direction: str, near: str, far: str) -> list[Opening]:
        rules = [rule for rule in _rules(project, firewalls, direction) if _covers(rule[near], server["ip"])]
        return [each for rule in rules for each in _openings(rule, far)]

    sources, destinations = "sourceIpAddresses", "destinationIpAddresses"
    ways_in = [Opening(server.parent["subnetCidrBlock"]), *at_firewall("IN", destinations, sources)]
    ways_out = _both(at_group("OUT"), at_firewall("OUT", sources, destinations))
    return Wiring(
        server["ip"],
        server.fields.get("natIp"),
        network=server["vpcId"],
        openings=_both(at_group("IN"), ways_in),
        direct=False,
        internet=Opening() in ways_out,
    )


def _rules(project: Project, owners: list[Resource], direction: str) -> list[Resource]:
    rules = (rule for owner in owners for rule in project.all("rule", owner))
    return [rule for rule in rules if rule.state == "ACTIVE" and rule["ruleDirection"] == direction]


def _covers(networks: list[str], address: str) -> bool:
    return any(ip_address(address) in ip_network(network) for network in networks)


def _openings(rule: Resource, side: str) -> Iterator[Opening]:
    for network in rule[side]:
        if rule["isAllService"]:
            yield Opening(network)
        for ports in rule["tcpServices"]:
            yield Opening(network, "tcp", int(ports.split("-")[0]), int(ports.split("-")[-1]))


def _both(inner: list[Opening], outer: list[Opening]) -> tuple[Opening, ...]:
    """What passes one of each."""
    passing = []
    for pair in itertools.product(inner, outer):
        wide, narrow = sorted((ip_network(each.source) for each in pair), key=lambda network: network.prefixlen)
        ranges = [each for each in pair if each.protocol == "tcp"]
        ports = ("tcp", max(each.from_port for each in ranges), min(each.to_port for each in ranges)) if ranges else ()
        if narrow.subnet_of(wide) and (not ports or ports[1] <= ports[2]):
            passing.append(Opening(str(narrow), *ports))
    return tuple(dict.fromkeys(passing))


@contextlib.contextmanager
def scp_with_hosts(cloud: Cloud) -> Iterator[tuple[Scp, Machines]]:
    scp = Scp(step=0.1)
    scp.project.public_addresses = (f"198.18.250.{number}" for number in itertools.cycle(range(1, 250)))
    with scp.serve(GATEWAY), contextlib.closing(Machines(scp, cloud)) as machines:
        # Hosts reach the API only through both layers, as they do the package index.
        cloud.site.router.internet_ports.add(int(scp.endpoint.rpartition(":")[2]))
        yield scp, machines
