"""What a job finds in its environment."""

from __future__ import annotations

import json
from collections.abc import Sequence

from .node import Facts
from .queue import Job


def ray_metadata(job: Job) -> dict[str, str]:
    """The mark on every Ray driver of a job, by which its actors are found."""
    return {"muster_job": f"{job.id}-{job.submitted}"}


def for_rank(job: Job, head: Facts, ips: Sequence[str], rank: int, gpus: int) -> dict[str, str]:
    ours = {
        "MUSTER_NODE_RANK": str(rank),
        "MUSTER_NUM_NODES": str(len(ips)),
        "MUSTER_NODE_IPS": "\n".join(ips),
        "MUSTER_HEAD_IP": head.ip,
        "MUSTER_NUM_GPUS": str(gpus),
        "MUSTER_JOB_ID": str(job.id),
        "MUSTER_CLUSTER": head.cluster,
        "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": {}, "metadata": ray_metadata(job)}),
    }
    return {**_other_tools(job, ours), **job.request["env"], **ours}


def _other_tools(job: Job, ours: dict[str, str]) -> dict[str, str]:
    if job.request["compat"] == "ray":
        return {"RAY_HEAD_IP": ours["MUSTER_HEAD_IP"]}
    if job.request["compat"] == "skypilot":
        # Tasks name their checkpoints after this, so a managed job keeps it over its attempts.
        task = job.request["env"].get("MUSTER_MANAGED_JOB_ID") or f"{ours['MUSTER_CLUSTER']}-{job.id}"
        return {
            "SKYPILOT_NODE_RANK": ours["MUSTER_NODE_RANK"],
            "SKYPILOT_NODE_IPS": ours["MUSTER_NODE_IPS"],
            "SKYPILOT_NUM_NODES": ours["MUSTER_NUM_NODES"],
            "SKYPILOT_NUM_GPUS_PER_NODE": ours["MUSTER_NUM_GPUS"],
            "SKYPILOT_TASK_ID": f"{job.name or 'task'}-{task}",
        }
    return {}
