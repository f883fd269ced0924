"""Who this node is, as `configure` stored it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from ..protocol.core import ErrorKind
from . import providers
from .errors import SkyletError
from .layout import Layout, read_json, write_json

if TYPE_CHECKING:
    from ..protocol.node import NodeRole
    from ..protocol.ray import Peer

# Above Ray's own default ports, so that a Ray of the user's can run beside ours, and below the ephemeral ones.
FIRST_PORT = 20000
PORT_COUNT = 5000


class Config(NamedTuple):
    """The stored NodeSettings, with the default of each that was never stated."""

    # Empty on a host that only roles have touched, until ray_head or ray_worker makes it part of a cluster.
    cluster: str = ""
    provider: str | None = None
    name: str = ""
    role: NodeRole = "head"
    address: str = ""
    head_address: str = ""
    # The head's first port, where its skylet listens.
    head_port: int = FIRST_PORT
    spot: bool = False
    cpus: float | None = None
    gpus: float | None = None
    gpu_name: str | None = None
    compat: str | None = None
    env: Mapping[str, str] = MappingProxyType({})
    # On the head: every node, itself first.
    peers: Sequence[Peer] = ()
    first_port: int = FIRST_PORT
    port_count: int = PORT_COUNT
    socket_dir: str | None = None
    cache_dir: str | None = None
    # The operator's texts, by Template.
    templates: Mapping[str, str] = MappingProxyType({})

    @property
    def is_head(self) -> bool:
        return self.role == "head"

    @property
    def is_rented(self) -> bool:
        """Whether the machine exists for this cluster alone, and costs money while it is up."""
        return self.provider is not None and providers.describe(self.provider).get("rented", True)

    @property
    def is_local(self) -> bool:
        """Whether the node is only a folder and some ports of the user's own machine."""
        return self.socket_dir is not None


def load_config(layout: Layout) -> Config:
    """Returns the node's settings; the defaults if it was never configured."""
    stored = read_json(layout.config, {})
    return Config(**{key: value for key, value in stored.items() if key in Config._fields})


def stored_form(config: Config) -> dict[str, object]:
    """Returns the content of config.json, which has `templates` only if the operator gave any."""
    values = {**config._asdict(), "env": dict(config.env), "peers": list(config.peers)}
    return {key: value for key, value in values.items() if value or key != "templates"}


def store_config(layout: Layout, config: Config) -> None:
    write_json(layout.config, stored_form(config))


def check_membership(layout: Layout, cluster: str | None) -> None:
    """Raises SkyletError if this host is part of another cluster than `cluster`."""
    found = load_config(layout).cluster
    if cluster and found and found != cluster:
        raise SkyletError(
            f"this host is part of the cluster `{found}`, not of `{cluster}`. "
            f"Take `{found}` down first, or leave this host out.",
            ErrorKind.FOREIGN,
        )
