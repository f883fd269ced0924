"""Autostop's command on the head: stops or deletes the workers, and then the head itself.

A server that shuts itself down is not known to stop being billed, so this goes through the API. It is copied to the
head with the modules that it imports, which therefore use Python 3.9's standard library and each other, nothing else.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import servers
from .client import Client, ScpError
from .rules import FIREWALLS, Rule, RuleSet, server_key
from .signing import Credentials

SETTINGS_FILE = "scp.json"
FORMAT = 1
TIMEOUT = 600


@dataclass(frozen=True)
class Target:
    cluster: str
    zone_id: str
    firewall_id: str
    head_id: str


def main(action: str) -> str | None:
    """The reason for a failure, which is what SystemExit takes."""
    settings = json.loads(Path(SETTINGS_FILE).read_text(encoding="utf-8"))
    if settings["format"] > FORMAT:
        return f"{SETTINGS_FILE} was written by a newer muster.cluster. Set autostop again."
    try:
        ACTIONS[action](
            Client(Credentials(**settings["credentials"]), lambda _line: None), Target(**settings["target"])
        )
    except ScpError as error:
        return f"{error}. Check that the access key is active and allowed from this server's public address."
    return None


def check(client: Client, target: Target) -> None:
    client.get(f"{servers.SERVER_DETAILS}/{target.head_id}")


def stop(client: Client, target: Target) -> None:
    # The head stays up if a worker does, so that autostop can try again.
    servers.request_all(client, servers.STOP, _workers(client, target), TIMEOUT)
    servers.request_all(client, servers.STOP, [target.head_id], TIMEOUT)


def terminate(client: Client, target: Target) -> None:
    firewall = RuleSet(client, f"{FIREWALLS}/{target.firewall_id}")
    head = server_key(target.head_id)

    def remove_rules(which: Callable[[Rule], bool]) -> None:
        try:
            firewall.remove([rule for rule in firewall.ours(target.cluster) if which(rule)])
        except ScpError as error:
            # Rules cost nothing and `down` finds them; servers must go whatever happens here.
            client.progress(str(error))

    remove_rules(lambda rule: rule.server != head)
    servers.request_all(client, servers.DELETE, _workers(client, target), TIMEOUT)
    remove_rules(lambda rule: rule.direction == "IN")
    servers.request_all(client, servers.DELETE, [target.head_id], TIMEOUT)
    # The head reaches the API through its last rule, and may be gone before this call is.
    remove_rules(lambda _rule: True)


def _workers(client: Client, target: Target) -> list[str]:
    ids = (item["virtualServerId"] for item in servers.list_ours(client, target.zone_id, target.cluster))
    return [server_id for server_id in ids if server_id != target.head_id]


ACTIONS = {"check": check, "stop": stop, "terminate": terminate}
