"""On the head: what Prometheus should scrape, in the format of its file_sd_configs and http_sd_configs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypedDict

from ...base.config import Config
from ...base.messages import WorkerState
from ...protocol.ray import DrainState, Peer
from . import settings

# The path of each source of metrics, on skylet's port.
SKYLET = "skylet"
PATHS = {SKYLET: "/metrics", "ray": "/ray", "autoscaler": "/ray/autoscaler", "dashboard": "/ray/dashboard"}


class Group(TypedDict):
    targets: list[str]
    labels: dict[str, str]


def list_groups(
    config: Config, workers: Iterable[Peer], heard: Mapping[str, WorkerState], head_sources: list[str]
) -> list[Group]:
    """`heard` has each worker's last beat. A node that is down stays on the list, so that Prometheus shows it."""
    own_port = settings.port(config)
    groups = _groups(config, config.name, "head", f"{config.address}:{own_port}", head_sources)
    for name, ip in sorted({peer["name"]: peer["ip"] for peer in workers}.items()):
        beat = heard.get(name)
        address = f"{beat['ip']}:{beat.get('metrics_port', own_port)}" if beat else f"{ip}:{own_port}"
        is_drained = beat is not None and beat["ray"].get("drain") == DrainState.DRAINED
        groups += _groups(config, name, "worker", address, [SKYLET] if is_drained else [SKYLET, "ray"])
    return groups


def _groups(config: Config, name: str, role: str, address: str, sources: list[str]) -> list[Group]:
    labels = {"cluster": config.cluster, "node": name, "role": role}
    return [
        {"targets": [address], "labels": {**labels, "source": source, "__metrics_path__": PATHS[source]}}
        for source in sources
    ]
