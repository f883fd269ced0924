"""Makes a node's copy of a bucket the same as the head's, which is older. Only what differs passes through here."""

from __future__ import annotations

from pathlib import PurePosixPath

from ....module_utils._base.context import Context
from ....module_utils._base.table import format_names
from ....module_utils._skylet.protocol.files import COPY_ALIGN, COPY_RECORD, COPY_SETTLE, CopyAlignRequest
from ..client import NodeClient
from .send import CALL_TIMEOUT, NodeSource, send


def align(head: NodeClient, node: NodeClient, target: str, context: Context) -> None:
    """Gives `node` the head's version of each file that differs. Raises NodeError if the head has lost one."""
    record = head.call(COPY_RECORD, {"target": target}, CALL_TIMEOUT)
    request = CopyAlignRequest(target=target, files=record["files"], since=record["since"])
    wanted = node.call(COPY_ALIGN, request, CALL_TIMEOUT)["wanted"]
    files = {name: record["files"][name] for name in wanted}
    if files:
        context.progress(f"{node.name}: {target}: the bucket has changed, so {format_names(wanted)} come from the head")
        head.call(COPY_SETTLE, {"target": target, "files": files, "check": True}, CALL_TIMEOUT)
        folders = {str(folder) for name in files for folder in list(PurePosixPath(name).parents)[:-1]}
        source = NodeSource(head, target, paths=sorted({"", *folders, *files}))
        source.results = ["."]  # This is only a part of the copy, so nothing else is to be deleted.
        send(node, target, source, context)
    node.call(COPY_SETTLE, {"target": target, "files": files}, CALL_TIMEOUT)
