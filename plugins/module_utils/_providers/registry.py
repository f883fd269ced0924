"""The one place that names the providers. Each is imported only when it is used."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._base.context import Context
from .._provision.errors import RequestError
from .._provision.protocol import Provider
from .._spec.model import ClusterSpec


class Account(NamedTuple):
    """What chooses a cloud's account: keys of its block in the spec, and the environment."""

    keys: tuple[str, ...]
    own_keys: tuple[str, ...]  # keys of that block that are each controller's to say, and never a node's
    variable_prefixes: tuple[str, ...]


ACCOUNTS = {
    "aws": Account(("profile",), ("profile",), ("AWS_PROFILE", "AWS_ENDPOINT_URL")),
    "scp": Account(("endpoint", "project_id"), ("endpoint", "head_credentials"), ("SCP_",)),
}


def _aws(spec: ClusterSpec, context: Context) -> Provider:
    from .aws.provider import AwsProvider

    return AwsProvider(spec, context)


def _local(spec: ClusterSpec, context: Context) -> Provider:
    from .local.provider import LocalProvider

    return LocalProvider(context)


def _scp(spec: ClusterSpec, context: Context) -> Provider:
    from .scp.provider import ScpProvider

    return ScpProvider(spec, context)


def _static(spec: ClusterSpec, context: Context) -> Provider:
    from .static.provider import StaticProvider

    return StaticProvider(spec)


_PROVIDERS: dict[str, Callable[[ClusterSpec, Context], Provider]] = {
    "aws": _aws,
    "local": _local,
    "scp": _scp,
    "static": _static,
}


def open_provider(spec: ClusterSpec, context: Context) -> Provider:
    """Makes no call. To list clusters, pass any spec with the provider's settings: its name is not used."""
    if spec.provider not in _PROVIDERS:
        raise RequestError(f"There is no provider {spec.provider!r}. Use one of: {', '.join(sorted(_PROVIDERS))}.")
    return _PROVIDERS[spec.provider](spec, context)
