"""The verb `status`. It writes nothing and starts nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..base.call import Call
from ..base.config import Config, load_config
from ..base.layout import Layout, read_json
from ..features import teardown
from ..features.autostop.policy import describe, load_policy
from ..features.outputs import declared
from ..features.ray import nodes
from ..host import boot, service
from ..host.runtime import Runtime


def status(call: Call[dict[str, Any]]) -> dict[str, Any]:
    layout = call.layout
    config = load_config(layout)
    halted = teardown.halt_reason(layout)
    # A fresh look waits for Ray, so settle for the last one where Ray hangs.
    report = None if halted else service.report(layout, look_at_autostop=True) or service.report(layout)
    ray = _ray(layout, report)
    view = nodes.look(layout, config, _expected(config, report), report) if config.is_head and report else None
    problems = _problems(report, ray, view) if not halted else []
    return {
        "cluster": config.cluster,
        "name": config.name,
        "role": config.role,
        "address": config.address,
        "first_port": config.first_port,
        "peers": list(config.peers),
        "halted": halted,
        "stop_reason": read_json(layout.stop_reason),
        "has_outputs": bool(declared.load(layout)),
        "daemon": report is not None,
        "service": boot.installed(layout) or "detached",
        "healthy": not halted and not problems,
        "problems": problems,
        "ray": ray,
        "nodes": view.nodes if view else [],
        "versions": Runtime(layout).versions() or ray["versions"],
        "token_path": str(layout.token),
        "shell_path": str(layout.root / "shell"),
        "autostop": report["autostop"] if report else describe(load_policy(layout)),
    }


def _expected(config: Config, report: dict[str, Any]) -> list[Mapping[str, str]]:
    """Where only the roles were applied, nobody has told the head of its workers but they themselves."""
    return [*config.peers, *([] if config.provider else report["workers"].values())]


def _ray(layout: Layout, report: dict[str, Any] | None) -> dict[str, Any]:
    wanted = read_json(layout.ray, {})
    seen = report["ray"] if report else {"state": "off", "error": None, "versions": {}}
    return {
        **{key: seen[key] for key in ("state", "error", "versions")},
        **{key: wanted.get(key) for key in ("address", "dashboard_port", "temp_dir")},
    }


def _problems(report: dict[str, Any] | None, ray: dict[str, Any], view: nodes.View | None) -> list[str]:
    if report is None:
        return ["skylet is not running, so autostop is not either. Launch again to start it."]
    found = list(report["problems"])
    if ray["state"] != "running":
        found.append(nodes.explain_state(ray))
    elif view:
        found += [f"{node['name']}: {node['why']}" for node in view.nodes if not node["alive"]] + view.problems
    if report["autostop"]["error"]:
        found.append(f"autostop failed: {report['autostop']['error']}")
    return found
