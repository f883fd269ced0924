"""The ssh connection shows and logs every reply at a high verbosity, and a reply can hold a secret."""

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.core import MARKER

pytestmark = [pytest.mark.hosts, pytest.mark.slow, pytest.mark.cores("oldest", "newest")]


def test_no_reply_of_a_node_is_in_the_output_or_in_ansibles_log(cloud):
    machine, host = cloud.controller(), cloud.add_host(user="dev")
    play = {"hosts": "all", "gather_facts": False, "tasks": [{"raw": "echo $((6 * 7))th"}]}
    site = machine.write("site.yml", [play, {**play, "tasks": [{"import_role": {"name": "muster.cluster.skylet"}}]}])
    login = ("-i", f"{host.address},", "-u", "dev", "--private-key", str(host.key_file))
    # ssh takes `~` from the password file, so it would write to the real known_hosts.
    login += ("--ssh-common-args=-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",)
    environ = {"ANSIBLE_LOG_PATH": "log", "ANSIBLE_LOG_VERBOSITY": "5"}
    run = machine.playbook(site, *login, "-vvvv", env=environ).ok()
    for text in (run.output, (machine.cwd / "log").read_text()):
        assert "(0, b'42th" in text
        assert MARKER.decode().strip() not in text
