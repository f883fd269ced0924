"""The signed exchange that carries heartbeats, and with them the order to power off."""

import socket
import uuid

import pytest
from skylet.base import wire

TOKEN = b"the-token-of-this-cluster"


@pytest.fixture
def server():
    address, heard = wire.local_address(TOKEN, uuid.uuid4().hex), []
    wire.serve(address, TOKEN, lambda question: heard.append(question) or {"echo": question})
    return address, heard


def test_holders_of_the_token_understand_each_other(server):
    assert wire.ask(server[0], TOKEN, {"text": "two\nlines é"}) == {"echo": {"text": "two\nlines é"}}


def test_a_node_of_another_cluster_is_not_heard(server):
    address, heard = server
    with pytest.raises(wire.WireError):
        wire.ask(address, b"another-token", {"busy": []})
    assert heard == []


def test_a_silent_or_confused_caller_holds_nobody_up(server):
    address, heard = server
    with socket.socket(socket.AF_UNIX) as silent, socket.socket(socket.AF_UNIX) as confused:
        silent.connect(address)
        confused.connect(address)
        confused.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert wire.ask(address, TOKEN, {"n": 1}, timeout=60) == {"echo": {"n": 1}}
    assert heard == [{"n": 1}]


def test_nobody_listening_is_told_apart():
    with pytest.raises(ConnectionRefusedError):
        wire.ask(wire.local_address(TOKEN, uuid.uuid4().hex), TOKEN, {})
