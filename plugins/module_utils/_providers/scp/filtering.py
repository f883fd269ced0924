"""What the two layers of filtering allow a cluster, and how they are brought to that."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ..._provision.types import Node
from ..._spec.model import ClusterSpec
from .client import ScpError
from .rules import Rule, RuleSet, WantedRule

ANYWHERE = ("0.0.0.0/0",)


def group_rules(spec: ClusterSpec, cidrs: Iterable[str]) -> list[WantedRule]:
    """Returns the rules of the cluster's security group."""
    inbound = [WantedRule("IN", remote, ports) for remote, ports in _open_ports(spec, with_ssh=True).items()]
    return [WantedRule("IN", tuple(cidrs)), *inbound, WantedRule("OUT", ANYWHERE)]


def firewall_rules(spec: ClusterSpec, node: Node) -> list[WantedRule]:
    """Returns one server's rules in the gateway's firewall. Each has its own, so that none depends on another."""
    opened = _open_ports(spec, with_ssh=not spec.ssh.internal_ips)
    inbound = [WantedRule("IN", remote, ports, node.id, node.internal_ip) for remote, ports in opened.items()]
    return [*inbound, WantedRule("OUT", ANYWHERE, (), node.id, node.internal_ip)]


def _open_ports(spec: ClusterSpec, with_ssh: bool) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Ports by the addresses that may reach them."""
    wanted = [(spec.ssh.allow_from or ANYWHERE, str(spec.ssh.port or 22))] if with_ssh else []
    wanted += [(ports.from_, str(ports)) for ports in spec.ports]
    opened: dict[tuple[str, ...], set[str]] = {}
    for remote, port in wanted:
        opened.setdefault(tuple(sorted(set(remote))), set()).add(port)
    return {remote: tuple(sorted(ports)) for remote, ports in opened.items()}


@dataclass(frozen=True)
class Change:
    """What one layer lacks, and what it has too much of."""

    layer: RuleSet
    missing: list[WantedRule]
    surplus: list[Rule]
    awaited: set[str]

    def __bool__(self) -> bool:
        return bool(self.missing or self.surplus)


def compare(layer: RuleSet, cluster: str, wanted: Iterable[WantedRule], spared: Collection[str] = ()) -> Change:
    """Compares a layer with the wanted rules. `spared` are the keys of servers that another launch may be adding."""
    missing = {wanted_rule.description(cluster): wanted_rule for wanted_rule in wanted}
    surplus, awaited = [], set()
    for rule in layer.ours(cluster):
        if rule.is_usable and rule.description in missing:
            del missing[rule.description]
            awaited |= set() if rule.state == "ACTIVE" else {rule.description}
        elif rule.server not in spared:
            surplus.append(rule)
    return Change(layer, list(missing.values()), surplus, awaited | missing.keys())


def apply(cluster: str, changes: Sequence[Change]) -> None:
    """Adds rules and then removes others, so that SSH is never cut off. On ScpError it takes the new rules back."""
    begun = []
    try:
        for change in changes:
            change.layer.remove([rule for rule in change.surplus if not rule.is_usable])
            begun.append(change)
            change.layer.add(cluster, change.missing)
            if change.awaited:
                change.layer.wait_until_active(cluster, change.awaited)
    except ScpError as cause:
        _undo(cluster, reversed(begun), cause)
        raise
    for change in reversed(changes):
        change.layer.remove([rule for rule in change.surplus if rule.is_usable])


def _undo(cluster: str, changes: Iterable[Change], cause: ScpError) -> None:
    failures = []
    for change in changes:
        added = {wanted_rule.description(cluster) for wanted_rule in change.missing}
        try:
            change.layer.remove([rule for rule in change.layer.ours(cluster) if rule.description in added])
        except ScpError as error:
            failures.append(f"New rules may be left in {change.layer.owner_id}: {error}.")
    if failures:
        # Not a CleanupError, which would end the rollback before it reached the servers.
        raise ScpError(f"{cause}. {' '.join(failures)} The next launch or down removes them") from cause
