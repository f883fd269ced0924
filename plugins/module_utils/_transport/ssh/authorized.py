"""Keeping the login user's authorized_keys in step with `ssh.authorized_keys`."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from ..._base.context import Context
from ..._base.errors import MusterError
from ..._base.parallel import in_parallel
from ..._provision.types import ClusterInfo, Node
from .command import node_command, uses_our_ssh

MARK = " muster-authorized"

_START = "muster-keys-follow\n"  # A login script may print first.
_READ = f"sh -c 'echo {_START.strip()}; test ! -e .ssh/authorized_keys || cat .ssh/authorized_keys'"
# The last line shows that the text arrived whole: a cut-off file would lock everyone out.
_END = "# muster-keys-end"
_WRITE = (
    "sh -c 'umask 077; f=.ssh/authorized_keys; mkdir -p .ssh && cat >$f.sent && "
    f'tail -n 1 $f.sent | grep -qx "{_END}" && sed \\$d $f.sent >$f.new && mv $f.new $f; s=$?; rm -f $f.sent; exit $s\''
)


def apply_authorized_keys(
    cluster: ClusterInfo, context: Context, wanted: Sequence[str], own: Collection[str], joined: Collection[str]
) -> bool:
    """`own` keys are never removed. Nodes that `joined` accept whoever the head does. Returns whether any changed."""
    nodes = [node for node in cluster.nodes if uses_our_ssh(node) and node.state == "running"]
    if not nodes or not (wanted or joined):
        return False
    present = in_parallel(lambda node: _run(cluster, node, context, _READ).partition(_START)[2].splitlines(), nodes)
    edits = []
    for node, lines in zip(nodes, present, strict=True):
        edited = _with_missing(lines, present[0]) if node.id in joined else lines
        if wanted:
            edited = converge(edited, wanted, own, take_over=cluster.provider != "static")
        if edited != lines:
            edits.append((node, "\n".join([*edited, _END, ""])))
    in_parallel(lambda edit: _run(cluster, edit[0], context, _WRITE, edit[1]), edits)
    return bool(edits)


def add_keys(cluster: ClusterInfo, context: Context, keys: Sequence[str]) -> None:
    """Unmarked, as if they had come by user data, so that no later launch removes them."""

    def add(node: Node) -> None:
        lines = _run(cluster, node, context, _READ).partition(_START)[2].splitlines()
        _run(cluster, node, context, _WRITE, "\n".join([*_with_missing(lines, keys), _END, ""]))

    in_parallel(add, cluster.nodes)


def converge(lines: Sequence[str], wanted: Sequence[str], own: Collection[str], *, take_over: bool) -> list[str]:
    """Only marked lines are ever removed. With `take_over`, a wanted key that came by user data gets the mark."""
    wanted_keys = {_key(line) for line in wanted}
    kept_keys = wanted_keys | {_key(line) for line in own}
    kept = [line for line in lines if not line.endswith(MARK) or _key(line) in kept_keys]
    if take_over:
        kept = [line.removesuffix(MARK) + MARK if _key(line) in wanted_keys else line for line in kept]
    return _with_missing(kept, [line + MARK for line in wanted])


def _with_missing(lines: Sequence[str], more: Sequence[str]) -> list[str]:
    have = {None, *map(_key, lines)}
    return [*lines, *{_key(line): line for line in more if _key(line) not in have}.values()]


def _key(line: str) -> str | None:
    found = re.search(r"(?<!\S)AAAA[A-Za-z0-9+/=]+", line)
    return found[0] if found and not line.lstrip().startswith("#") else None


def _run(cluster: ClusterInfo, node: Node, context: Context, command: str, text: str = "") -> str:
    done = context.run(node_command(cluster, node, context, command), stdin=text.encode(errors="surrogateescape"))
    if done.returncode:
        raise MusterError(f"{node.name}: cannot update ~/.ssh/authorized_keys: {done.error_text}")
    return done.stdout.decode(errors="surrogateescape")
