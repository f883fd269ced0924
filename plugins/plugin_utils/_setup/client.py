"""The plugins' client of a node's skylet, which can also install it."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from ...module_utils._base.context import NOT_FOUND
from ...module_utils._skylet.accounts import AccountChannel
from ...module_utils._skylet.client import (
    NODE_FORMAT,
    NodeCaller,
    NodeError,
    NodeUnreachable,
    NotInstalled,
    Reply,
)
from ...module_utils._skylet.protocol.core import ErrorKind
from ...module_utils._skylet.protocol.node import REMOVE, RESTART
from ...module_utils._transport.channel import Channel
from . import package

__all__ = ["NodeClient", "NodeError", "NodeUnreachable", "NotInstalled", "Reply"]


_DISK_FULL = 87  # the exit status of install_skylet.py


class NodeClient(NodeCaller):
    """A caller that can put this release's skylet on its node.

    With `install`, a call does that first wherever it is missing. With `upgrade`, it does so only in the place of
    another release's, and restarts the daemon. Ray and jobs go on.
    """

    def __init__(self, name: str, channel: Channel, install: bool = False, upgrade: bool = False) -> None:
        super().__init__(name, channel)
        self.install, self.upgrade = install, upgrade
        self.installed = False

    def send(self, verb: str, args: Mapping[str, object], payload: bytes, timeout: float) -> Reply[dict[str, Any]]:
        reply = self._send_to_this_release(verb, args, payload, timeout)
        if verb == REMOVE.name and not args.get("check") and isinstance(self.channel, AccountChannel):
            self.channel.forget_owner()
        return reply

    def _send_to_this_release(
        self, verb: str, args: Mapping[str, object], payload: bytes, timeout: float
    ) -> Reply[dict[str, Any]]:
        try:
            return super().send(verb, args, payload, timeout)
        except NodeError as error:
            if error.kind != ErrorKind.OUTDATED and not (self.install and error.kind == ErrorKind.ABSENT):
                raise
        self._install()
        if self.upgrade:
            super().send(RESTART.name, {}, b"", 120)
        return super().send(verb, args, payload, timeout)

    def _required_version(self) -> str | None:
        return package.version() if self.install or self.upgrade else None

    def _install(self) -> None:
        if isinstance(self.channel, AccountChannel):
            self.channel.record_owner()
        argv = ["python3", "-I", "-S", "-c", package.installer(), package.version(), str(NODE_FORMAT)]
        done = self.channel(shlex.join(argv), package.archive(), 120)
        if done.no_answer:
            raise self._unreachable(done)
        if done.returncode:
            cause = "the host has no python3. Install it" if done.returncode == NOT_FOUND else done.error_text
            kind = ErrorKind.DISK_FULL if done.returncode == _DISK_FULL else ErrorKind.FAILED
            raise NodeError(f"{self.name}: cannot install skylet: {cause}", kind)
        self.installed = True
