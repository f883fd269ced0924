"""What the SCP provider says of itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._provision.description import Account, ControlMachine, ProviderDescription, Traits
from ..._spec.model import ClusterSpec

if TYPE_CHECKING:
    from ..._base.context import Context
    from ..._provision.protocol import Provider

LOGIN = "root"
STATE_TIMEOUT = 3600.0


class ScpDescription(ProviderDescription):
    name = "scp"
    traits = Traits(read_lag=5, poll_interval=10, state_timeout=STATE_TIMEOUT, zonal_resources=True, default_user=LOGIN)
    account = Account(
        keys=("endpoint", "project_id"),
        control_machine_keys=("endpoint", "head_credentials"),
        variable_prefixes=("SCP_",),
        credential_prefixes=("SCP_",),
    )

    def open(self, spec: ClusterSpec, context: Context, machine: ControlMachine) -> Provider:
        from .provider import ScpProvider

        return ScpProvider(spec, context)

    def autostop_obstacle(self, spec: ClusterSpec) -> str | None:
        if spec.scp.head_credentials:
            return None
        return "on SCP, autostop needs your access key on the head. Allow that with `scp: {head_credentials: true}`"


SCP = ScpDescription()
