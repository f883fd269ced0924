"""Managed jobs in words: the table of `managed_status`, and the lines that other commands print about a job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from ....module_utils._base.table import format_duration, format_price, format_table
from ....module_utils._spec.model import ClusterSpec, NodeGroup
from ..._setup.log_lines import printable
from ..model import UNFINISHED, ManagedJobInfo

SHORT_RESOURCES = 28


def resources_of(spec: ClusterSpec) -> str:
    """Describes the nodes that a spec asks for, like `2 x 4+ CPU spot`."""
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
    return (" ".join(filter(None, needs)) or "node") + (" spot" if group.spot else "")


def describe_state(job: ManagedJobInfo) -> str:
    """Returns one line on a job that is not settled yet."""
    status, reason = job["status"], (job["reason"] or "").partition("\n")[0]
    if status not in UNFINISHED:
        text = f"Managed job {job['id']} has ended as {status}, and its cluster is being taken down"
    else:
        text = f"Managed job {job['id']} is {status}" + (f": {reason}" if reason else "")
    return text + (f". The job controller keeps trying after this: {job['setback']}" if job["setback"] else "")


def describe_outcome(job: ManagedJobInfo) -> str:
    """Says how the job ended, how long it took and what it cost; or else in which state it is."""
    if job["status"] in UNFINISHED:
        return f"{describe_state(job)}."
    facts = f"running {format_duration(job['duration'])} of {format_duration(job['total_time'])}"
    facts += f", recoveries {_recoveries(job)}" + (f", about {_cost(job)}" if job["cost"] else "")
    reason = f": {job['reason']}" if job["reason"] else "."
    kept = f"\nFor now {_advice_for_stopped_cluster(job)}" if job.get("cluster_stopped") else ""
    return f"Managed job {job['id']} ended as {job['status']} ({facts}){reason}{kept}"


def _recoveries(job: ManagedJobInfo) -> str:
    return f"{job['recoveries']} ({job['attempts']} attempts)" if job["recoveries"] else "0"


def _cost(job: ManagedJobInfo) -> str | None:
    cost = job["cost"]
    # Cents would show a short job as free.
    return None if not cost else f"${cost:.2f}" if cost >= 0.01 else format_price(cost)


def _advice_for_stopped_cluster(job: ManagedJobInfo) -> str:
    return (
        f"its cluster {job['cluster']} is stopped with the outputs, and its disks are billed. To try them again: "
        f"managed_logs -e muster_job_id={job['id']} -e muster_log_dir=DIR. To lose them: "
        f"down -e muster_name={job['cluster']} -e muster_provider={job['provider']} -e muster_force=unsaved"
    )


def format_jobs(jobs: Iterable[ManagedJobInfo], full: bool) -> str:
    """Returns the table, followed by each job's reason. `full` adds columns and shortens nothing."""
    header = ["ID", "NAME", "RESOURCES", "SUBMITTED", "TOTAL", "RUNNING", "RECOVERIES", "COST", "STATUS"]
    jobs = list(jobs)
    table = format_table(
        header + (["LAST NODES", "CLUSTER", "REGION"] if full else []), (_row(job, full) for job in jobs)
    )
    return "\n".join([table, *(note for job in jobs for note in _notes(job, full))])


def _row(job: ManagedJobInfo, full: bool) -> list[object]:
    resources = job["resources"]
    return [
        job["id"],
        printable(job["name"]),
        resources if full or len(resources) <= SHORT_RESOURCES else resources[: SHORT_RESOURCES - 3] + "...",
        f"{datetime.fromtimestamp(job['submitted']):%Y-%m-%d %H:%M:%S}",
        format_duration(job["total_time"]),
        format_duration(job["duration"]) if job["duration"] else None,
        _recoveries(job),
        _cost(job),
        job["status"],
        *([job["hardware"], job["cluster"], job["zone"] or job["region"]] if full else []),
    ]


def _notes(job: ManagedJobInfo, full: bool) -> Iterable[str]:
    for label, text in (("", job["reason"]), ("the job controller keeps trying after this: ", job["setback"])):
        if text:
            shown = text.split("\n") if full else text.split("\n")[:1]
            yield f"Job {job['id']}: {label}" + "\n  ".join(map(printable, shown))
    if job["cluster_stopped"]:
        yield f"Job {job['id']}: {_advice_for_stopped_cluster(job)}"
    elif job["status"] not in UNFINISHED and not job["cluster_deleted"]:
        yield f"Job {job['id']}: its cluster {job['cluster']} is not deleted yet"
