"""A login for ECR, from the node's own role. It lasts twelve hours, so one is fetched for each pull."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping

from ...base.errors import SkyletError
from ...base.layout import Layout
from ..files.aws import aws_variables

METADATA = "http://169.254.169.254"
TARGET = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken"


def login_token(layout: Layout, region: str, domain: str) -> bytes:
    """As `user:password`."""
    variables = aws_variables(layout)
    endpoint = variables.get("AWS_ENDPOINT_URL_ECR") or variables.get("AWS_ENDPOINT_URL")
    url = (endpoint or f"https://api.ecr.{region}.{domain}").rstrip("/") + "/"
    headers = {"content-type": "application/x-amz-json-1.1", "x-amz-target": TARGET}
    signed = sign(url, headers, b"{}", region, _credentials(variables), time.gmtime())
    try:
        with urllib.request.urlopen(urllib.request.Request(url, b"{}", signed), timeout=30) as reply:
            return base64.b64decode(json.load(reply)["authorizationData"][0]["authorizationToken"])
    except urllib.error.HTTPError as error:
        raise SkyletError(
            f"ECR refused a login: {error.read(300).decode(errors='replace')}. "
            "The node's role needs ecr:GetAuthorizationToken."
        ) from None
    except OSError as error:
        raise SkyletError(f"cannot reach ECR at {url}: {error}") from None


def sign(
    url: str, headers: Mapping[str, str], body: bytes, region: str, keys: Mapping[str, str], now: time.struct_time
) -> dict[str, str]:
    """The headers of a POST to `url`, with AWS's signature version 4."""
    address, stamp = urllib.parse.urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", now)
    session = {"x-amz-security-token": keys["Token"]} if keys.get("Token") else {}
    signed = dict(sorted({**headers, **session, "host": address.netloc, "x-amz-date": stamp}.items()))
    names = ";".join(signed)
    listed = [f"{name}:{value}" for name, value in signed.items()]
    request = "\n".join(["POST", address.path, "", *listed, "", names, hashlib.sha256(body).hexdigest()])
    scope = f"{stamp[:8]}/{region}/ecr/aws4_request"
    message = "\n".join(["AWS4-HMAC-SHA256", stamp, scope, hashlib.sha256(request.encode()).hexdigest()])
    signature = f"AWS4{keys['SecretAccessKey']}".encode()
    for part in [*scope.split("/"), message]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    fields = f"Credential={keys['AccessKeyId']}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return {**signed, "authorization": f"AWS4-HMAC-SHA256 {fields}"}


def _credentials(variables: Mapping[str, str]) -> dict[str, str]:
    if variables.get("AWS_ACCESS_KEY_ID") and variables.get("AWS_SECRET_ACCESS_KEY"):
        return {
            "AccessKeyId": variables["AWS_ACCESS_KEY_ID"],
            "SecretAccessKey": variables["AWS_SECRET_ACCESS_KEY"],
            "Token": variables.get("AWS_SESSION_TOKEN", ""),
        }
    advice = "Set aws.instance_profile, or list AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY under `secrets`."
    if variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise SkyletError(f"this node has no AWS credentials for ECR. {advice}")
    try:
        return _role_credentials(variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", METADATA).rstrip("/"))
    except (OSError, ValueError, IndexError) as error:
        raise SkyletError(f"this node has no role with which to log in to ECR ({error}). {advice}") from None


def _role_credentials(service: str) -> dict[str, str]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path: str, headers: dict[str, str], method: str = "GET") -> str:
        request = urllib.request.Request(f"{service}/latest/{path}", headers=headers, method=method)
        with direct.open(request, timeout=5) as reply:
            return str(reply.read().decode())

    session = {"X-aws-ec2-metadata-token": ask("api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}, "PUT")}
    roles = "meta-data/iam/security-credentials/"
    return dict(json.loads(ask(roles + ask(roles, session).split()[0], session)))
