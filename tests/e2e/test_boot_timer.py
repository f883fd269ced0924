"""The idle timer of the user data on a real host, whose `sleep` only counts."""

import subprocess

import pytest

from tests.cloud.waiting import wait_until

pytestmark = pytest.mark.hosts

SPEC = {"name": "dev", "provider": "aws", "autostop": "30m"}
# It counts the timer's rounds, and holds them up until the file `go` exists.
FAST_SLEEP = """cat >/usr/local/bin/sleep <<'END'
#!/bin/sh
[ "$1" = 10 ] || exec /bin/sleep "$@"
until [ -e /tmp/go ]; do /bin/sleep 0.1; done
echo >>/var/rounds
END
chmod +x /usr/local/bin/sleep"""


def test_a_node_that_is_never_set_up_stops_once_nothing_runs_over_ssh(cloud, controller):
    cloud.fleet.on_first_boot = FAST_SLEEP
    spec = {**SPEC, "ssh": {"authorized_keys": [cloud.public_key]}}
    run = controller.playbook("launch", "--tags", "provision", muster_spec=spec).ok()
    [node] = run.result["clusters"][0]["nodes"]
    host = cloud.host(node["id"])

    login = ["ssh", "-F", "none", "-i", cloud.key_file, "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
    work = "touch /tmp/go; until [ $(cat /var/rounds | wc -l) -gt 400 ]; do sleep 0.1; done"
    subprocess.run([*login, f"ubuntu@{node['external_ip']}", work], check=True, capture_output=True)

    wait_until(lambda: cloud.aws.instance(node["id"]).state == "stopped", "the boot timer")
    assert len(host.path("/var/rounds").read_text()) > 400 + 350  # An hour is 360 rounds.
