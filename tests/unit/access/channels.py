"""Commands on a node, through the transport of its provider."""

from ansible_collections.muster.cluster.plugins.module_utils._transport.registry import transport_for


def run_on(cluster, node, context, command):
    return transport_for(cluster.provider, context).channel(cluster, node)(command, b"", 60)
