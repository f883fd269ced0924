"""The two ways to the front: HTTP, and straight from botocore in this process."""

import io
import time
import types
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

import botocore.loaders
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionClosedError
from urllib3 import HTTPResponse

from tests.cloud.aws.calls import ConnectionLost
from tests.cloud.aws.front import Front
from tests.cloud.aws.wire import Request
from tests.cloud.web import Handler, Server


def http_server(front: Front, address: str, port: int = 0) -> Server:
    class ApiHandler(Handler):
        def answer(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            headers.pop("transfer-encoding", None)
            try:
                response = front.handle(Request(self.command, self.path, headers, self.read_body()))
            except ConnectionLost:
                self.close_connection = True
            else:
                self.reply(response.status, response.body, response.headers)

    return Server(address, port, ApiHandler)


@cache
def _shared_loader() -> botocore.loaders.Loader:
    return botocore.loaders.create_loader()


def _loader_for_a_session(_search_path: str | None = None) -> botocore.loaders.Loader:
    """Each new session would read EC2's model again, which takes a third of a second."""
    loader = _shared_loader()
    loader.search_paths[:] = dict.fromkeys(loader.search_paths)
    return loader


@contextmanager
def without_sockets(front: Front) -> Iterator[None]:
    """Only the socket is cut out: botocore still signs, retries and parses, and its back-off uses the cloud's clock."""

    def send(_session: Any, request: Any) -> AWSResponse:
        headers = {k.lower(): v.decode() if isinstance(v, bytes) else v for k, v in request.headers.items()}
        body = request.body.read() if hasattr(request.body, "read") else request.body or b""
        try:
            reply = front.handle(
                Request(request.method, request.url, headers, body.encode() if isinstance(body, str) else body)
            )
        except ConnectionLost:
            raise ConnectionClosedError(endpoint_url=request.url, request=request) from None
        raw = HTTPResponse(io.BytesIO(reply.body), status=reply.status, preload_content=False)
        return AWSResponse(request.url, reply.status, reply.headers, raw)

    cloud_time = types.SimpleNamespace(**{**vars(time), "sleep": lambda seconds: front.clock.sleep(seconds)})
    with (
        mock.patch("botocore.httpsession.URLLib3Session.send", send),
        mock.patch("botocore.endpoint.time", cloud_time),
        mock.patch("botocore.session.create_loader", _loader_for_a_session),
    ):
        yield
