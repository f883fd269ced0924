"""The network between the tests and the hosts. The tests' own namespace is the router, with nftables for its rules."""

import ipaddress
import itertools
import subprocess
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# Where hosts find the cloud's services, and where the control machine's connections come from.
GATEWAY = "198.19.0.1"
# Where the connections of hosts with no public address come from, on their way out.
NAT_ADDRESS = "198.19.0.2"
PUBLIC_ADDRESSES = "198.18.0.0/16"
# Plain hosts are here, and can reach the private addresses of every VPC, as over a VPN.
SITE = "site"


class Opening(NamedTuple):
    """Lets connections in. The source is a CIDR block, or a name in some hosts' `groups`."""

    source: str = "0.0.0.0/0"
    protocol: str = "-1"
    from_port: int | None = None
    to_port: int | None = None


@dataclass(frozen=True)
class Wiring:
    private_ip: str
    public_ip: str | None = None
    """Translated by the router: it is on no interface of the host."""
    network: str = SITE
    """Private addresses work within one network."""
    groups: tuple[str, ...] = ()
    openings: tuple[Opening, ...] = (Opening(),)
    direct: bool = True
    """Whether the control machine can reach the private address."""
    internet: bool = True
    """Whether it can reach package indexes, the registry and public addresses. The AWS API is always in reach."""
    cluster_ip: str | None = None
    """A second address, and then the only one at which other hosts can reach it."""
    unplugged: bool = False

    @property
    def addresses(self) -> list[str]:
        return [self.private_ip, *filter(None, [self.cluster_ip])]


def run_commands(program: list[str], lines: Iterable[str]) -> None:
    done = subprocess.run(program, input="\n".join(lines) + "\n", text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{program[0]} failed: {done.stderr}")


def ip(*lines: str) -> None:
    run_commands(["ip", "-batch", "-"], lines)


class Router:
    _cables = itertools.count(1)

    def __init__(self) -> None:
        self.internet_ports: set[int] = set()
        self._wirings: dict[object, Wiring] = {}
        self._lock = threading.Lock()
        try:
            ip(f"address add {GATEWAY}/32 dev lo", f"route add {PUBLIC_ADDRESSES} dev nowhere src {GATEWAY}")
        except RuntimeError as error:
            raise RuntimeError(f"Only one test cloud at a time can have hosts in one tests/isolate: {error}") from None
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def close(self) -> None:
        run_commands(["nft", "-f", "-"], ["table ip cloud", "delete table ip cloud"])
        ip(f"route del {PUBLIC_ADDRESSES}", f"address del {GATEWAY}/32 dev lo")

    def plug(self, pid: int, wiring: Wiring) -> str:
        """Gives that process's namespace an eth0. The cable and its routes go when the namespace does."""
        cable = f"host{next(self._cables)}"
        routes = [f"route replace {address}/32 dev {cable} src {GATEWAY}" for address in wiring.addresses]
        ip(f"link add {cable} up type veth peer name eth0 netns {pid}", *routes)
        return cable

    def update(self, host: object, wiring: Wiring | None) -> None:
        with self._lock:
            if wiring is None:
                self._wirings.pop(host, None)
            else:
                self._wirings[host] = wiring
            run_commands(["nft", "-f", "-"], _rule_set(list(self._wirings.values()), self.internet_ports))


def interface_script(wiring: Wiring) -> str:
    """Run on the host."""
    lines = ["link set lo up", "link set eth0 up", *(f"address add {a}/32 dev eth0" for a in wiring.addresses)]
    lines.append(f"route add default via {GATEWAY} dev eth0 onlink src {wiring.private_ip}")
    if wiring.cluster_ip:
        cluster_network = ipaddress.IPv4Network(f"{wiring.cluster_ip}/16", strict=False)
        lines.append(f"route add {cluster_network} via {GATEWAY} dev eth0 onlink src {wiring.cluster_ip}")
    return "ip -batch - <<END\n" + "\n".join(lines) + "\nEND\n"


def _set(items: Iterable[object]) -> str:
    # nftables has no empty set, and nothing has the address or port 0.
    return "{ " + ", ".join(map(str, [0, *dict.fromkeys(items)])) + " }"


def _rule_set(hosts: list[Wiring], internet_ports: set[int]) -> list[str]:
    public = [host for host in hosts if host.public_ip]
    everyone = _set(address for host in hosts for address in host.addresses)
    unplugged = _set(address for host in hosts if host.unplugged for address in host.addresses)
    translate = [f"ip daddr {host.public_ip} dnat to {host.private_ip}" for host in public]
    cut = [
        f"ip saddr {unplugged} drop",
        f"ip daddr {unplugged} drop",
        # A connection to an address that a stop took away hangs, as it does on EC2.
        f"ct status dnat ct original ip daddr != {_set(host.public_ip for host in public)} drop",
    ]
    inbound = [*cut, "ct state established,related accept", *(r for host in hosts for r in _inbound(host, hosts))]
    offline = [host for host in hosts if not host.internet]
    leaves_the_cloud = f"ip daddr != {PUBLIC_ADDRESSES} oifname nowhere ip protocol tcp"
    chains = {
        "nat hook prerouting priority -100": translate,
        "nat hook output priority -100": translate,
        "nat hook postrouting priority 100": [
            f"ct status dnat ip saddr {host.private_ip} snat to {host.public_ip or NAT_ADDRESS}" for host in hosts
        ],
        "filter hook output priority 0": [*inbound, f"ip daddr {everyone} drop"],
        "filter hook forward priority 0": [*inbound, f"{leaves_the_cloud} reject with tcp reset", "drop"],
        "filter hook input priority 0": [*cut, *(_offline(host, internet_ports) for host in offline)],
    }
    lines = ["table ip cloud", "delete table ip cloud", "table ip cloud {"]
    for number, (kind, rules) in enumerate(chains.items()):
        lines += [f"chain chain{number} {{", f"type {kind};", *rules, "}"]
    return [*lines, "}"]


def _offline(host: Wiring, internet_ports: set[int]) -> str:
    """A private subnet swallows packets, so that clients wait for their time-out. A site's firewall refuses them."""
    verdict = "reject with tcp reset" if host.network == SITE else "drop"
    return f"ip saddr {host.private_ip} tcp dport {_set(internet_ports)} {verdict}"


def _inbound(host: Wiring, hosts: list[Wiring]) -> list[str]:
    """Every sender is known, so each opening becomes a list of them: those from inside, and those through NAT."""
    rules = []
    for opening in host.openings:
        neighbours = [other for other in hosts if other.network in (host.network, SITE)]
        inside = [other.addresses[-1] for other in neighbours if _admits(opening, other.addresses[-1], other.groups)]
        outside = [o.private_ip for o in hosts if o.internet and _admits(opening, o.public_ip or NAT_ADDRESS, ())]
        controller = [GATEWAY] if _admits(opening, GATEWAY, ()) else []
        ways = [
            (f"ct status dnat ip daddr {host.private_ip}", outside + controller),
            (f"ct original ip daddr {host.addresses[-1]}", inside),
            (f"ct original ip daddr {host.private_ip}", controller if host.direct else []),
        ]
        rules += [f"{way} ip saddr {_set(senders)} {_traffic(opening)} accept" for way, senders in ways if senders]
    return rules


def _admits(opening: Opening, address: str, groups: tuple[str, ...]) -> bool:
    if "/" not in opening.source:
        return opening.source in groups
    return ipaddress.ip_address(address) in ipaddress.ip_network(opening.source)


def _traffic(opening: Opening) -> str:
    if opening.protocol in ("tcp", "udp"):
        return f"{opening.protocol} dport {opening.from_port}-{opening.to_port}"
    return "" if opening.protocol == "-1" else f"ip protocol {opening.protocol}"
