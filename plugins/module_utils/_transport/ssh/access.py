"""To be deleted: use `transport_for`."""

from __future__ import annotations

from ..._base.context import Context
from ..._provision.types import ClusterInfo
from ..._spec.model import ClusterSpec
from ..registry import transport_for


def reach(spec: ClusterSpec, cluster: ClusterInfo, context: Context) -> ClusterInfo:
    return transport_for(cluster.provider, context).reach(spec, cluster)
