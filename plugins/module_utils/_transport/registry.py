"""The one place that names the transports. Each is imported only when it is used."""

from __future__ import annotations

from collections.abc import Callable

from .._base.context import Context
from .._providers.registry import describe
from .interface import Transport


def _local(context: Context) -> Transport:
    from .local.transport import LocalTransport

    return LocalTransport(context)


def _ssh(context: Context) -> Transport:
    from .ssh.transport import SshTransport

    return SshTransport(context)


TRANSPORTS: dict[str, Callable[[Context], Transport]] = {"local": _local, "ssh": _ssh}


def transport_for(provider: str, context: Context) -> Transport:
    """The transport that reaches the nodes of the provider with this name."""
    return TRANSPORTS[describe(provider).transport](context)
