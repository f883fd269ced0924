"""The steps before and after setup: build the node's one environment, and record what it ended up with."""

from __future__ import annotations

import os
import shlex
import shutil
from typing import Any

from .. import host, steps
from ..errors import SkyletError
from ..hinted import HintedStep
from ..layout import read_json, write_file, write_json
from ..runtime import Runtime
from ..setup import last_run
from . import choice
from .tools import PROGRAMS, Facts, Tools

# Read by every bash script. `conda activate` needs a shell function that only interactive shells have.
BASH_ENV = """
for muster_conda in "$(type -P conda)" ~/{miniconda3,anaconda3,miniforge3}/bin/conda /opt/conda/bin/conda; do
  if [ -x "$muster_conda" ]; then
    declare -F conda >/dev/null || conda() { eval "$("$muster_conda" shell.bash hook)" && conda "$@"; }
    break
  fi
done
"""


class PackagesStep(HintedStep):
    def inputs(self) -> object:
        return Runtime(self.layout).container_id

    def is_intact(self) -> bool:
        runtime = Runtime(self.layout)
        needed = [runtime.host_path(path) for path in runtime.environment.get("files", [])]
        return bool(runtime.environment) and all(os.path.lexists(path) for path in needed if path)

    def apply(self) -> None:
        host.wait_for_boot(self)
        try:
            self.build(after_setup=False)
        except SkyletError as error:
            if error.kind != "absent" or not self.hints["has_setup"]:
                raise
            self.say(f"{self.settings['python']} does not exist yet, so packages are installed after setup")
            self.layout.environment.unlink(missing_ok=True)

    def build(self, after_setup: bool) -> None:
        tools = Tools(self.layout, self.hints)
        tools.prepare_folders()
        record = Runtime(self.layout).environment
        facts = self.reusable(tools, record)
        if facts is None:
            chosen = choice.choose(tools, self.settings)
            if record:
                host.refuse_while_busy(self, "replacing the Python environment")
            record, facts = self._create(tools, chosen)
            write_json(self.layout.environment, record := {**record, "after_setup": after_setup})
        if lines := choice.requirements(facts, self.settings):
            if facts["ray"] and self.settings["ray_version"] not in (None, facts["ray"]):
                host.refuse_while_busy(self, "installing another version of Ray")
            self._install(tools, record, facts, lines)
        write_json(self.layout.environment, {**record, **self._exposure(tools, record, facts)})

    def reusable(self, tools: Tools, record: dict[str, Any]) -> Facts | None:
        """The present environment, if it is what the settings ask for."""
        python = self.settings["python"]
        facts = tools.describe_any(record["interpreter"]) if record else None
        if facts is None or choice.names_an_interpreter(python) or choice.names_an_interpreter(record["asked"]):
            return facts if facts and python == record["asked"] else None
        return facts if choice.satisfies(facts["version"], python) else None

    def _create(self, tools: Tools, chosen: choice.Choice) -> tuple[dict[str, Any], Facts]:
        base, folder = chosen.base, tools.folder / "venv"
        self.say(f"Using Python {base['version']} at {base['executable']}")
        self.layout.environment.unlink(missing_ok=True)
        if chosen.kind == "own":
            argv = [tools.uv, "venv", "--quiet", "--clear", "--no-project", "--python", base["executable"], str(folder)]
            self._run(tools, argv, "uv venv", tools.uv_variables())
            base = choice.as_if_empty(base)
        elif chosen.kind == "layered":
            argv = [base["executable"], str(PROGRAMS / "layer.py"), str(folder), base["scripts"], *base["packages"]]
            self._run(tools, argv, "making a virtual environment")
        record = {
            "id": os.urandom(8).hex(),
            "kind": chosen.kind,
            "asked": self.settings["python"],
            "container": tools.runtime.container_id,
            "interpreter": base["executable"] if chosen.kind == "direct" else str(folder / "bin" / "python"),
            # uv does not look through a layer, and would install again what lies under it.
            "installer": "pip" if chosen.kind == "layered" and base["has_pip"] else "uv",
            "under": os.path.dirname(base["executable"]) if chosen.kind == "layered" else None,
        }
        return record, base

    def _install(self, tools: Tools, record: dict[str, Any], facts: Facts, lines: list[str]) -> None:
        arguments = []
        for option, name, text in (("-r", "requirements", lines), ("-c", "constraints", self.settings["constraints"])):
            if text:
                write_file(tools.folder / f"{name}.txt", "\n".join(text) + "\n")
                tools.runtime.share(tools.folder / f"{name}.txt")
                arguments += [option, str(tools.folder / f"{name}.txt")]
        if self.hints.get("offline"):
            arguments += ["--no-index", "--find-links", str(tools.wheels)]
        elif tools.index.no_index and not tools.index.is_uvs:
            arguments.append("--no-index")
        self.say(f"Installing packages for Python {facts['version']}")
        if record["installer"] == "pip":
            argv = [record["interpreter"], "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
            self._run(tools, [*argv, *arguments], "pip install", tools.index.for_pip() if tools.index.is_uvs else {})
        else:
            argv = [tools.uv, "pip", "install", "--python", record["interpreter"], *arguments]
            self._run(tools, argv, "uv pip install", tools.uv_variables())

    def _run(self, tools: Tools, argv: list[str], what: str, env: dict[str, str] | None = None) -> None:
        command = tools.command(argv, env)
        self.run(command.argv, what, command.env, command.cwd)

    def _exposure(self, tools: Tools, record: dict[str, Any], facts: Facts) -> dict[str, Any]:
        """How setup, Ray and jobs find this environment."""
        own = os.path.dirname(record["interpreter"])
        first = [own] if record["kind"] == "own" else [self._write_relays(tools, record["interpreter"])]
        if record["kind"] != "own":
            given = (tools.runtime.container.env if tools.runtime.container else os.environ).get("PATH", "").split(":")
            first.append(facts["scripts"] if record["kind"] == "direct" else own)
            first += [folder for folder in (own, record["under"]) if folder and folder not in [*given, *first]]
        variables = dict(tools.lent_variables)
        if record["kind"] == "direct" and facts["is_conda"]:
            variables["CONDA_PREFIX"] = facts["prefix"]
        if "BASH_ENV" not in (tools.runtime.container.env if tools.runtime.container else os.environ):
            write_file(tools.folder / "bash-env.sh", BASH_ENV)
            tools.runtime.share(tools.folder / "bash-env.sh")
            variables["BASH_ENV"] = str(tools.folder / "bash-env.sh")
        last = [str(path.parent) for path in tools.cache.glob(f"uv-{self.hints['uv']['version']}/uv")]
        return {"path_first": first, "path_last": last, "variables": variables, "files": [record["interpreter"]]}

    def _write_relays(self, tools: Tools, interpreter: str) -> str:
        """An interpreter that we did not make may go by another name, and have no `pip` or `ray` beside it."""
        folder = tools.folder / "bin"
        shutil.rmtree(folder, ignore_errors=True)
        relays = {"python": "", "python3": "", "pip": " -m pip", "pip3": " -m pip", "ray": " -m ray.scripts.scripts"}
        for name, arguments in relays.items():
            write_file(folder / name, f'#!/bin/sh\nexec {shlex.quote(interpreter)}{arguments} "$@"\n', 0o755)
            tools.runtime.share(folder / name)
        return str(folder)


class VersionsStep(PackagesStep):
    """Setup may have made the interpreter, made it anew, or installed another Ray."""

    def inputs(self) -> object:
        marker = last_run(self.layout)
        packages = steps.applied(self.layout, "packages") or {}
        record = Runtime(self.layout).environment
        return [record.get("id"), packages.get("fingerprint"), marker.exists() and marker.read_text()]

    def apply(self) -> None:
        tools, record = Tools(self.layout, self.hints), Runtime(self.layout).environment
        facts = tools.describe_any(record["interpreter"]) if record else None
        if not facts or not facts["ray"]:
            self.build(after_setup=True)
            facts = tools.describe(Runtime(self.layout).python)
        if not facts["ray"]:
            raise SkyletError(f"{facts['executable']} has no Ray, although it was just installed. Check PYTHONPATH.")
        if self.settings["ray_version"] not in (None, facts["ray"]):
            self.say(f"Warning: ray.version is {self.settings['ray_version']}, but setup installed Ray {facts['ray']}")
        record = read_json(self.layout.environment)
        record["versions"] = {"python": facts["version"], "ray": facts["ray"]}
        record["ray_record"] = facts["ray_record"]
        write_json(self.layout.environment, record)
        self.say(f"Python {facts['version']}, Ray {facts['ray']}")

    def is_intact(self) -> bool:
        """A job may have removed Ray, or installed another."""
        runtime = Runtime(self.layout)
        ray = runtime.environment.get("ray_record")
        on_host = runtime.host_path(ray) if ray else None
        return super().is_intact() and bool(runtime.versions()) and (on_host is None or on_host.exists())
