"""The verbs that make a host a node: `token`, `configure` and `restart`."""

from __future__ import annotations

import os
from pathlib import Path

from ..base import processes
from ..base.call import Call, handles
from ..base.config import Config, check_membership, load_config
from ..base.errors import SkyletError
from ..base.layout import Layout, is_locked, locked, read_json, write_file, write_json
from ..features.autostop import policy
from ..features.queue import pause, ranks
from ..host import boot, halting, leases, network, service
from ..host.scripts import write_scripts
from ..protocol.core import Changed, Empty
from ..protocol.node import (
    CONFIGURE,
    RESTART,
    TOKEN,
    ConfigureRequest,
    ConfigureResult,
    NodeSettings,
    TokenRequest,
    TokenResult,
)
from ..protocol.ray import Peer

_OF_ONE_SESSION = ("SSH_", "XDG_SESSION_", "ANSIBLE_", processes.MARK, "PWD", "OLDPWD", "SHLVL")


@handles(TOKEN)
def token(call: Call[TokenRequest]) -> TokenResult:
    """Returns the cluster's token, which it makes if the node has none, and on request the node's secrets."""
    check_membership(call.layout, call.args.get("cluster"))
    with locked(call.layout.root / "configure.lock"):
        _ensure_token(call.layout)
    result: TokenResult = {"token": call.layout.token.read_text()}
    if call.args.get("with_secrets"):
        result["secrets"] = read_json(call.layout.secrets, {})
    return result


@handles(CONFIGURE)
def configure(call: Call[ConfigureRequest]) -> ConfigureResult:
    """Stores the node's settings, secrets, token and autostop, and has the daemon run with them.

    What is left out stays as it is, so that each role can state only its own part. Raises SkyletError if the host
    is another cluster's, or cannot be a node.
    """
    layout, args = call.layout, call.args
    _check_host(layout)
    with locked(layout.root / "configure.lock"):
        check_membership(layout, args["node"].get("cluster"))
        stored, had_secrets = load_config(layout), layout.secrets.exists()
        config = _merged(stored, args["node"], args.get("defaults", {}))
        if config.is_head and not is_locked(service.lock_path(layout)):
            advice = "End that program, or move this node's ports with the variable skylet_first_port."
            network.check_ports({"skylet": config.first_port}, advice)
        if autostop := args.get("autostop"):
            policy.check(layout, config, autostop)
        changes = _store(layout, config, args)
        if changes:
            ranks.prepare(layout)
        if args.get("lease") and config.is_head:
            leases.take(layout, leases.LAUNCH, args["lease"])
        pause.resume(layout)
        layout.stop_reason.unlink(missing_ok=True)
        was_halted = halting.lift_halt(layout)
        installed = not config.is_local and boot.install(layout)
        started = service.ensure(layout)
        policy.take_over_from_boot_timer(layout)
    return {
        "changed": changes or was_halted or installed or started,
        "address": config.address,
        "had_secrets": had_secrets,
        "survives_reboot": config.is_local or boot.installed(layout) is not None,
    }


@handles(RESTART)
def restart(call: Call[Empty]) -> Changed:
    """Has a daemon that is running go on with this code, after an upgrade."""
    layout = call.layout
    with locked(layout.root / "configure.lock"):
        runs = is_locked(service.lock_path(layout)) and not layout.halted.exists()
        return {"changed": runs and service.ensure(layout)}


def _check_host(layout: Layout) -> None:
    if not Path("/proc/self/stat").exists():
        raise SkyletError("nodes must run Linux. From another system, use `provider: static` or a cloud.")
    lock = service.lock_path(layout)
    holder = lock.read_text().strip() if is_locked(lock) else ""
    if holder and not holder.endswith(processes.boot_id()):
        raise SkyletError(
            f"another host's skylet is using {layout.root}, so the two share a home folder. "
            "On each of them, make ~/.muster a link to a folder on its own disk."
        )


def _merged(stored: Config, stated: NodeSettings, defaults: NodeSettings) -> Config:
    unset = {key: value for key, value in defaults.items() if not getattr(stored, key)}
    config = Config(**{**stored._asdict(), **unset, **stated})
    head_address = None if config.is_head else network.resolve(config.head_address)
    address = network.own_address(stated.get("address") or _still_ours(stored.address), head_address)
    config = config._replace(address=address, env=dict(config.env))
    if head_address:
        return config._replace(head_address=head_address, peers=[])
    others: list[Peer] = [{"name": peer["name"], "ip": network.resolve(peer["ip"])} for peer in config.peers[1:]]
    peers: list[Peer] = [{"name": config.name, "ip": address}, *others]
    return config._replace(head_address=address, head_port=config.first_port, peers=peers)


def _still_ours(address: str) -> str | None:
    try:
        return network.own_address(address) if address else None
    except SkyletError:
        return None


def _store(layout: Layout, config: Config, args: ConfigureRequest) -> bool:
    layout.logs.mkdir(exist_ok=True)
    changes = [write_json(layout.config, config._asdict()), write_scripts(layout)]
    changes.append(write_file(layout.token, given) if (given := args.get("token")) else _ensure_token(layout))
    secrets = args["secrets"] if args.get("secrets") is not None else read_json(layout.secrets)
    if secrets is not None or args.get("more_secrets") is not None:
        changes.append(write_json(layout.secrets, {**(secrets or {}), **(args.get("more_secrets") or {})}))
    if autostop := args.get("autostop"):
        changes.append(policy.store(layout, autostop))
    if config.is_local:
        # Without this file, Ray's head asks the metadata address which cloud it is on.
        write_file(layout.home / "ray_bootstrap_config.yaml", "{}\n")
    elif "SSH_CONNECTION" in os.environ:
        # Only over SSH: on a local connection the environment is the control machine's, with its credentials.
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_OF_ONE_SESSION)}
        write_json(layout.login_env, kept)
    return any(changes)


def _ensure_token(layout: Layout) -> bool:
    return not layout.token.exists() and write_file(layout.token, os.urandom(32).hex())
