"""Makes a node's copy of a bucket the same as the head's, which is older. Only what differs passes through here."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePosixPath

from ....module_utils._base.context import Context
from ....module_utils._base.table import format_names
from ..client import NodeClient
from .send import CALL_PATIENCE, NodeSource, send


def align(head: NodeClient, node: NodeClient, target: str, context: Context) -> None:
    record = head.call("copy_record", {"target": target}, CALL_PATIENCE)
    wanted = node.call("copy_align", {"target": target, **record}, CALL_PATIENCE)["wanted"]
    files: Mapping[str, object] = {name: record["files"][name] for name in wanted}
    if files:
        context.progress(f"{node.name}: {target}: the bucket has changed, so {format_names(wanted)} come from the head")
        head.call("copy_settle", {"target": target, "files": files, "check": True}, CALL_PATIENCE)
        folders = {str(folder) for name in files for folder in list(PurePosixPath(name).parents)[:-1]}
        source = NodeSource(head, target, paths=sorted({"", *folders, *files}))
        source.results = ["."]  # This is only a part of the copy, so nothing else is to be deleted.
        send(node, target, source, context)
    node.call("copy_settle", {"target": target, "files": files}, CALL_PATIENCE)
