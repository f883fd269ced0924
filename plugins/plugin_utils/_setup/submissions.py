"""Submits a job together with its files and secrets. The nodes keep them for it, however long it has to wait."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._base.parallel import in_parallel
from ...module_utils._skylet.reconnect import exchange
from ...module_utils._spec.model import ClusterSpec
from . import jobs
from .client import NodeClient, NodeUnreachable, NotInstalled
from .sync.send import NodeSource, Source, explaining_a_full_disk, stage

# Longer than a job's files may take to be put in place.
LAUNCH_PATIENCE = 3700


@dataclass(frozen=True)
class Submission:
    spec: ClusterSpec
    sources: Mapping[str, Source]  # by target
    secrets: Mapping[str, str] = field(repr=False)
    # The secrets that keep the cluster's value. None is all of them.
    inherit: Sequence[str] | None
    # The command's ID. A launch keeps jobs with other files back until it has submitted its own.
    launch: str = ""
    # Keeps autostop away while the files are sent.
    lease: str | None = None
    # Whether the files may be put in place under a job that has only just started.
    hurry: bool = False


def submit(
    head: NodeClient, workers: Sequence[NodeClient], submission: Submission, context: Context, key: str | None = None
) -> jobs.Job:
    key, files = key or uuid.uuid4().hex, digests_of(submission.sources)
    opening = {"key": key, "files": files, "path": submission.spec.env.get("PATH")}
    opening |= {name: getattr(submission, name) for name in ("secrets", "inherit", "launch", "lease")}

    def open_on(node: NodeClient) -> dict[str, Any]:
        return exchange(node, "submission_open", opening, context).result

    def prepare(node: NodeClient) -> list[str]:
        if node is not head and not files and not submission.secrets:
            # The worker's own copy of the cluster's secrets will do, so one that is down need not keep a job back.
            with suppress(NodeUnreachable, NotInstalled):
                node.call("submission_open", opening)
            return []
        stale: list[str] = (on_head if node is head else open_on(node))["stale"]
        for target in stale:
            stage(node, target, submission.sources[target], key, context, lambda: open_on(head))
        return stale

    try:
        with explaining_a_full_disk():
            on_head = open_on(head)
            nodes = [] if on_head["is_empty"] else [head, *workers]
            stale = sorted({target for own in in_parallel(prepare, nodes) for target in own})
            seen = {"state": on_head["state"], "stale": stale, "launch": submission.launch}
            request = {"submission": True, "files": files, "seen": seen, "hurry": submission.hurry}
            job = jobs.submit(head, submission.spec, context, key, more=request)
    except MusterError:
        with suppress(MusterError):
            head.call("submission_close", {"key": key}, timeout=15)
        raise
    _warn_of(on_head["running"], f"Job {job.id} puts", " when it starts", context)
    return job


def digests_of(sources: Mapping[str, Source]) -> dict[str, str]:
    return {target: source.digest for target, source in sources.items()}


def begin_launch(
    head: NodeClient, launch: str, sources: Mapping[str, Source], hurry: bool, context: Context
) -> dict[str, Any]:
    """Waits until the launch may send its files. Says whether the cluster `has_jobs`, and names their `submissions`."""
    arguments = {"launch": launch, "files": digests_of(sources), "hurry": hurry}
    deadline, said = context.monotonic() + LAUNCH_PATIENCE, None
    with explaining_a_full_disk():
        while why := (reply := head.call("launch_begin", arguments)).get("wait"):
            if context.monotonic() > deadline:
                raise MusterError(f"Gave up {why}. `status` shows the jobs, and `cancel` ends one.")
            if why != said:
                context.progress(f"Before the files are sent: {(said := why)}")
            context.sleep(0.5)
    _warn_of(reply["running"], "This launch puts", "", context)
    return reply


def _warn_of(running: Sequence[int], who: str, when: str, context: Context) -> None:
    if running:
        names = ("job " if len(running) == 1 else "jobs ") + ", ".join(map(str, running))
        context.warn(
            f"{who} changed files in place{when}, under the running {names}. A running job keeps its own Python "
            "modules, and reads other files as they are from then on."
        )


def copy_from_head(head: NodeClient, node: NodeClient, keys: Sequence[str], context: Context) -> None:
    """Gives a node that has joined since what the head keeps for the jobs that wait or run."""
    for key in keys:
        if not (opening := head.call("submission_read", {"key": key})):
            continue
        try:
            for target in node.call("submission_open", {**opening, "key": key})["stale"]:
                stage(node, target, NodeSource(head, target, key), key, context, lambda: None)
        except MusterError:
            if head.call("submission_read", {"key": key}):  # Otherwise its job has ended meanwhile.
                raise
