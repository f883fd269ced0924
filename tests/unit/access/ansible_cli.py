"""A controller with short cuts for inventory sources and single tasks."""

import json
import re
import sys

from tests.cloud.controller import Controller, Run


class Ansible(Controller):
    def __init__(self) -> None:
        super().__init__({"ANSIBLE_INVENTORY_UNPARSED_FAILED": "1"})
        self.state_dir = self.home / "state with spaces"
        self.environ["MUSTER_STATE_DIR"] = str(self.state_dir)

    def source(self, **options: object) -> str:
        return self.write("test.muster.yml", {"plugin": "muster.cluster.clusters", **options})

    def list_inventory(self, *sources: object) -> Run:
        inventories = [f"--inventory={source}" for source in sources]
        return self.run("ansible-inventory", "--list", "--output=listed.json", *inventories)

    def inventory(self, *sources: object) -> tuple[dict, dict, str]:
        """Each group's hosts, each host's variables, and the warnings."""
        run = self.list_inventory(*sources).ok()
        text = (self.cwd / "listed.json").read_text()
        listed = json.loads(text, object_hook=lambda value: value.get("__ansible_unsafe", value))
        variables = listed.pop("_meta")["hostvars"]
        return {name: sorted(group.get("hosts", [])) for name, group in listed.items()}, variables, unwrapped(run)

    def start_tasks(self, *tasks: dict) -> Run:
        """On a listed localhost, whose discovered Python is not Ansible's own."""
        playbook = self.write("play.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}])
        return self.start(playbook, "-i", "localhost,", "-c", "local")

    def results(self, *tasks: dict) -> list[dict]:
        """The result of each task, failed or not."""
        registered = [{**task, "register": f"r{at}", "ignore_errors": True} for at, task in enumerate(tasks)]
        content = "{{ [" + ", ".join(task["register"] for task in registered) + "] | to_json }}"
        save = {"copy": {"content": content, "dest": str(self.cwd / "results.json")}}
        self.start_tasks(*registered, {**save, "vars": {"ansible_python_interpreter": sys.executable}}).ok()
        return json.loads((self.cwd / "results.json").read_text())


def unwrapped(run: Run) -> str:
    """Ansible 2.16 breaks warnings into lines, at spaces and after hyphens. Where depends on the paths in them."""
    return " ".join(re.sub(r"(?<=\w-)\n", "", run.output).split())
