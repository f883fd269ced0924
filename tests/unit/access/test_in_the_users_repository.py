"""The inventory plugin and the provisioning modules among the user's group_vars, vault and become settings."""

import pytest

pytestmark = pytest.mark.cores("oldest", "newest")

LAUNCH = {"muster.cluster.cluster": {"name": "demo", "spec": {"nodes": 2}}}


def test_the_modules_stay_with_the_user_and_leave_our_hosts_their_groups_variables(ansible):
    ansible.write("group_vars/all.yml", {"ansible_become": True, "ansible_become_user": "no-such-user"})
    ansible.write("group_vars/muster_demo_workers.yml", {"ansible_become": True})
    check = ["made.hosts[0].ansible_become is none", "'ansible_become' not in made.hosts[1]"]
    ansible.start_tasks({**LAUNCH, "register": "made"}, {"assert": {"that": check}}).ok()

    ansible.write("group_vars/workers.yml", {"ansible_become_method": "su", "ansible_connection": "ssh"})
    ansible.write("group_vars/first.yml", {"ansible_become_user": "ann"})
    source = ansible.source(groups={"first": "muster_host.index == 0"})
    _, hosts, _ = ansible.inventory(source)
    names = ("ansible_become", "ansible_become_method", "ansible_become_user", "ansible_connection")
    assert [hosts["demo-head"][name] for name in names] == [None, None, "ann", "local"]
    assert [hosts["demo-worker-1"][name] for name in names] == [True, "su", None, "local"]


def test_a_modules_file_may_be_in_the_vault_and_among_a_roles_files(ansible):
    file, password = ansible.write("roles/mine/files/demo.yml", {"name": "hidden"}), ansible.write("password", "word")
    ansible.run("ansible-vault", "encrypt", "--vault-password-file", password, file).ok()
    ansible.write("roles/mine/tasks/main.yml", [{"muster.cluster.cluster": {"file": "demo.yml"}}])
    site = ansible.write("site.yml", [{"hosts": "localhost", "gather_facts": False, "roles": ["mine"]}])
    here = ("-i", "localhost,", "-c", "local")
    ansible.playbook(site, *here).failed("no password of this run opens it")
    ansible.playbook(site, *here, "--vault-password-file", password).ok()
    assert (ansible.state_dir / "local/hidden").is_dir()


SHOW = """
from ansible_collections.muster.cluster.plugins.plugin_utils._ansible.loader import load
inventory = load("inventory")

class ActionModule(load("action").MusterAction):
    _requires_connection = True

    def perform(self):
        self.apply_environment()
        return {"msg": inventory.own_channel(self)('echo "<$HOME $WORD $NEW>"', b"x", 60).stdout.decode()}
"""


def test_a_local_connection_runs_skylet_with_the_control_machines_own_variables(ansible):
    ansible.write("action_plugins/show.py", SHOW)
    ansible.environ["WORD"] = "own"
    lent = {"HOME": "/elsewhere", "WORD": "lent", "NEW": "lent"}
    shown = {"debug": {"var": "seen.msg"}}
    run = ansible.start_tasks({"show": {}, "environment": lent, "register": "seen"}, shown).ok()
    assert f"<{ansible.home} own >" in run.output
