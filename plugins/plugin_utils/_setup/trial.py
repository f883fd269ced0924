"""How a dry run talks to a node: as this release's skylet would answer, with nothing installed or upgraded."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from ...module_utils._base.context import Completed
from ...module_utils._skylet.client import NOT_INSTALLED, NodeCaller
from ...module_utils._skylet.protocol.core import ErrorKind
from ...module_utils._transport.channel import Channel
from . import package
from .change import Change
from .client import NodeClient, NodeError, Reply

_WITH_SKYLETS_PYTHON = 'p="$HOME/.muster/node/code/python"; test -x "$p" || p=python3; exec "$p" -I -S -c "$@"'


class TrialClient(NodeClient):
    """Where the node has another release's skylet, each call runs this one's from a temporary folder.

    A node with no skylet raises NotInstalled. It is for the verbs that only read.
    """

    def __init__(self, name: str, channel: Channel) -> None:
        super().__init__(name, channel)
        self.is_outdated = False

    @classmethod
    def of_a_new_node(cls, name: str) -> TrialClient:
        """Returns a client that answers as a host with no skylet does, for a node that does not exist yet."""
        return cls(name, lambda *__: Completed(NOT_INSTALLED, b"", b""))

    def send(self, verb: str, args: Mapping[str, object], payload: bytes, timeout: float) -> Reply[dict[str, Any]]:
        if not self.is_outdated:
            try:
                return NodeCaller.send(self, verb, args, payload, timeout)
            except NodeError as error:
                if error.kind != ErrorKind.OUTDATED:
                    raise
            self.is_outdated = True
        return without_installing(self).send(verb, args, payload, timeout)

    def _required_version(self) -> str:
        return package.version()


def without_installing(node: NodeCaller) -> NodeCaller:
    """Returns a caller whose every call brings skylet along, whatever the node has."""

    def channel(command: str, stdin: bytes, timeout: float) -> Completed:
        archive, program = package.archive(), (package.FILES / "try_skylet.py").read_text()
        argv = ["sh", "-c", _WITH_SKYLETS_PYTHON, "sh", program, package.version(), str(len(archive))]
        return node.channel(shlex.join(argv), archive + stdin, timeout)

    return NodeCaller(node.name, channel)


def upgrade_of(client: NodeClient) -> list[Change]:
    """Returns the upgrade that a real run would make, if a call has shown the need."""
    if isinstance(client, TrialClient) and client.is_outdated:
        return [Change("skylet", "the node has another release's. The upgrade ends neither Ray nor a job")]
    return []
