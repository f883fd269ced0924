"""What autostop is set to on this node, and the verb that sets it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...base.call import Call
from ...base.config import Config, check_membership, load_config
from ...base.errors import SkyletError
from ...base.layout import Layout, read_json, write_json
from ...host import service
from ...host.service import daemon_fingerprint
from ...protocol.core import ErrorKind
from . import power

BEFORE_SECONDS = 300


class Policy(NamedTuple):
    idle: float | None = None
    down: bool = False
    max_lifetime: float | None = None
    before: str | None = None
    before_timeout: float = BEFORE_SECONDS
    ssh: bool = False
    # `stop`, `terminate` and `as_root`. None on a machine that is not ours to power off.
    power_off: Mapping[str, Any] | None = None

    @property
    def enabled(self) -> bool:
        return self.idle is not None or self.max_lifetime is not None

    @property
    def can_keep_disk(self) -> bool:
        """Where one command does both, the provider has been told what it does, and the node has no say."""
        return not self.power_off or self.power_off["stop"] != self.power_off["terminate"]


def policy_path(layout: Layout) -> Path:
    return layout.root / "autostop.json"


def load_policy(layout: Layout) -> Policy:
    return _policy(read_json(policy_path(layout), {}))


def arm(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Sets `autostop` if it is given, and answers with what the daemon then goes by."""
    layout, stated = call.layout, call.args.get("autostop")
    check_membership(layout, call.args.get("cluster"))
    if stated is None:
        report = service.report(layout)
        return {"changed": False, "autostop": report["autostop"] if report else describe(load_policy(layout))}
    if layout.halted.exists():
        raise SkyletError("this node is stopped. Start the cluster, then set autostop.", ErrorKind.HALTED)
    check(layout, load_config(layout), stated)
    if call.args.get("check"):
        # The command for powering off is known only once the provider has been told.
        changed = _policy(stated)._replace(power_off=None) != load_policy(layout)._replace(power_off=None)
        return {"changed": changed, "autostop": describe(_policy(stated))}

    changed = store(layout, stated)
    if service.report(layout) is None:
        service.ensure(layout, daemon_fingerprint(layout))
    take_over_from_boot_timer(layout)
    return {"changed": changed, "autostop": service.ask(layout, "daemon", {"look_at_autostop": True})["autostop"]}


def check(layout: Layout, config: Config, stated: Mapping[str, Any]) -> None:
    """Nobody will be watching when the timer fires, so find out now whether it can work."""
    policy = _policy(stated)
    if not policy.enabled:
        return
    if policy.power_off:
        power.check(layout, stated["power_off"], policy.down)
    elif "power_off" not in stated and config.is_rented:
        raise SkyletError(
            f"a role cannot arm autostop on {config.provider}, which must first be told what a power-off does. "
            "Use the playbook or the module muster.cluster.autostop."
        )


def store(layout: Layout, stated: Mapping[str, Any]) -> bool:
    policy = _policy(stated)
    files = (stated.get("power_off") or {}).get("files", {}) if policy.enabled else {}
    changed = power.store_files(power.folder(layout), files)
    return (policy != load_policy(layout) and write_json(policy_path(layout), policy._asdict())) or changed


def take_over_from_boot_timer(layout: Layout) -> None:
    """A cloud node boots with a plain timer for max_lifetime, which does nothing once this file exists."""
    with suppress(FileExistsError):
        (layout.root / "armed").touch(exist_ok=False)


def describe(policy: Policy, **live: Any) -> dict[str, Any]:
    """The settings, with the daemon's clocks where it runs."""
    state = {"idle_left": None, "lifetime_left": None, "busy": [], "held": False, "error": None, **live}
    settings = {"idle": policy.idle, "down": policy.down, "max_lifetime": policy.max_lifetime}
    return {**settings, **state, "summary": _summary(policy, state)}


def _policy(stated: Mapping[str, Any]) -> Policy:
    policy = Policy(**{key: value for key, value in stated.items() if key in Policy._fields and value is not None})
    if not policy.enabled:
        return Policy()
    command = policy.power_off and {key: value for key, value in policy.power_off.items() if key != "files"}
    return policy._replace(power_off=command)


def _summary(policy: Policy, state: Mapping[str, Any]) -> str:
    if not policy.enabled:
        return "off"
    if state["held"]:
        return "held off"
    parts = []
    if policy.idle is not None:
        counting = state["idle_left"] is not None and not state["busy"]
        parts.append(f"in {_span(state['idle_left'])} if idle" if counting else f"after {_span(policy.idle)} idle")
    if policy.max_lifetime is not None:
        left = state["lifetime_left"]
        parts.append(f"after {_span(policy.max_lifetime)} up" if left is None else f"in {_span(left)} at the latest")
    busy = f" (busy: {state['busy'][0]})" if state["busy"] and policy.idle is not None else ""
    return f"{'down' if policy.down else 'stop'} {', '.join(parts)}{busy}"


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f}s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m")) if count)
