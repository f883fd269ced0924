"""What skylet needs of AWS on a node. Many calls load this file, so costly imports are made where they are used."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..._skylet.protocol.providers import OnNode, SpotCheck

METADATA_SERVICE = "http://169.254.169.254"


def spot_check() -> SpotCheck | None:
    """As for the AWS SDKs, variables can move the metadata service or turn it off. A named one is always asked."""
    disabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    endpoint = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or (None if disabled else METADATA_SERVICE)
    return (lambda: noticed_instance(endpoint)) if endpoint else None


def noticed_instance(endpoint: str) -> str | None:
    """Returns this instance's ID if it is about to be taken."""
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


ON_NODE: OnNode = {"credential_prefixes": ("AWS_",), "spot_check": spot_check}
