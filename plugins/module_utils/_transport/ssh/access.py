"""Joins what a provider says of a cluster with what only this controller knows: its key and its proxy."""

from __future__ import annotations

import shlex
import shutil
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..._base.context import Context
from ..._base.errors import MusterError
from ..._base.parallel import in_parallel
from ..._base.table import format_count
from ..._provision.types import ClusterInfo, Connection, Node
from ..._spec.model import ClusterSpec
from .command import address_of, target_of, uses_our_ssh
from .config import effective_settings, learned_host_key, write_ssh_files
from .keys import key_to_offer
from .target import check_login
from .wait import Patience, wait_for_logins

BOOTING = Patience(timeout=600, denied=90)
BOOTED = Patience(timeout=120, denied=5)
ALWAYS_ON = Patience(timeout=20, denied=0)
_BOOT_TIME = 600


def check_route(spec: ClusterSpec, context: Context) -> None:
    """Whatever would keep this machine out of new nodes is best found before they are billed."""
    check_login(spec.ssh.user, spec.ssh.port, spec.ssh.jump)
    path = context.environ.get("PATH")
    if not shutil.which("ssh", path=path):
        raise MusterError("ssh is not installed on this machine. Install the OpenSSH client.")
    if spec.aws.ssm and not shutil.which("aws", path=path):
        raise MusterError("aws.ssm: install the AWS CLI and its Session Manager plugin on this machine first.")


def reach(spec: ClusterSpec, cluster: ClusterInfo, context: Context) -> ClusterInfo:
    """Makes no connection. Afterwards node_command and Ansible work, also where the home was empty."""
    if all(node.sandbox for node in cluster.nodes):
        return cluster
    cluster = replace(cluster, connection=_connection(spec, cluster, context))
    if cluster.provider == "static":
        nodes = in_parallel(lambda node: _with_login(cluster, node, context), cluster.nodes)
        cluster = replace(cluster, nodes=tuple(nodes))
    write_ssh_files(cluster, context)
    return cluster


def _connection(spec: ClusterSpec, cluster: ClusterInfo, context: Context) -> Connection:
    """What the spec states goes before the tags. No command and no local path is ever taken from a tag."""
    kept, ssh = _from_tags(cluster, context), spec.ssh
    ssm = kept.ssm if spec.aws.ssm is None else spec.aws.ssm
    if kept.needs_proxy_command and not (ssh.proxy_command or ssh.jump or ssm):
        context.warn(f"{cluster.name} was launched through a proxy. If it does not answer, give ssh.proxy_command.")
    static = cluster.provider == "static"
    key_file, only = key_to_offer(_given_key(spec, context), context, may_be_generated=not static)
    return Connection(
        user=ssh.user or kept.user,
        port=ssh.port or kept.port or (None if static else 22),
        jump=ssh.jump or kept.jump,
        proxy_command=_session_manager(cluster.region, spec.aws.profile) if ssm else ssh.proxy_command,
        internal_ips=kept.internal_ips if ssh.internal_ips is None else ssh.internal_ips,
        ssm=ssm,
        needs_proxy_command=kept.needs_proxy_command,
        private_key_file=key_file,
        identities_only=only,
    )


def _from_tags(cluster: ClusterInfo, context: Context) -> Connection:
    """A tag that was edited by hand must not keep its cluster from being listed or taken down."""
    kept = cluster.connection
    try:
        check_login(kept.user, kept.port, kept.jump)
    except MusterError as error:
        context.warn(f"The connection settings stored for {cluster.name} are ignored: {error}")
        return Connection()
    return kept


def _given_key(spec: ClusterSpec, context: Context) -> str | None:
    given = spec.ssh.private_key_file
    if given and not Path(given).is_file():
        context.warn(f"ssh.private_key_file: {given} does not exist here, so ssh tries its agent and other keys.")
        return None
    return given


def _session_manager(region: str | None, profile: str | None) -> str:
    where = [*(["--region", region] if region else []), *(["--profile", profile] if profile else [])]
    start = shlex.join(["aws", "ssm", "start-session", *where]).replace("%", "%%")
    return f"{start} --target %h --document-name AWS-StartSSHSession --parameters portNumber=%p"


def _with_login(cluster: ClusterInfo, node: Node, context: Context) -> Node:
    """States what ssh would choose by itself, so that the user's group_vars cannot choose otherwise."""
    target = target_of(cluster, node, context)
    if not uses_our_ssh(node) or (target.user and target.port):
        return node
    settings = dict(effective_settings(target, context))
    return replace(node, ssh_user=settings.get("user"), ssh_port=int(settings["port"]) if "port" in settings else None)


def wait_for_nodes(
    cluster: ClusterInfo, context: Context, started: Collection[str] = (), timeout: float | None = None
) -> dict[str, str | None]:
    """Waits for the running nodes, and returns the address that each sees itself at. `started` have just booted."""
    nodes = [node for node in cluster.nodes if uses_our_ssh(node) and node.state == "running"]
    for node in nodes:
        if not address_of(cluster, node):
            raise MusterError(f"{node.label} has no address yet. Run again in a moment.")
    if started and nodes:
        context.progress(f"Waiting for SSH on {format_count(len(nodes), 'node')}")
    patience = _patience(cluster, started)
    timeout = timeout or _timeout_setting(context)
    patience = replace(patience, timeout=timeout) if timeout else patience
    attempts = wait_for_logins([target_of(cluster, node, context) for node in nodes], context, patience)
    return {node.id: attempt.server_ip for node, attempt in zip(nodes, attempts, strict=True)}


def _patience(cluster: ClusterInfo, started: Collection[str]) -> Patience:
    if cluster.provider == "static" and not started:
        return ALWAYS_ON
    # A young node with no pin has never let us in: the launch that made it was cut short.
    first_boot = any(not node.host_key and time.time() - node.created_at < _BOOT_TIME for node in cluster.nodes)
    return BOOTING if started or first_boot else BOOTED


def _timeout_setting(context: Context) -> int | None:
    text = context.environ.get("MUSTER_SSH_TIMEOUT")
    if text and not text.isdecimal():
        context.warn(f"MUSTER_SSH_TIMEOUT is ignored: {text!r} is not a whole number of seconds.")
        return None
    return int(text) if text else None


def keys_to_pin(cluster: ClusterInfo, context: Context) -> dict[str, str]:
    unpinned = [node for node in cluster.nodes if uses_our_ssh(node) and not node.host_key]
    return {node.id: key for node in unpinned if (key := learned_host_key(target_of(cluster, node, context)))}
