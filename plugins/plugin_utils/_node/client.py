"""Calls to a node's skylet, over any channel that can run a shell command with input."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ...module_utils._base.context import TIMED_OUT, Completed
from ...module_utils._base.errors import MusterError
from . import package

MARKER = b"\n@muster-reply@"
NOT_INSTALLED = 86
SSH_FAILED = 255
# Login shells vary, so sh does the work.
COMMAND = "sh -c " + shlex.quote(
    f'c="$HOME/.muster/node/code"; test -x "$c/python" -a -d "$c/current" || {{ cat >/dev/null; exit {NOT_INSTALLED}; }}; '
    'exec "$c/python" -I -S "$c/current"'
)


class Channel(Protocol):
    def __call__(self, command: str, stdin: bytes, timeout: float) -> Completed: ...


class NodeError(MusterError):
    """skylet refused or failed; `kind` is that of its SkyletError."""

    def __init__(self, message: str, kind: str = "failed") -> None:
        super().__init__(message)
        self.kind = kind


class NodeUnreachable(NodeError):
    """No whole reply came, so the call may or may not have taken effect."""


class NotInstalled(NodeError):
    """The node has no skylet."""


@dataclass(frozen=True)
class Reply:
    result: dict[str, Any]
    payload: bytes


class NodeClient:
    """With `install`, a call first puts this release's skylet on a node that lacks it."""

    def __init__(self, name: str, channel: Channel, install: bool = False) -> None:
        self.name = name
        self.channel = channel
        self.install = install
        self.installed = False

    def call(self, verb: str, args: Mapping[str, Any] | None = None, timeout: float = 120) -> dict[str, Any]:
        return self.exchange(verb, args, timeout=timeout).result

    def exchange(
        self, verb: str, args: Mapping[str, Any] | None = None, payload: bytes = b"", timeout: float = 120
    ) -> Reply:
        """A call with bytes going either way. Both are held in memory, so keep them to a few megabytes."""
        request = {"verb": verb, "args": dict(args or {}), "code": package.version() if self.install else None}
        data = json.dumps(request).encode() + b"\n" + payload
        try:
            return self._parse(self.channel(COMMAND, data, timeout))
        except NodeError as error:
            if not self.install or error.kind not in ("absent", "outdated"):
                raise
        self._install()
        return self._parse(self.channel(COMMAND, data, timeout))

    def _install(self) -> None:
        argv = ["python3", "-I", "-S", "-c", package.installer(), package.version(), str(package.NODE_FORMAT)]
        done = self.channel(shlex.join(argv), package.archive(), 120)
        if done.returncode in (SSH_FAILED, TIMED_OUT):
            raise self._unreachable(done)
        if done.returncode:
            raise NodeError(f"{self.name}: cannot install skylet, which needs python3: {done.error_text}")
        self.installed = True

    def _parse(self, done: Completed) -> Reply:
        if done.returncode == NOT_INSTALLED:
            raise NotInstalled(f"{self.name} has not been set up. Launch the cluster first.", "absent")
        line, complete, payload = done.stdout.partition(MARKER)[2].partition(b"\n")
        reply = json.loads(line) if complete else None
        if reply is None or len(payload) < reply["size"]:
            raise self._unreachable(done)
        if "error" in reply:
            raise NodeError(f"{self.name}: {reply['error']}", reply["kind"])
        return Reply(reply["result"], payload[: reply["size"]])

    def _unreachable(self, done: Completed) -> NodeUnreachable:
        cause = done.error_text[-500:] or f"exit status {done.returncode}"
        return NodeUnreachable(f"{self.name} did not answer: {cause}", "unreachable")
