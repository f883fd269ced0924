"""The last play of `launch` and `start`: check Ray, run the job, and say how it all went."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import MusterError
from ...module_utils._base.table import first_few
from ...module_utils._provision.types import ClusterInfo
from ...module_utils._spec.model import ClusterSpec
from ...module_utils._spec.parse import parse_spec
from .._setup.client import NodeClient
from .._setup.ray_wait import MOST_NAMED, wait_for_nodes
from . import batch, running, summary, timeline
from .images import pin_images
from .output import trace_beside
from .session import Session
from .stored import Resolved


def finish(session: Session) -> None:
    plan, launched = session.journal.load("plan"), session.journal.load("launched")
    session.output.log = Path(plan["log"])
    resolved = Resolved(parse_spec(launched["spec"]), plan["has_files"])
    cluster = ClusterInfo.from_mapping(launched["cluster"])
    session.begun = resolved.spec
    head = session.head(cluster)
    problem: Exception | None = None
    status: dict[str, Any] = {}
    try:
        if "setup" in plan["phases"]:
            session.report.set_cluster(replace(cluster, status="degraded"))
            status = _check_nodes(session, resolved.spec, cluster, head)
        session.report.set_cluster(cluster)
        if "run" in plan["phases"] and resolved.spec.run:
            with session.journal.timed("job"):
                running.run_job(session, resolved, cluster, lease="launch")
    except Exception as error:  # Whatever it is, a batch run must still keep or delete its cluster.
        problem = error
    with suppress(MusterError):
        head.call("lease", {"name": "launch", "seconds": 0}, timeout=15)
    if session.controls.down:
        # After an error that nobody foresaw, the job may still run.
        unsaved = isinstance(problem, running.ResultsAtRisk) or not isinstance(problem, MusterError | None)
        session.report.error = str(problem) if problem else None  # kept if taking down fails as well
        batch.conclude(session, resolved.spec, cluster, failed=bool(problem), unsaved=unsaved)
    _summarise(session, cluster, head, status, plan["began"])
    if problem:
        raise problem


def _check_nodes(session: Session, spec: ClusterSpec, cluster: ClusterInfo, head: NodeClient) -> dict[str, Any]:
    probed = {entry["node"] for entry in session.journal.entries("probes")}
    skipped = [node.inventory_name for node in cluster.nodes if node.inventory_name not in probed]
    if not skipped and session.journal.load("deletes_later"):
        session.clusters.arm_power_off(spec, cluster, terminate=True)
    with suppress(MusterError):
        pin_images(session, spec, cluster, head)
    failures = {entry["node"]: entry["message"] for entry in reversed(session.journal.entries("failures"))}
    if failures:
        first, *others = sorted(failures, key=[node.inventory_name for node in cluster.nodes].index)
        rest = first_few([failures[name].partition("\n")[0] for name in others], MOST_NAMED)
        logs = session.command_line("logs", cluster, f"-e muster_log=setup -e muster_node={first}")
        raise MusterError("\n".join([failures[first], *rest, f"All of its output: {logs}"]))
    if skipped:
        raise MusterError(f"The nodes' play did not run on {', '.join(skipped)}. Check --limit and --start-at-task.")
    with session.journal.timed("ray_join"):
        ready = wait_for_nodes(head, session.context)
    if ready["versions"] != session.journal.load("recorded"):
        head.call("spec_write", {"recorded": ready["versions"]})
    return dict(ready)


def _summarise(session: Session, cluster: ClusterInfo, head: NodeClient, ready: dict[str, Any], began: float) -> None:
    log, total = session.output.log, time.time() - began
    phases = timeline.phases(session.journal)
    lines = {"Time": timeline.describe(phases, total), **({"Log": str(log)} if session.lasting_log else {})}
    session.report.more.update(timeline=phases, seconds=round(total, 2), log=str(log))
    if log:
        timeline.write_trace(session.journal, trace_beside(log))
        session.report.more["trace"] = str(trace_beside(log))
    if ready and session.report.clusters[cluster.provider, cluster.name]["status"] != "absent":
        session.sum_up(summary.describe(cluster, ready["nodes"]))
        with suppress(MusterError):
            status = head.call("status", timeout=15)
            lines |= {"Autostop": status["autostop"]["summary"], **summary.ways_in(session, cluster, status)}
        lines["Run a job"] = session.command_line("exec", cluster, """-e '{"muster_run": "ray status"}'""")
        lines["Take down"] = session.command_line("down", cluster)
    session.sum_up(summary.labelled(lines))
