"""skylet's steps and the client that drives them, with a real skylet in a folder."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Completed
from ansible_collections.muster.cluster.plugins.module_utils._skylet.client import (
    MARKER,
    NOT_INSTALLED,
    NodeCaller,
    NodeUnreachable,
)
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import STATUS
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.steps import STEPS_START, STEPS_WAIT
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeClient
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.roles.skylet import SkyletPart
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.steps import Foreseen

from tests.cloud.waiting import wait_until
from tests.skylet_nodes import DaemonNode


@pytest.fixture
def node(tmp_path):
    node = DaemonNode(tmp_path)
    node.configure()
    yield node
    node.close()


def script(text):
    return [{"name": "host_setup", "settings": {"scripts": [text]}}]


def start(node, run, steps):
    return node.client.call(STEPS_START, {"run": run, "steps": steps})["started"]


def wait(node):
    node.client.call(STEPS_WAIT, {"timeout": 60})
    reply = node.client.exchange(STEPS_WAIT, {"timeout": 60, "follow": True})
    assert reply.result["done"]
    return reply.result, reply.payload.decode()


def test_a_step_runs_once_and_its_output_is_shown_once(node):
    assert start(node, "first", script("echo once"))
    state, output = wait(node)
    assert ([step["name"] for step in state["ran"]], output.count("once")) == (["host_setup"], 1)
    assert wait(node)[1] == ""
    assert not start(node, "second", script("echo once"))


def test_a_follower_is_answered_when_there_is_output(node):
    start(node, "first", script("echo early; until test -e gate; do sleep 0.05; done"))
    arguments, output = {"timeout": 600, "follow": True}, b""
    while b"early" not in output:
        reply = node.client.exchange(STEPS_WAIT, arguments)
        arguments["offset"], output = reply.result["offset"], output + reply.payload
    assert not reply.result["done"]


def test_a_failure_drops_the_rest_of_its_launch_and_not_of_the_next(node):
    start(node, "first", script("echo why; exit 4"))
    failure = wait(node)[0]["failure"]
    assert (failure["step"], failure["tail"][-1], "status 4" in failure["message"]) == ("host_setup", "why", True)
    assert not start(node, "first", script("true"))
    assert start(node, "second", script("true"))
    assert wait(node)[0]["failure"] is None


def test_the_failure_of_an_abandoned_launch_does_not_fail_the_next(node):
    start(node, "first", script("touch begun; until test -e gate; do sleep 0.05; done; exit 1"))
    wait_until((node.layout.home / "begun").exists, "the step to begin")
    start(node, "second", script("echo mended"))
    (node.layout.home / "gate").touch()
    state, output = wait(node)
    assert (state["failure"], "mended" in output) == (None, True)


def test_check_mode_says_that_skylet_would_start_until_it_runs(tmp_path):
    bare = NodeClient("bare", lambda *_: Completed(NOT_INSTALLED, b"", b""))
    assert SkyletPart({"node": {}}).preview(SimpleNamespace(client=bare, foreseen=Foreseen()))
    with closing(DaemonNode(tmp_path)) as node:
        assert SkyletPart({"node": {}}).preview(SimpleNamespace(client=node.client, foreseen=Foreseen()))
        node.configure()
        assert not SkyletPart({"node": {}}).preview(SimpleNamespace(client=node.client, foreseen=Foreseen()))


def reply(size, payload):
    return MARKER + json.dumps({"result": {"ok": True}, "size": size}).encode() + b"\n" + payload


def test_what_shell_start_files_print_is_not_taken_for_the_reply():
    noisy = Completed(0, b"Welcome {to} the cluster" + reply(3, b"\0\n\xff") + b"Goodbye", b"")
    answer = NodeCaller("n", lambda *_: noisy).exchange(STATUS, {})
    assert (answer.result, answer.payload) == ({"ok": True}, b"\0\n\xff")


@pytest.mark.parametrize("output", [b"", MARKER + b'{"resu', reply(10, b"short")])
def test_a_reply_that_was_cut_off_is_no_answer(output):
    with pytest.raises(NodeUnreachable, match="Connection reset"):
        NodeCaller("n", lambda *_: Completed(255, output, b"Connection reset")).call(STATUS)
