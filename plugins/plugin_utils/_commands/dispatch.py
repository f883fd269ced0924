"""Runs a command by name, and gives its result to programs whether or not it fails."""

from __future__ import annotations

import importlib
import json
import traceback
from pathlib import Path

from ...module_utils._base.errors import MusterError
from ...module_utils._base.files import write_atomically
from ...module_utils._providers.opening import MissingLibraryError
from ...module_utils._provision.errors import ProvisionError
from ...module_utils._provision.types import ClusterInfo
from ...module_utils._spec.model import CLOUDS, ClusterSpec
from .session import Report, Session

# Imports are lazy, since each task is a new process.
COMMANDS = {
    "adopt": "adopt:adopt",
    "autostop": "autostop:autostop",
    "cancel": "job_commands:cancel",
    "connect": "inventory:connect",
    "down": "lifecycle:down",
    "exec": "execute:execute",
    "fetch": "outputs:fetch",
    "finish": "finish:finish",
    "launch": "launch:launch",
    "logs": "job_commands:logs",
    "managed_cancel": "managed:cancel",
    "managed_controller": "managed_controller:bring_up_controller",
    "managed_launch": "managed:launch",
    "managed_logs": "managed:logs",
    "managed_status": "managed:status",
    "managed_wake": "managed_controller:wake",
    "provision": "launch:provision",
    "start": "launch:start",
    "status": "status:status",
    "stop": "lifecycle:stop",
}
# The first plays of the playbooks for managed jobs, which read the input for the last.
FIRST_PLAYS = ("managed_controller", "managed_wake")


def run_command(name: str, session: Session) -> None:
    """Never raises: a failure is in the session's report."""
    module, function = COMMANDS[name].split(":")
    report, cause, billed = session.report, None, ""
    try:
        getattr(importlib.import_module(f".{module}", __package__), function)(session)
        report.continues &= name != "provision"  # the role alone, which no play of ours follows
        if report.continues:
            _prepare_later_plays(session)
        return
    except MissingLibraryError as error:
        problem = session.playbook.missing_library(error.library)
    except MusterError as error:
        problem, cause, billed = error.problem, error, error.still_billed
    except OSError as error:
        problem = str(error)
    except Exception:
        problem = f"This is a fault in muster.cluster:\n{traceback.format_exc()}"
    lines = [problem]
    if session.begun:
        # Whatever provisioning raises, it has rolled back first, or else the cluster was not this run's.
        abandons = name != "finish" and session.controls.down == "always" and not isinstance(cause, ProvisionError)
        try:
            lines += _what_is_left(session, session.begun, abandons, billed)
        except Exception:  # Whatever hides the nodes, they may be running.
            lines.append(billed or report.billed or _may_be_billed(session, session.begun))
        report.billed = ""
    elif billed:
        lines.append(billed)
    if session.begun and name != "finish" and session.lasting_log:
        lines.append(f"Log: {session.lasting_log}")
    report.fail(*lines)
    session.output.record(f"error: {report.error}")


def _prepare_later_plays(session: Session) -> None:
    from . import summary

    session.journal.save_inputs("finish", session.inputs)
    cluster = ClusterInfo.from_mapping(session.journal.load("launched")["cluster"])
    session.report.billed = summary.still_billed(session, cluster)


def _may_be_billed(session: Session, spec: ClusterSpec) -> str:
    if spec.provider not in CLOUDS:
        return ""
    return (
        f"Nodes of {spec.name} may still be running and billed. Take it down with: {session.command_line('down', spec)}"
    )


def _what_is_left(session: Session, spec: ClusterSpec, abandons: bool, billed: str) -> list[str]:
    """`billed` is the error's own account. It goes before a listing, which may lack the newest nodes."""
    from . import lifecycle, static_hosts, summary

    reported = session.report.clusters.get((spec.provider, spec.name), {}).get("status")
    cluster = session.clusters.find(spec)
    try:
        if abandons and cluster.exists and spec.provider != "static":
            lifecycle.take_down(session, spec, cluster)
            return []
    except MusterError as error:
        return [error.problem, error.still_billed or summary.still_billed(session, cluster)]
    cluster = static_hosts.as_it_is(session, cluster)
    if cluster.status == "up" and reported == "degraded":
        session.report.set_cluster(cluster, status=reported)
    return [billed or summary.still_billed(session, cluster)] if billed or cluster.exists else []


def write_result(report: Report, path: str) -> None:
    try:
        write_atomically(Path(path), json.dumps(report.to_result(), indent=2) + "\n", mode=0o644)
    except OSError as error:
        # A later play writes it again, and that is no reason to leave a cluster half made.
        if not report.continues:
            report.fail(f"muster_result_file: cannot write {path}: {error.strerror}")
