"""On the head: which of the expected nodes Ray reports alive, and why the others are not."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...base.call import Call
from ...base.config import Config, load_config
from ...base.layout import Layout, write_json
from ...host import leases, service

# After this many failed starts in a row, more waiting is unlikely to help.
HOPELESS = 3
FIRST_WITH_TOKENS = (2, 52)


class View(NamedTuple):
    nodes: list[dict[str, Any]]
    # What Ray reports, including nodes that were not asked about.
    reported: list[dict[str, Any]]
    versions: dict[str, str]
    problems: list[str]
    warnings: list[str]

    @property
    def ready(self) -> bool:
        return all(node["alive"] for node in self.nodes)

    @property
    def failed(self) -> bool:
        return any(node["failed"] for node in self.nodes)


def wait(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Returns when all of `nodes` (by default the peers) are alive, one has failed for good, or after `timeout`."""
    layout = call.layout
    config = load_config(layout)
    deadline = time.monotonic() + call.args["timeout"]
    leases.renew_launch(layout)
    while True:
        view = look(layout, config, call.args.get("nodes") or config.peers, service.report(layout))
        if view.ready or view.failed or time.monotonic() >= deadline:
            break
        time.sleep(0.1)
    if view.ready:
        known = {node["ip"]: node["name"] for node in view.nodes}
        write_json(layout.ray_nodes, [{**node, "name": known.get(node["ip"], node["ip"])} for node in view.reported])
    result = {"ready": view.ready, "failed": view.failed, "nodes": view.nodes, "versions": view.versions}
    return {**result, "warnings": view.problems + view.warnings}


def look(layout: Layout, config: Config, expected: Sequence[Mapping[str, str]], report: dict[str, Any] | None) -> View:
    seen: dict[str, Any] = {}
    with suppress(OSError):
        seen = service.ask(layout, "ray", {"nodes": True})
    beats = dict(report["workers"]) if report else {}
    if report:
        beats[config.name] = {"ip": config.address, "ray": report["ray"]}
    reported = sorted(seen.get("nodes", []), key=lambda node: (node["ip"] != config.address, node["ip"]))
    versions = seen.get("versions", {})
    nodes = [_node(config, peer, beats.get(peer["name"]), reported, seen) for peer in expected]
    return View(nodes, reported, versions, _problems(seen), _warnings(versions, beats))


def explain_state(ray: Mapping[str, Any]) -> str:
    if ray["error"] and ray["state"] != "waiting":
        return f"Ray failed: {ray['error']}"
    return {
        "off": "Ray has not been started there. Launch again.",
        "starting": "Ray is starting",
        "waiting": "Ray is waiting for the head's port to answer",
        "running": "Ray runs there, and the head does not count it as alive. Can the head reach its ports?",
    }[ray["state"]]


def _node(
    config: Config,
    peer: Mapping[str, str],
    beat: Mapping[str, Any] | None,
    reported: list[dict[str, Any]],
    seen: Mapping[str, Any],
) -> dict[str, Any]:
    ip = beat["ip"] if beat else peer["ip"]
    found = [node for node in reported if node["ip"] == ip]
    ray = beat["ray"] if beat else None
    # For some seconds Ray still lists a raylet that was killed, alone or beside its successor.
    if len(found) == 1 and (ray is None or ray["state"] == "running"):
        return {**found[0], "name": peer["name"], "alive": True, "failed": False, "why": None}
    if seen.get("error"):
        why = f"Ray's head does not answer: {seen['error']}"
    elif ray is None:
        why = f"its skylet has not called. Is it up, and can it reach {config.address} on port {config.first_port}?"
    elif len(found) > 1:
        why = "Ray still lists an earlier raylet at its address"
    else:
        why = _mismatch(ray["versions"], seen.get("versions", {})) or explain_state(ray)
    failed = ray is not None and ray["failures"] >= HOPELESS
    return {"name": peer["name"], "ip": ip, "cpus": None, "gpus": None, "alive": False, "failed": failed, "why": why}


def _mismatch(own: Mapping[str, str], head: Mapping[str, str]) -> str | None:
    if not own or not head or (own["ray"], _release(own["python"])) == (head["ray"], _release(head["python"])):
        return None
    return (
        f"it has Ray {own['ray']} on Python {own['python']}, and the head has Ray {head['ray']} on Python "
        f"{head['python']}. Set `python` and `ray.version`, and see that `setup` installs no other Ray."
    )


def _problems(seen: Mapping[str, Any]) -> list[str]:
    running = seen.get("versions", {}).get("ray")
    if seen.get("installed", running) == running:
        return []
    return [f"Ray {running} is running, and {seen['installed'] or 'none'} is installed now. Launch again to repair it."]


def _warnings(head: Mapping[str, str], beats: Mapping[str, Any]) -> list[str]:
    if not head:
        return []
    pythons = {name: beat["ray"]["versions"].get("python", head["python"]) for name, beat in sorted(beats.items())}
    odd = [f"{name} has {python}" for name, python in pythons.items() if python != head["python"]]
    found = [f"The head has Python {head['python']}, but {', '.join(odd)}."] if odd else []
    if _release(head["ray"]) < FIRST_WITH_TOKENS:
        found.append(
            f"Ray {head['ray']} has no token authentication, so whoever reaches its ports can run code on the cluster. "
            f"Ray {FIRST_WITH_TOKENS[0]}.{FIRST_WITH_TOKENS[1]} and newer have it."
        )
    return found


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
