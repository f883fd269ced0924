"""What building an environment needs: uv, the index settings, and a way to ask an interpreter what it has."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout
from ...host import system
from ...host.runtime import Command, Runtime
from ...protocol.core import ErrorKind
from . import index, uv
from .index import Index

PROGRAMS = Path(__file__).resolve().parent / "programs"
PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
Facts = dict[str, Any]


class Tools:
    def __init__(self, layout: Layout, hints: Mapping[str, Any]) -> None:
        self.layout = layout
        self.hints = hints
        self.folder = layout.root / "python"
        self.wheels = self.folder / "wheels"
        self.sent_uv = self.folder / "uv"
        # Commands see the node's or the image's own Python, not one that we made before.
        self.runtime = Runtime(layout)
        self.runtime.environment = {}
        self.cache = (None if self.runtime.in_container else system.shared_cache(layout)) or self.folder / "cache"
        self.host_environ = {**os.environ, **self.runtime.variables()}
        if system.is_local(layout):
            link_user_settings(Path(hints["user_home"]), layout.home)

    def command(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Command:
        return self.runtime.command(argv, {**self.lent_variables, **(env or {})})

    def attempt(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[bytes]:
        command = self.runtime.command(argv, env)
        return system.attempt(command.argv, env=command.env, cwd=command.cwd, timeout=system.PATIENCE)

    def describe(self, interpreter: str) -> Facts:
        done = self.attempt([interpreter, str(PROGRAMS / "describe.py")])
        if done.returncode:
            kind = ErrorKind.NO_PYTHON if done.returncode == 127 else ErrorKind.FAILED
            raise SkyletError(f"cannot use {interpreter} as the cluster's Python: {system.complaint(done)}", kind)
        return dict(json.loads(done.stdout.rpartition(b"\n")[2]))

    def describe_any(self, *interpreters: str) -> Facts | None:
        for interpreter in interpreters:
            with suppress(SkyletError):
                return self.describe(interpreter)
        return None

    @cached_property
    def host_index(self) -> Index:
        return index.settings(self.host_environ, self.layout.home)

    @cached_property
    def own_index(self) -> Index:
        """The settings that commands find by themselves."""
        container = self.runtime.container
        if not container:
            return self.host_index

        def read(path: str) -> str:
            return system.attempt([*container.docker, "exec", container.id, "cat", path]).stdout.decode(
                errors="replace"
            )

        return index.settings({**container.env, **self.runtime.variables()}, self.runtime.home, read)

    @property
    def index(self) -> Index:
        borrows = self.runtime.in_container and not self.own_index.is_set
        return self.host_index.without_local_paths() if borrows else self.own_index

    @cached_property
    def lent_variables(self) -> dict[str, str]:
        """What makes both pip and uv, in setup too, use the index that only one of them, or only the host, knows."""
        container = self.runtime.container
        lent = {**self.index.for_uv(), **(self.index.for_pip() if self.index != self.own_index else {})}
        if container:
            lent.update({name: os.environ[name] for name in PROXIES if name in os.environ})
        given = {**(container.env if container else os.environ), **self.runtime.variables()}
        return {name: value for name, value in lent.items() if name not in given}

    def fetcher(self, settings: Index) -> uv.Fetcher:
        return uv.Fetcher(settings, self.host_environ)

    @cached_property
    def wheel(self) -> uv.Wheel:
        return uv.Wheel.for_this_machine(self.hints["uv"])

    @cached_property
    def uv(self) -> str:
        self.prepare_folders()
        path = uv.install(
            self.cache, self.wheel, self.fetcher(self.index), self.hints.get("public_index"), self.sent_uv
        )
        self.runtime.share(path.parent)
        self.runtime.share(path)
        return str(path)

    def uv_variables(self) -> dict[str, str]:
        ours = {
            "UV_CACHE_DIR": str(self.cache / "uv"),
            "UV_PYTHON_INSTALL_DIR": str(self.cache / "pythons"),
            "UV_PYTHON_PREFERENCE": "system",
            "UV_NO_PROGRESS": "1",
        }
        # The host's certificates know a company's own authority; many images have none at all.
        if not self.runtime.in_container and any(map(os.path.exists, index.SYSTEM_CERTIFICATES)):
            ours["UV_SYSTEM_CERTS"] = "1"
        given = (
            self.runtime.variables() if system.is_local(self.layout) or self.runtime.in_container else self.host_environ
        )
        return {**self.lent_variables, **{name: given.get(name, value) for name, value in ours.items()}}

    def prepare_folders(self) -> None:
        for folder in (self.folder, self.cache):
            folder.mkdir(parents=True, exist_ok=True)
            self.runtime.share(folder)


def link_user_settings(real_home: Path, home: Path) -> None:
    """A local node has a home of its own, where pip and uv would miss the user's settings."""
    for name in index.USER_FILES:
        if (real_home / name).is_file() and not os.path.lexists(home / name):
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).symlink_to(real_home / name)
