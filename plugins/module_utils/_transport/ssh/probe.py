"""One try at logging in to a cluster's running nodes, as a check on the provider's word that they run."""

from __future__ import annotations

from ..._base.context import Context
from ..._base.errors import MusterError
from ..._base.parallel import in_parallel
from ..._provision.types import ClusterInfo, Node
from ..._spec.model import ClusterSpec
from .access import reach
from .attempt import Login
from .command import target_of, uses_our_ssh


def nodes_answer(spec: ClusterSpec, cluster: ClusterInfo, context: Context) -> bool:
    """It leaves the connections open, so the logins that follow cost less. Why one fails is for them to tell."""

    def answers(node: Node) -> bool:
        return Login(target_of(cluster, node, context), context).attempt().verdict == "ready"

    try:
        cluster = reach(spec, cluster, context)
        return all(in_parallel(answers, [n for n in cluster.nodes if uses_our_ssh(n) and n.state == "running"]))
    except MusterError:
        return False
