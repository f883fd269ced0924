"""The client over real HTTP."""

import socket
import threading
from collections.abc import Iterator
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.client import Client, NoAnswer, Refused
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.credentials import load_credentials
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.servers import SERVERS
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.transport import send

from tests.cloud.scp.server import Scp

pytestmark = pytest.mark.isolated


@pytest.fixture
def scp() -> Iterator[Scp]:
    scp = Scp()
    with scp.serve():
        yield scp


def client_of(scp: Scp) -> Client:
    return Client(load_credentials(scp.environ), lambda _line: None, sleep=lambda _seconds: None)


def test_signed_pages_arrive_although_a_connection_drops(scp: Scp) -> None:
    scp.project.add_strangers(scp.west, 50)
    scp.lose_reply(at=1)
    names = [server["virtualServerName"] for server in client_of(scp).items(SERVERS)]
    assert names == [f"other-{number}" for number in range(50)]
    assert scp.count("list_servers") == 4


def test_a_wrong_secret_is_refused(scp: Scp) -> None:
    client = client_of(scp)
    with pytest.raises(Refused, match="412: Signature does not match"):
        replace(client, credentials=replace(client.credentials, secret_key="wrong")).items(SERVERS)


def test_a_server_that_never_answers_times_out() -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OSError, match="timed out"):
        send("GET", f"http://127.0.0.1:{silent.getsockname()[1]}/", {}, None, timeout=0.1)


def test_a_closed_port_is_named() -> None:
    scp = Scp()
    with scp.serve():
        client = client_of(scp)
    with pytest.raises(NoAnswer, match=f"{scp.endpoint} did not answer GET {SERVERS}.*refused"):
        client.items(SERVERS)


def test_a_signed_request_is_not_redirected(scp: Scp) -> None:
    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(302)
            self.send_header("Location", scp.endpoint + SERVERS)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.handle_request).start()
        assert send("GET", f"http://127.0.0.1:{server.server_port}/", {}, None) == (302, b"")
