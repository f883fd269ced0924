"""Spot interruption notices. Each spot node watches for its own, and the head keeps those of the whole cluster."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...base.layout import Layout, read_json, write_json
from ...host import node
from ..queue.records import jobs_folder

POLL_SECONDS = 2.0
# The instance is gone two minutes after its notice, and its replacement takes its name.
LIFETIME = 300.0
METADATA_SERVICE = "http://169.254.169.254"


def _path(layout: Layout) -> Path:
    return jobs_folder(layout) / "notices.json"


def read(layout: Layout) -> dict[str, dict[str, Any]]:
    """By node name: the `instance` that is to go, and when that was `seen`."""
    known = read_json(_path(layout), {})
    return {name: notice for name, notice in known.items() if time.time() - notice["seen"] < LIFETIME}


def record(layout: Layout, name: str, instance: str) -> None:
    known = read(layout)
    if known.get(name, {}).get("instance") != instance:
        write_json(_path(layout), {**known, name: {"instance": instance, "seen": time.time()}})


def is_watched_here(layout: Layout) -> bool:
    config = read_json(layout.config, {})
    return bool(config.get("spot")) and config.get("provider") == "aws" and _endpoint() is not None


def _endpoint() -> str | None:
    """As for the AWS SDKs, variables can move the service or turn it off. One that is named is asked in any case."""
    disabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    return os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or (None if disabled else METADATA_SERVICE)


def watch(layout: Layout) -> None:
    while True:
        with suppress(OSError, ValueError):
            instance = noticed_instance(_endpoint() or "")
            if instance:
                record(layout, node.describe(layout).name, instance)
        time.sleep(POLL_SECONDS)


def noticed_instance(endpoint: str) -> str | None:
    """This instance's ID if it is about to be taken."""
    token = _request(endpoint, "PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
    headers = {"X-aws-ec2-metadata-token": token} if token else {}
    notice = _request(endpoint, "GET", "meta-data/spot/instance-action", headers)
    if not notice or "action" not in json.loads(notice):
        return None
    return _request(endpoint, "GET", "meta-data/instance-id", headers)


def _request(endpoint: str, method: str, path: str, headers: dict[str, str]) -> str | None:
    import http.client
    from urllib.parse import urlsplit

    url = urlsplit(endpoint)
    connection = http.client.HTTPConnection(url.netloc, timeout=2)
    try:
        connection.request(method, f"{url.path.rstrip('/')}/latest/{path}", headers=headers)
        reply = connection.getresponse()
        return reply.read().decode() if reply.status == 200 else None
    except http.client.HTTPException:
        return None
    finally:
        connection.close()
