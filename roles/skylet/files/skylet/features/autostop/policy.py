"""What autostop is set to on this node, and the verb that sets it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...base.call import Call, handles
from ...base.config import Config, check_membership, load_config
from ...base.errors import SkyletError
from ...base.layout import Layout, read_json, write_json
from ...host import service
from ...protocol.autostop import (
    AUTOSTOP,
    AutostopRequest,
    AutostopResult,
    AutostopSettings,
    AutostopState,
    PowerOffSettings,
)
from ...protocol.core import ErrorKind
from . import power

BEFORE_SECONDS = 300


class Policy(NamedTuple):
    """The stored AutostopSettings, with their defaults."""

    idle: float | None = None
    down: bool = False
    max_lifetime: float | None = None
    before: str | None = None
    before_timeout: float = BEFORE_SECONDS
    ssh: bool = False
    # Without its `files`. None on a machine that is not ours to power off.
    power_off: PowerOffSettings | None = None

    @property
    def enabled(self) -> bool:
        return self.idle is not None or self.max_lifetime is not None

    @property
    def can_keep_disk(self) -> bool:
        """Whether the node can choose to stop. Where one command does both, the provider has been told which it
        does.
        """
        return not self.power_off or self.power_off["stop"] != self.power_off["terminate"]


def policy_path(layout: Layout) -> Path:
    return layout.root / "autostop.json"


def load_policy(layout: Layout) -> Policy:
    return policy_of(read_json(policy_path(layout), {}))


def policy_in_force(layout: Layout) -> Policy:
    """Returns the node's own policy. A worker that has none goes by the one that it last heard from its head."""
    own = load_policy(layout)
    return own if own.enabled else policy_of(read_json(_heads_path(layout), {}))


def note_heads_policy(layout: Layout, heard: AutostopSettings) -> None:
    """It is stored, since it matters most when the head has gone."""
    with suppress(OSError):
        write_json(_heads_path(layout), heard)


def _heads_path(layout: Layout) -> Path:
    return layout.root / "autostop-of-head.json"


@handles(AUTOSTOP)
def arm(call: Call[AutostopRequest]) -> AutostopResult:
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
        changed = policy_of(stated)._replace(power_off=None) != load_policy(layout)._replace(power_off=None)
        return {"changed": changed, "autostop": describe(policy_of(stated))}

    changed = store(layout, stated)
    if service.report(layout) is None:
        service.ensure(layout)
    take_over_from_boot_timer(layout)
    return {"changed": changed, "autostop": service.ask_daemon(layout, {"look_at_autostop": True})["autostop"]}


def check(layout: Layout, config: Config, stated: AutostopSettings, with_trial: bool = True) -> None:
    """Raises SkyletError if these settings could not end this node. Nobody will be watching when the timer fires."""
    policy = policy_of(stated)
    if not policy.enabled:
        return
    if power_off := stated.get("power_off"):
        power.check(layout, power_off, policy.down, with_trial)
    elif "power_off" not in stated and config.is_rented:
        raise SkyletError(
            f"a role cannot arm autostop on {config.provider}, which must first be told what a power-off does. "
            "Use the playbook or the module muster.cluster.autostop."
        )


def store(layout: Layout, stated: AutostopSettings) -> bool:
    """Stores the settings and the provider's files, and says whether that is a change."""
    policy, changed = policy_of(stated), power.store_files(power.folder(layout), _files(stated))
    # A living head says its own again at the next beat.
    _heads_path(layout).unlink(missing_ok=True)
    return (policy != load_policy(layout) and write_json(policy_path(layout), policy._asdict())) or changed


def files_differ(layout: Layout, stated: AutostopSettings) -> bool:
    """Says whether the node has other files of the provider's than these settings bring."""
    return power.files_differ(power.folder(layout), _files(stated))


def _files(stated: AutostopSettings) -> Mapping[str, str]:
    power_off = stated.get("power_off")
    return power_off.get("files", {}) if power_off and policy_of(stated).enabled else {}


def take_over_from_boot_timer(layout: Layout) -> None:
    """Turns off the plain timer for max_lifetime with which a cloud node boots."""
    with suppress(FileExistsError):
        (layout.root / "armed").touch(exist_ok=False)


def describe(
    policy: Policy,
    idle_left: float | None = None,
    lifetime_left: float | None = None,
    busy: Sequence[str] = (),
    held: bool = False,
    error: str | None = None,
) -> AutostopState:
    """Returns the settings and a summary, with the daemon's clocks where it runs."""
    state: AutostopState = {
        "idle": policy.idle,
        "down": policy.down,
        "max_lifetime": policy.max_lifetime,
        "idle_left": idle_left,
        "lifetime_left": lifetime_left,
        "busy": list(busy),
        "held": held,
        "error": error,
        "summary": "",
    }
    return {**state, "summary": _summary(policy, state)}


def policy_of(stated: AutostopSettings) -> Policy:
    """Returns the settings as they are stored."""
    if stated.get("idle") is None and stated.get("max_lifetime") is None:
        return Policy()
    timeout, power_off = stated.get("before_timeout"), stated.get("power_off")
    if power_off:
        power_off = power_off.copy()
        power_off.pop("files", None)
    return Policy(
        idle=stated.get("idle"),
        down=bool(stated.get("down")),
        max_lifetime=stated.get("max_lifetime"),
        before=stated.get("before"),
        before_timeout=BEFORE_SECONDS if timeout is None else timeout,
        ssh=bool(stated.get("ssh")),
        power_off=power_off,
    )


def _summary(policy: Policy, state: AutostopState) -> str:
    if not policy.enabled:
        return "off"
    if state["held"]:
        return "held off"
    parts = []
    if policy.idle is not None:
        left = None if state["busy"] else state["idle_left"]
        parts.append(f"after {_span(policy.idle)} idle" if left is None else f"in {_span(left)} if idle")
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
