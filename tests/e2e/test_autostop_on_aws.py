"""Clusters on the test cloud end themselves, with the control machine gone and no credentials anywhere."""

import time

import pytest

from tests.cloud.waiting import wait_until

pytestmark = [pytest.mark.hosts, pytest.mark.cores("newest"), pytest.mark.usefixtures("empty_account")]

IDLE = 6
SPEC = {"provider": "aws", "nodes": 3, "ray": {"dashboard": False, "object_store_gb": 0.1}}
MODULE_PLAY = """
- hosts: localhost
  gather_facts: false
  module_defaults:
    muster.cluster.autostop: {name: idle, provider: aws}
  tasks:
    - {muster.cluster.autostop: {idle: 1h, down: true}, check_mode: true, register: foreseen}
    - {muster.cluster.autostop: {idle: 1h, down: true}, register: first}
    - {muster.cluster.autostop: {idle: 1h, down: true}, register: again}
    - {muster.cluster.autostop: {idle: 6s}, register: last}
    - ansible.builtin.assert:
        that:
          - foreseen is changed and first is changed and again is not changed
          - "first.autostop.summary == 'down after 1h idle (busy: job 1 is running)'"
          - last.autostop.idle == 6 and not last.autostop.down
"""


def instance_ids(run):
    return [node["id"] for node in run.result["clusters"][0]["nodes"]]


def states(cloud, ids):
    return {cloud.aws.instance(found).state for found in ids}


def skylet_logs(cloud):
    logs = [host.home / ".muster/node/logs/skylet.log" for host in list(cloud.fleet.hosts.values())]
    on = [host for host in list(cloud.fleet.hosts.values()) if host.is_on]
    asked = """echo '{"verb": "autostop", "args": {}}' | .muster/node/code/python -I -S .muster/node/code/current"""
    seen = [host.attempt(f"{asked}; cat .muster/node/autostop.json; ps axf | cut -c-150").stdout for host in on]
    return "\n".join([*(log.read_text() for log in logs if log.exists()), *seen])


def await_states(cloud, ids, holds, what):
    wait_until(lambda: holds(states(cloud, ids)), what, detail=lambda: skylet_logs(cloud))


@pytest.mark.slow
def test_a_launch_that_fails_in_setup_is_still_taken_down(cloud):
    controller = cloud.controller()
    spec = {**SPEC, "name": "broken", "autostop": {"idle": f"{IDLE}s", "down": True}, "setup": "echo half way; exit 3"}
    ids = instance_ids(controller.playbook("launch", muster_spec=spec).failed("half way"))
    controller.close()
    assert len(ids) == 3
    await_states(cloud, ids, lambda seen: seen == {"terminated"}, "every node to be terminated")


@pytest.mark.slow
def test_a_cluster_is_left_alone_while_a_job_runs_and_then_stops_at_its_deadline(cloud):
    controller = cloud.controller()
    # The timer is armed before a setup that outlasts it.
    spec = {
        **SPEC,
        "name": "idle",
        "nodes": 2,
        "autostop": "2s",
        "setup": "sleep 4",
        "run": "until test -e done; do sleep 0.1; done",
    }
    ids = instance_ids(controller.playbook("launch", muster_spec=spec, muster_detach=True).ok())
    controller.playbook(controller.write("module.yml", MODULE_PLAY)).ok()
    controller.close()
    calls = len(cloud.aws.calls)

    time.sleep(IDLE + 3)
    assert states(cloud, ids) == {"running"}
    head = cloud.host(ids[0])
    before_the_end = time.monotonic()
    head.run("touch workdir/done")
    await_states(cloud, ids, lambda seen: seen != {"running"}, "the first node to stop")
    assert time.monotonic() - before_the_end >= IDLE
    await_states(cloud, ids, lambda seen: seen == {"stopped"}, "every node to stop")
    assert len(cloud.aws.calls) == calls
    assert (head.home / "workdir/done").exists()
