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
        "loader": "SourceFileLoader",
    }


def test_no_code_installs_an_import_hook():
    for path in (REPOSITORY / "plugins").rglob("*.py"):
        names = {node.attr for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)}
        assert not names & {"meta_path", "path_hooks"}, path
