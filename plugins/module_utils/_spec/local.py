"""What a spec needs from the control machine. Parsing leaves that out, since a stored spec is also read on others."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping

from .._providers.registry import describe
from .errors import SpecError
from .model import ClusterSpec


def check_local_inputs(spec: ClusterSpec, keys: Collection[str] | None = None) -> None:
    """Raises SpecError for each local path that cannot be used. `keys` limits it to those top-level keys."""
    problems = [
        f"{key}: {path} {fault}"
        for key, path, kind in _local_paths(spec)
        if (keys is None or key.partition(".")[0] in keys) and (fault := _fault(path, kind))
    ]
    if problems:
        raise SpecError(*problems)


def _local_paths(spec: ClusterSpec) -> Iterator[tuple[str, str, str]]:
    if isinstance(spec.workdir, str):
        yield "workdir", spec.workdir, "folder"
    if spec.requirements:
        yield "requirements", spec.requirements, "file"
    if spec.ssh.private_key_file and describe(spec.provider).transport == "ssh":
        yield "ssh.private_key_file", spec.ssh.private_key_file, "file"
    yield from ((f"file_mounts.{mount.target}", mount.source, "any") for mount in spec.file_mounts if mount.is_local)
    yield from (("setup_inputs", path, "any") for path in spec.setup_inputs)


def _fault(path: str, kind: str) -> str | None:
    if not os.path.exists(path):
        hint = "write paths with `/`" if "\\" in path else "a relative path starts at the cluster file's folder"
        return f"does not exist on this machine; {hint}"
    if kind != "any" and os.path.isdir(path) != (kind == "folder"):
        return f"is not a {kind}"
    return None if os.access(path, os.R_OK) else "cannot be read; check its permissions"


# pylint: disable-next=dangerous-default-value
def secret_values(
    spec: ClusterSpec, given: Mapping[str, str] | None = None, environ: Mapping[str, str] = os.environ
) -> dict[str, str]:
    """Returns `given`, and from the environment each other secret and registry password that the spec names.

    Raises SpecError for each that has no value.
    """
    wanted = dict.fromkeys(spec.secrets, "secrets")
    for docker in (group.docker for group in spec.groups):
        if docker and docker.login and docker.login.password_env:
            wanted[docker.login.password_env] = "docker.login.password_env"
    found = {**{name: environ[name] for name in wanted if environ.get(name)}, **(given or {})}
    missing = [
        f"{key}: {name} has no value; export it before the command, or pass it in the mapping muster_secrets"
        for name, key in wanted.items()
        if name not in found
    ]
    if missing:
        raise SpecError(*missing)
    return found
