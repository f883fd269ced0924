"""Ansible's real programs, run in an empty home."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[3]


@dataclass
class Ansible:
    home: Path
    environ: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.home.mkdir(exist_ok=True)

    def command(self, program: str, *arguments: object) -> dict:
        """The keywords for subprocess."""
        own = {"HOME": str(self.home), "MUSTER_STATE_DIR": str(self.home / "state"), "ANSIBLE_NOCOLOR": "1"}
        argv = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
        environ = {**os.environ, **own, "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1", **self.environ}
        return {"args": argv, "env": environ, "cwd": ROOT, "text": True, "stdin": subprocess.DEVNULL}

    def run(self, program: str, *arguments: object, succeeds: bool = True) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(**self.command(program, *arguments), capture_output=True, check=False)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done

    def write(self, name: str, content: object) -> Path:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return self.home / name

    def source(self, **options: object) -> Path:
        return self.write("test.muster.yml", {"plugin": "muster.cluster.clusters", **options})

    def inventory(self, *sources: Path, more: tuple[str, ...] = ()) -> tuple[dict, dict, str]:
        """Each group's hosts, each host's variables, and the warnings on one line."""
        done = self.run("ansible-inventory", "--list", *more, *(f"--inventory={source}" for source in sources))
        listed = json.loads(done.stdout, object_hook=lambda value: value.get("__ansible_unsafe", value))
        variables = listed.pop("_meta")["hostvars"]
        groups = {name: sorted(group.get("hosts", [])) for name, group in listed.items()}
        return groups, variables, " ".join(done.stderr.split())

    def playbook(self, tasks: list[dict], *plays: dict) -> Path:
        return self.write("play.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}, *plays])

    def results(self, *tasks: dict) -> list[dict]:
        """Runs the tasks on a listed localhost, and returns the result of each, failed or not."""
        registered = [{**task, "register": f"r{at}", "ignore_errors": True} for at, task in enumerate(tasks)]
        content = "{{ [" + ", ".join(task["register"] for task in registered) + "] | to_json }}"
        save = {"copy": {"content": content, "dest": str(self.home / "results.json")}}
        save["vars"] = {"ansible_python_interpreter": sys.executable}
        self.run("ansible-playbook", "-i", "localhost,", "-c", "local", self.playbook([*registered, save]))
        return json.loads((self.home / "results.json").read_text())
