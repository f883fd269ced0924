"""Whether the node serves metrics, and the verb `metrics`. The head is told, and each worker follows its head."""

from __future__ import annotations

import hmac
import os
import re
from pathlib import Path
from typing import TypedDict

from ...base.call import Call, handles
from ...base.config import Config, load_config
from ...base.errors import SkyletError
from ...base.layout import Layout, locked, read_json, write_file, write_json
from ...host import service
from ...protocol.core import ErrorKind
from ...protocol.metrics import METRICS, MetricsRequest, MetricsResult

# In the node's block of ports, after those of Ray.
PLACE = 12
TARGETS_PATH = "/targets"
PROBLEM = "skylet cannot look after metrics"


class Settings(TypedDict):
    """The file metrics.json, which exists while metrics are on."""

    targets_file: str | None


def _path(layout: Layout) -> Path:
    return layout.root / "metrics.json"


def load(layout: Layout) -> Settings | None:
    """Returns None while metrics are off."""
    settings: Settings | None = read_json(_path(layout))
    return settings


def store(layout: Layout, settings: Settings | None) -> None:
    if settings is None:
        _path(layout).unlink(missing_ok=True)
    else:
        write_json(_path(layout), settings)


def follow_head(layout: Layout, enabled: bool) -> None:
    """On a worker: keeps the head's setting, so that metrics go on while the head is down."""
    store(layout, {"targets_file": None} if enabled else None)


def port(config: Config) -> int:
    return config.first_port + PLACE


def token(layout: Layout) -> str:
    """Returns a token that only reads metrics. The cluster's own would let Prometheus run code on every node."""
    return hmac.new(layout.token.read_bytes(), b"metrics", "sha256").hexdigest()


@handles(METRICS)
def configure(call: Call[MetricsRequest]) -> MetricsResult:
    """Turns the cluster's metrics on or off, and returns once the head has followed. Raises SkyletError."""
    layout, args, config = call.layout, call.args, load_config(call.layout)
    if not config.cluster:
        raise SkyletError("this host is in no cluster yet. Launch it, or apply the role ray_head.")
    if layout.halted.exists():
        raise SkyletError(f"the cluster {config.cluster} is stopped. Start it first.", ErrorKind.HALTED)
    name = re.sub(r"[^\w.-]", "_", config.cluster)
    targets = str(layout.home / os.path.expanduser(args["folder"]) / f"{name}.json") if args["folder"] else None
    wanted: Settings | None = {"targets_file": targets} if args["enabled"] else None
    token_file, changed = layout.root / "metrics-token", config.is_head and load(layout) != wanted
    if config.is_head and not args["check"]:
        _apply(layout, wanted)
        write_file(token_file, token(layout))
    return {
        "changed": changed,
        "is_head": config.is_head,
        "cluster": name,
        "targets_file": targets,
        "targets_url": f"http://{config.address}:{port(config)}{TARGETS_PATH}",
        "token_file": str(token_file) if wanted and token_file.exists() else None,
    }


def _apply(layout: Layout, wanted: Settings | None) -> None:
    """Settings that do not work are not kept, or they would leave the cluster degraded."""
    with locked(layout.configure_lock):
        service.ensure(layout)
        before = load(layout)
        store(layout, wanted)
        problems = service.ask_daemon(layout, {"update_metrics": True})["problems"]
        if problem := next((line for line in problems if line.startswith(PROBLEM)), None):
            store(layout, before)
            service.report(layout, {"update_metrics": True})
            raise SkyletError(problem)
    if before and before != wanted and before["targets_file"]:
        Path(before["targets_file"]).unlink(missing_ok=True)
