"""Applies a node role as its tasks do, without the seconds that starting Ansible costs."""

import json
import os
import tempfile
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import SPEC_READ
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.change import Change
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeClient
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.part import Part, RoleVariables
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.plan import Role, plan_role
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.steps import (
    Target,
    change_of,
    forget_earlier_steps,
    pending_steps,
    wait_for_steps,
)

IN_RUNTIME = """
import os, subprocess, sys
sys.path.insert(0, os.path.realpath(os.path.expanduser("~/.muster/node/code/current")))
from skylet.base.layout import Layout
from skylet.features import workspace
from skylet.host.runtime import Runtime
layout = Layout.of_this_node()
runtime = Runtime(layout)
"""


@dataclass
class Outcome:
    changed: bool = False
    changes: list[Change] = field(default_factory=list)
    ran: list[str] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    bytes_sent: int = 0

    @property
    def text(self) -> str:
        return "\n".join(self.said)


class RoleNode:
    """`shell(command)` gives the argv that runs a command there. `folder` is the control machine's."""

    def __init__(self, name: str, shell, folder: Path, **config: Any) -> None:
        self.name, self.shell, self.folder = name, shell, folder
        self.outcome = Outcome()
        self.peers: dict[str, RoleNode] = {}
        # The fields of a part that only a launch sets.
        self.given: dict[str, Any] = {}
        self.client = NodeClient(name, self.channel, install=True)
        self.client.call(SPEC_READ)
        self.config = {"cluster": "test", "name": name, "role": "head", **config}
        self.configure()

    @classmethod
    def in_folder(cls, folder: Path, name: str = "node", env: Mapping[str, str] | None = None) -> "RoleNode":
        """As a node of the local provider."""
        home = folder / name
        home.mkdir(parents=True)
        variables = [f"{key}={value}" for key, value in {"HOME": home, **(env or {})}.items()]
        node = cls(
            name,
            lambda command: ["env", "-C", str(home), *variables, "sh", "-c", command],
            folder,
            cache_dir=str(folder / "cache"),
            socket_dir=str(folder / "sockets"),
        )
        node.home = home
        return node

    @classmethod
    def on_host(cls, host, folder: Path) -> "RoleNode":
        node = cls(host.name, host.command, folder)
        node.host, node.home = host, host.home
        return node

    def channel(self, command: str, stdin: bytes, timeout: float):
        if stdin.startswith(b"{"):
            self.outcome.calls.append(json.loads(stdin.partition(b"\n")[0])["verb"])
            self.outcome.bytes_sent += len(stdin)
        return run_process(self.shell(command), stdin=stdin, timeout=timeout)

    def configure(self, secrets: Mapping[str, str] | None = None, **config: Any) -> None:
        self.config.update(config)
        for name, content in (("config", self.config), ("secrets", secrets or {})):
            self._checked(f"umask 077; cat > .muster/node/{name}.json", json.dumps(content))

    def apply(self, role: str, force: tuple[str, ...] = (), environ: Mapping[str, str] = os.environ, **keys) -> Outcome:
        """The keys are the role's variables, less its name."""
        self.outcome = outcome = Outcome()
        part, target = self._part(role, keys, environ), self._target(force, environ)
        forget_earlier_steps(target)
        changes = part.start(target)
        ran = wait_for_steps(target, outcome.said.append)
        outcome.ran, outcome.changes = [step["name"] for step in ran], [*changes, *map(change_of, ran)]
        outcome.changed = bool(outcome.changes)
        return outcome

    def preview(self, role: str, **keys: Any) -> list[Change]:
        """What the role would report in check mode."""
        return self._part(role, keys, os.environ).preview(self._target((), os.environ))

    def pending(self, role: str, **keys: Any) -> set[str]:
        """What a launch's probe would find."""
        self.outcome = Outcome()
        target = self._target((), os.environ)
        return pending_steps(target, self._part(role, keys, os.environ).steps(target))

    def _part(self, role: str, keys: Mapping[str, Any], environ: Mapping[str, str]) -> Part:
        [part] = plan_role(Role(role), RoleVariables(self.name, keys, self.folder, environ=environ)).parts.values()
        return replace(part, **{name: value for name, value in self.given.items() if hasattr(part, name)})

    def _target(self, force: tuple[str, ...], environ: Mapping[str, str]) -> Target:
        said = self.outcome.said.append
        return Target(
            host=self.name,
            client=self.client,
            client_for=lambda name: self.peers[name].client,
            context=Context(run_process, said, lambda text: said(f"WARNING {text}"), self.folder / "state", environ),
            run_id=uuid.uuid4().hex,
            scratch=Path(tempfile.mkdtemp(dir=self.folder, prefix="scratch")),
            force=frozenset(force),
        )

    def skylet(self, code: str) -> str:
        """Runs Python on the node, with `layout` and `runtime` at hand."""
        return self._checked("exec .muster/node/code/python -I -S -", IN_RUNTIME + code)

    def job(self, script: str) -> str:
        """Runs bash as a job would, and returns its output."""
        command = f"command = runtime.command(['bash', '-ec', {script!r}])\n"
        return self.skylet(command + "sys.exit(subprocess.call(command.argv, env=command.env, cwd=command.cwd))")

    def _checked(self, command: str, stdin: str) -> str:
        done = run_process(self.shell(command), stdin=stdin.encode(), timeout=300)
        assert done.returncode == 0, f"{done.stdout.decode()}{done.error_text}"
        return done.stdout.decode().rstrip("\n")


def write_tree(folder: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def read_tree(folder: Path) -> dict[str, str]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_text() for path in paths}
