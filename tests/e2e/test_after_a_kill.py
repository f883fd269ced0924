"""Playbooks just after a killed one, while the cloud's listings are out of date."""

import threading

import pytest

pytestmark = [pytest.mark.hosts, pytest.mark.slow]

SPEC = {"name": "dev", "provider": "aws", "ray": {"dashboard": False, "object_store_gb": 0.1}}


@pytest.fixture
def controller(cloud):
    """A new control machine, and an empty account whose clock runs."""
    cloud.aws.clock.thaw()
    cloud.reset()
    return cloud.controller()


def kill(cloud, controller, playbook, action):
    """Kills it once that call has taken effect. The listings stay old until the next playbook has read one."""
    aws, arrived, killed = cloud.aws, threading.Event(), threading.Event()

    def hold(call):
        if call.reply:
            arrived.set()
            killed.wait()

    fault = aws.hook(hold, action, after=True, times=None)
    run = controller.start(playbook, muster_spec=SPEC)
    assert arrived.wait(300), run.output
    aws.clock.freeze()
    run.kill()
    killed.set()
    fault.clear()
    aws.read_lag = 4
    cloud.sync()
    aws.hook(lambda _call: aws.clock.thaw(), "DescribeInstances", after=True)


def test_stop_after_a_killed_launch(cloud, controller):
    kill(cloud, controller, "launch", "RunInstances")
    controller.playbook("stop", muster_name="dev").ok()
    assert [instance.state for instance in cloud.aws.instances()] == ["stopped"]


def test_start_after_a_killed_stop(cloud, controller):
    [before] = controller.playbook("launch", muster_spec=SPEC).ok().result["clusters"]
    kill(cloud, controller, "stop", "StopInstances")
    [after] = controller.playbook("start", muster_name="dev").ok().result["clusters"]
    assert (after["status"], after["nodes"][0]["id"]) == ("up", before["nodes"][0]["id"])


def test_launch_after_a_killed_down(cloud, controller):
    controller.playbook("launch", "--tags", "provision", muster_spec=SPEC).ok()
    [old] = cloud.aws.instances()
    kill(cloud, controller, "down", "TerminateInstances")
    [after] = controller.playbook("launch", muster_spec=SPEC).ok().result["clusters"]
    assert after["status"] == "up" and after["nodes"][0]["id"] != old.id
