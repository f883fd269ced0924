"""Managed jobs for people, and for programs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from ...module_utils._base.table import format_duration, format_price, format_table
from ...module_utils._skylet.jobs import timestamp
from ...module_utils._spec.model import ClusterSpec, NodeGroup
from .._setup.log_lines import printable
from .model import UNFINISHED

SHORT_RESOURCES = 28


def resources_of(spec: ClusterSpec) -> str:
    kinds: Counter[str] = Counter()
    for group in spec.groups:
        kinds[_kind(group)] += group.count
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items() if count)


def _kind(group: NodeGroup) -> str:
    needs = [
        "|".join(group.instance_type),
        "|".join(f"{gpus}" if gpus.name else f"{gpus} GPU" for gpus in group.gpus),
        f"{group.cpus} CPU" if group.cpus else "",
        f"{group.memory} GiB" if group.memory else "",
    ]
    return (" ".join(filter(None, needs)) or "node") + " spot" * bool(group.spot)


def to_result(job: Mapping[str, Any]) -> dict[str, Any]:
    return {**job, "submitted": timestamp(job["submitted"]), "ended": timestamp(job["ended"])}


def recoveries_of(job: Mapping[str, Any]) -> str:
    return f"{job['recoveries']} ({job['attempts']} attempts)" if job["recoveries"] else "0"


def cost_of(job: Mapping[str, Any]) -> str | None:
    """Cents would show a short job as free."""
    cost = job["cost"]
    return None if not cost else f"${cost:.2f}" if cost >= 0.01 else format_price(cost)


def kept_advice(job: Mapping[str, Any]) -> str:
    return (
        f"its cluster {job['cluster']} is stopped with the outputs, and its disks are billed. To try them again: "
        f"managed_logs -e muster_job_id={job['id']} -e muster_log_dir=DIR. To lose them: "
        f"down -e muster_name={job['cluster']} -e muster_provider={job['provider']} -e muster_force=unsaved"
    )


def format_jobs(jobs: Iterable[Mapping[str, Any]], full: bool) -> str:
    """Reasons can be long, so they follow the table."""
    header = ["ID", "NAME", "RESOURCES", "SUBMITTED", "TOTAL", "RUNNING", "RECOVERIES", "COST", "STATUS"]
    jobs = list(jobs)
    table = format_table(header + ["LAST NODES", "CLUSTER", "REGION"] * full, (_row(job, full) for job in jobs))
    return "\n".join([table, *(note for job in jobs for note in _notes(job, full))])


def _row(job: Mapping[str, Any], full: bool) -> list[object]:
    resources = job["resources"]
    return [
        job["id"],
        printable(job["name"]),
        resources if full or len(resources) <= SHORT_RESOURCES else resources[: SHORT_RESOURCES - 3] + "...",
        f"{datetime.fromtimestamp(job['submitted']):%Y-%m-%d %H:%M:%S}",
        format_duration(job["total_time"]),
        format_duration(job["duration"]) if job["duration"] else None,
        recoveries_of(job),
        cost_of(job),
        job["status"],
        *([job["hardware"], job["cluster"], job["zone"] or job["region"]] if full else []),
    ]


def _notes(job: Mapping[str, Any], full: bool) -> Iterable[str]:
    for label, text in (("", job["reason"]), ("the controller keeps trying after this: ", job["setback"])):
        if text:
            shown = text.split("\n") if full else text.split("\n")[:1]
            yield f"Job {job['id']}: {label}" + "\n  ".join(map(printable, shown))
    if job.get("cluster_stopped"):
        yield f"Job {job['id']}: {kept_advice(job)}"
    elif job["status"] not in UNFINISHED and not job["cluster_deleted"]:
        yield f"Job {job['id']}: its cluster {job['cluster']} is not deleted yet"
