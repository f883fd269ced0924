"""What we take from ansible-core's internals, as a real playbook on the oldest and the newest core gives it."""

import ast
import json
from pathlib import Path

import pytest

from tests.cloud.controller import REPOSITORY, Controller
from tests.shipping import core

PROBE = """
import json, threading, time
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible_collections.muster.cluster.plugins.plugin_utils._ansible.loader import load

internals = load("internals")

class ActionModule(ActionBase):
    def loads(self, role):
        try:
            internals.load_role(self._task, role)
        except AnsibleError:
            return False
        return True

    def run(self, tmp=None, task_vars=None):
        connection = internals.open_connection("b", task_vars["hostvars"]["b"], "word")
        local = internals.open_connection("a", task_vars["hostvars"]["a"], None)
        sleeper = threading.Thread(target=local.exec_command, args=("exec sleep 900",), daemon=True)
        sleeper.start()
        deadline = time.monotonic() + 60
        while sleeper.is_alive() and time.monotonic() < deadline:
            internals.kill_programs_of(sleeper)
            sleeper.join(0.05)
        value = internals.plain(self._templar.template(task_vars["nested"]))
        found = {
            "folder": str(internals.run_folder()),
            "playbooks": internals.playbook_arguments(),
            "extra": list(internals.extra_vars(self._task)),
            "play": sorted(internals.play_variable_names(self._task)),
            "task": internals.task_id(self._task),
            "matched": internals.match_hosts(self._loader, task_vars["groups"], "all:!a"),
            "limited": internals.match_hosts(self._loader, task_vars["groups"], "all", "gpu"),
            "connection": [connection.get_option(name) for name in ("host", "port", "password")],
            "unknown": internals.open_connection("c", {"ansible_connection": "no_such"}, None),
            "killed": not sleeper.is_alive(),
            "plain": [value, [type(each).__name__ for each in (value, value["list"], *value["list"])]],
            "roles": [self.loads("good"), self.loads("bad")],
            "template": internals.render_template(self, "list.j2", task_vars, {"more": "two"}),
            "added": [
                [each["of_group"], each["own"], "nested" in each, each["groups"]["new"]]
                for each in internals.variables_once_added(self._task, [("c", ["new"], {"own": 1})])
            ],
            "loader": type(internals.__loader__).__name__,
        }
        with open(self._task.args["file"] + task_vars["inventory_hostname"], "w") as file:
            json.dump(found, file)
        return {}
"""
INVENTORY = "a ansible_connection=local\n[gpu]\nb ansible_host=b.invalid ansible_port=2222\n"
PLAY = {
    "hosts": "all",
    "gather_facts": False,
    "vars": {"nested": {"list": ["{{ first }}", 2]}},
    "tasks": [{"probe": {"file": "first-"}}, {"probe": {"file": "second-"}}],
}


@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_each_internal_works(release, monkeypatch, request):
    monkeypatch.setattr(Controller, "venv", core(release))
    machine = Controller({})
    request.addfinalizer(machine.close)
    machine.write("action_plugins/probe.py", PROBE)
    machine.write("roles/good/tasks/main.yml", [{"debug": {}}])
    machine.write("roles/bad/tasks/main.yml", [{"debug": {}, "no_such_keyword": 1}])
    machine.write("templates/list.j2", "['{{ first }}', '{{ more }}']")
    machine.write("group_vars/new.yml", {"of_group": 3})
    machine.write("hosts", INVENTORY)
    machine.write("play.yml", [PLAY])
    machine.run("ansible-playbook", "-i", "hosts", "play.yml", "-e", "second=2 first=one").ok()
    found, other_host, other_task = (
        json.loads((machine.cwd / name).read_text()) for name in ("first-a", "first-b", "second-a")
    )
    assert found["folder"] == other_task["folder"] and not Path(found.pop("folder")).exists()
    assert other_task["task"] != found.pop("task") == other_host["task"]
    assert found == {
        "playbooks": ["play.yml"],
        "extra": ["second", "first"],
        "play": ["nested"],
        "matched": ["b"],
        "limited": ["b"],
        "connection": ["b.invalid", 2222, "word"],
        "unknown": None,
        "killed": True,
        "plain": [{"list": ["one", 2]}, ["dict", "list", "str", "int"]],
        "roles": [True, False],
        "template": "['one', 'two']",
        "added": [[3, 1, True, ["c"]]],
        "loader": "SourceFileLoader",
    }


CONNECTIONS = """
import json
from ansible.plugins.action import ActionBase
from ansible_collections.muster.cluster.plugins.plugin_utils._ansible.loader import load

internals = load("internals")

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        keywords, variables = internals.task_keywords(self), internals.variables_of(self, "b")
        connection = internals.open_connection("b", variables, keywords["password"], keywords)
        become = internals.become_plugin(variables, keywords)
        with internals.becoming(connection, become, "raysvc"):
            command = internals.become_command(connection, "true")
        groups = internals.inventory_groups(self._task)
        options = ("port", "password", "private_key_file", "ssh_common_args", "ssh_extra_args", "no_such")
        found = {
            "kind": keywords["connection"],
            "login": internals.login_user(connection),
            "options": [internals.option_of(connection, name) or None for name in options],
            "become": [internals.become_is_default(), internals.option_of(become, "become_pass"), connection.become],
            "command": [command.split()[0], "-u raysvc" in command],
            "delegate": internals.connection_variables(self, task_vars)["ansible_password"],
            "environment": internals.task_environment(self),
            "groups": [sorted(internals.group_variable_names(self._loader, groups, name)) for name in ("gpu", "new")],
        }
        with open("found.json", "w") as file:
            json.dump(found, file)
        return {}
"""
SITE = """
a ansible_connection=local ansible_password=of-a ansible_become_password=of-a
c ansible_connection=local ansible_password=of-c
[gpu]
b ansible_host=b.invalid
[boxes:children]
gpu
[boxes:vars]
inline=1
[all:vars]
everywhere=1
"""


@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_another_hosts_connection_has_every_setting_and_none_of_this_hosts_passwords(release, monkeypatch, request):
    monkeypatch.setattr(Controller, "venv", core(release))
    machine = Controller({})
    request.addfinalizer(machine.close)
    machine.write("action_plugins/probe.py", CONNECTIONS)
    machine.write("site/hosts", SITE)
    machine.write("site/group_vars/gpu.yml", {"beside_inventory": 1})
    machine.write("group_vars/new.yml", {"beside_playbook": 1})
    given = {"ansible_ssh_common_args": "-o {{ inventory_hostname }}", "ansible_ssh_extra_args": "{{ omit }}"}
    tasks = [{"probe": {}, "environment": {"B": 2}, "delegate_to": "c"}]
    keywords = {
        "connection": "{{ 'ansible.builtin.ssh' }}",
        "port": 2222,
        "vars": given,
        "environment": {"A": "{{ 1 }}", "B": 1},
    }
    machine.write("play.yml", [{"hosts": "a", "gather_facts": False, "tasks": tasks, **keywords}])
    passwords = [f"--{kind}-password-file={machine.write(kind, kind)}" for kind in ("connection", "become")]
    arguments = ["-i", "site/hosts", "-u", "ann", "--private-key", "/key", "--become", *passwords]

    machine.run("ansible-playbook", *arguments, "play.yml").ok()
    assert json.loads((machine.cwd / "found.json").read_text()) == {
        "kind": "ansible.builtin.ssh",
        "login": "ann",
        "options": [2222, "connection", "/key", "-o b", None, None],
        "become": [True, "become", None],
        "command": ["sudo", True],
        "delegate": "of-c",
        "environment": {"A": "1", "B": "2"},
        "groups": [["beside_inventory", "inline"], ["beside_playbook"]],
    }


def test_no_code_installs_an_import_hook():
    for path in (REPOSITORY / "plugins").rglob("*.py"):
        names = {node.attr for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)}
        assert not names & {"meta_path", "path_hooks"}, path
