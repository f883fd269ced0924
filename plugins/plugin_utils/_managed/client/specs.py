"""The controller's own spec, and a job's spec as that controller must launch it."""

from __future__ import annotations

import hashlib
import ipaddress
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils._base.context import Context
from ....module_utils._base.errors import MusterError
from ....module_utils._clusters.clusters import Clusters
from ....module_utils._providers.registry import ACCOUNTS
from ....module_utils._provision.errors import RequestError
from ....module_utils._provision.types import ClusterInfo
from ....module_utils._spec.model import CLOUDS, Autostop, ClusterSpec, merge_mappings
from ....module_utils._spec.parse import parse_spec, spec_to_mapping

NAME = "muster-jobs"
PACKAGES = ("ansible-core>=2.16", "ansible-runner>=2.4", "boto3>=1.34")
# If the controller is lost for good, a job's cluster deletes itself after being idle for this long.
SAFETY_NET = Autostop(idle=3600, down=True)
# The nodes keep to max_lifetime too, late enough that a controller which is there ends the job first.
LIFETIME_MARGIN = 900
_NETWORK_KEYS = ("vpc", "subnets", "ssm")  # of a cloud's block in the spec
_HARDWARE = {"instance_type", "cpus", "memory", "gpus", "head"}


def _controller_provider(given: Mapping[str, Any], job_provider: str) -> str:
    return str(given.get("provider") or ("static" if "hosts" in given else job_provider))


def default_name(owner: str | None) -> str:
    """People who share a cloud account each have their own."""
    return f"{NAME}-{hashlib.sha256(owner.encode()).hexdigest()[:6]}" if owner else NAME


def controller_spec(given: Mapping[str, Any], job: ClusterSpec, context: Context) -> ClusterSpec:
    """`given` is muster_controller. In the job's own cloud, the controller is reached as the job's nodes would be."""
    provider = _controller_provider(given, job.provider)
    defaults: dict[str, Any] = {"name": NAME, "provider": provider, "ray": {"dashboard": False, "object_store_gb": 0.1}}
    defaults["autostop"] = {"idle": "10m"}
    if provider in CLOUDS and not _HARDWARE & given.keys():
        defaults |= {"cpus": "2+", "memory": "4+"}
    if provider in CLOUDS and provider == job.provider:
        theirs = spec_to_mapping(job)
        defaults |= {key: theirs[key] for key in ("regions", "ssh", "owner", "tags") if key in theirs}
        shared = (*ACCOUNTS[provider].keys, *_NETWORK_KEYS)
        defaults[provider] = {key: value for key, value in theirs.get(provider, {}).items() if key in shared}
        defaults["ssh"] = {key: value for key, value in defaults.get("ssh", {}).items() if key not in ("user", "port")}
    spec = parse_spec(merge_mappings(defaults, given))
    _check_controller(spec)
    spec = replace(spec, pip=(*PACKAGES, *spec.pip))
    return spec if "autostop" in given else _without_refused_autostop(spec, context)


def _without_refused_autostop(spec: ClusterSpec, context: Context) -> ClusterSpec:
    """On some clouds a node can end itself only if the user allows more. Any other refusal comes again at launch."""
    try:
        Clusters(context).check_spec(spec)
    except RequestError:
        return replace(spec, autostop=None)
    return spec


def _check_controller(spec: ClusterSpec) -> None:
    head = spec.groups[0]
    problems = {
        "have more than one node": len(spec.groups) > 1,
        "be a spot instance": head.spot,
        "run in Docker": head.docker,
        "have a `run`": spec.run,
    }
    if found := [text for text, is_so in problems.items() if is_so]:
        raise MusterError(f"muster_controller: the controller cannot {' or '.join(found)}.")


def check_job(job: ClusterSpec, controller: ClusterSpec) -> None:
    if job.provider == "static":
        raise MusterError("A managed job replaces lost nodes, and static hosts cannot be replaced. Use launch instead.")
    has_role = job.provider == controller.provider == "aws"
    if job.provider in CLOUDS and controller.provider in CLOUDS and not has_role and not controller.secrets:
        raise MusterError(
            f"A controller on {controller.provider} has no credentials for {job.provider}. Name the variables that "
            "hold yours under `secrets` in muster_controller, or use `muster_controller: {provider: local}`."
        )


def as_launched_by(job: ClusterSpec, controller: ClusterInfo, context: Context) -> ClusterSpec:
    """A controller elsewhere has its own credentials, key and address."""
    limit = job.autostop.max_lifetime if job.autostop else None
    safety_net = replace(SAFETY_NET, max_lifetime=None if limit is None else limit + LIFETIME_MARGIN)
    job = _without_refused_autostop(replace(job, autostop=safety_net), context)
    if controller.provider == "local":
        return job
    head, ssh = controller.head, replace(job.ssh, private_key_file=None, proxy_command=None)
    if ssh.allow_from:
        own = filter(None, map(_as_network, (head.external_ip, head.internal_ip)))
        ssh = replace(ssh, allow_from=tuple(dict.fromkeys([*ssh.allow_from, *own])))
    if controller.provider == "static":
        return replace(job, ssh=ssh)
    # The user's way into a private network is not the controller's, which is inside it.
    is_private = job.ssh.internal_ips or job.ssh.jump or job.ssh.proxy_command or job.aws.ssm
    ssh = replace(ssh, jump=None, internal_ips=True if is_private else None)
    return replace(job, ssh=ssh, aws=replace(job.aws, profile=None, ssm=None))


def _as_network(address: str | None) -> str | None:
    """A static host's address may be a name."""
    try:
        return str(ipaddress.ip_network(address or ""))
    except ValueError:
        return None


def service_environment(controller: ClusterSpec, context: Context) -> dict[str, str]:
    """A local controller acts as the user does here: with this machine's credentials, key and state folder."""
    if controller.provider != "local":
        return {}
    wanted = (*(f"{cloud.upper()}_" for cloud in CLOUDS), "SSH_AUTH_SOCK")
    shared = {name: value for name, value in context.environ.items() if name.startswith(wanted) or name == "HOME"}
    return {**shared, "MUSTER_STATE_DIR": str(context.state_dir)}
