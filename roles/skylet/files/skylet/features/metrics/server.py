"""The port that Prometheus scrapes. The daemon imports this only once metrics are on."""

from __future__ import annotations

import hmac
import http.client
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

TEXT = "text/plain; version=0.0.4; charset=utf-8"
TIMEOUT = 10


class Page(NamedTuple):
    body: bytes
    content_type: str = TEXT
    status: int = HTTPStatus.OK


class Server(ThreadingTCPServer):
    """Serves `pages`, by path, to whoever has the token, from the moment it is made. Raises OSError if it cannot."""

    allow_reuse_address = daemon_threads = True
    block_on_close = False

    def __init__(self, address: tuple[str, int], token: str, pages: Mapping[str, Callable[[], Page]]) -> None:
        super().__init__(address, _Handler)
        self.authorization, self.pages = f"Bearer {token}".encode(), pages
        threading.Thread(target=self.serve_forever, args=[1], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = TIMEOUT

    def do_GET(self) -> None:
        page = self._page()
        try:
            self.send_response(page.status)
            if page.status == HTTPStatus.UNAUTHORIZED:
                self.send_header("WWW-Authenticate", "Bearer")
            self.send_header("Content-Type", page.content_type)
            self.send_header("Content-Length", str(len(page.body)))
            self.end_headers()
            self.wfile.write(page.body)
        except ConnectionError:  # the scrape has timed out
            return

    def _page(self) -> Page:
        given = self.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, self.server.authorization):
            return Page(b"This needs the token that the role ray_metrics writes.\n", status=HTTPStatus.UNAUTHORIZED)
        make = self.server.pages.get(self.path.partition("?")[0])
        return make() if make else Page(b"There is no such page.\n", status=HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes would fill the daemon's log."""


def from_ray(address: str, port: int | None, cluster_token: str) -> Page:
    """Returns the metrics at one of Ray's own ports, which want the cluster's token."""
    if port is None:
        return Page(b"This node runs no such part of Ray.\n", status=HTTPStatus.NOT_FOUND)
    try:
        with closing(http.client.HTTPConnection(address, port, timeout=TIMEOUT)) as connection:
            connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {cluster_token}"})
            reply = connection.getresponse()
            return Page(reply.read(), reply.getheader("Content-Type") or TEXT, reply.status)
    except (OSError, http.client.HTTPException) as error:
        return Page(f"Ray does not answer on port {port}: {error}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
