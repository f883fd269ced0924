"""What the modules that run on the control machine share: their options, their results and their errors."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypedDict, TypeVar

from .._base.context import Context
from .._base.errors import MusterError
from .._clusters.hosts import HostValue, hosts_of
from .._providers.registry import MissingLibraryError
from .._provision.errors import GuardError, ProvisionError
from .._provision.types import ClusterInfo
from .._skylet.client import NodeError
from .._spec.errors import SpecError
from .._spec.inputs import Inputs, read_inputs
from .._transport.interface import LoginError
from .from_action import DECRYPTED_FILE, append_progress, read_decrypted
from .runner import ModuleRunner

SPEC_OPTIONS = {
    "name": {"type": "str"},
    "provider": {"type": "str"},
    "file": {"type": "path"},
    "spec": {"type": "raw"},
}


class SpecParams(TypedDict):
    """The values of SPEC_OPTIONS."""

    name: str | None
    provider: str | None
    file: str | None
    spec: Mapping[str, Any] | str | None


class Failure(TypedDict, total=False):
    """The field `failure` of a module that failed."""

    kind: str
    guard: str
    verdicts: dict[str, str]


# pylint: disable-next=unsupported-binary-operation
HostResult = dict[str, HostValue | list[str]]
Params = TypeVar("Params", bound=SpecParams)


def read_options(params: SpecParams, context: Context, more: Collection[str] = ()) -> Inputs:
    """Reads the spec options, and those in `more`, each as the playbooks read the variable `muster_<option>`."""
    given = {f"muster_{name}": value for name, value in params.items() if name in SPEC_OPTIONS or name in more}
    inputs = read_inputs(given, os.getcwd(), decrypt=read_decrypted if DECRYPTED_FILE in os.environ else None)
    with suppress(SpecError):  # Only for the warnings about the whole spec. Each module resolves it in its own way.
        inputs.resolve(stored={"name": "any"})
    for warning in inputs.warnings:
        context.warn(warning)
    return inputs


def host_results(clusters: Iterable[ClusterInfo], context: Context) -> list[HostResult]:
    """The nodes as arguments for `add_host`.

    They join neither `head` nor `workers`, since a module cannot see whether those groups are the user's.
    """
    return [
        {"name": host.name, "groups": list(host.groups), **host.variables}
        for cluster in clusters
        for host in hosts_of([cluster], context, shared_groups=())
    ]


def run_module(
    module: Any,
    work: Callable[[Params, Context, bool], Mapping[str, object]],
    missing_required_lib: Callable[[str], str],
) -> None:
    """Calls `work(params, context, check_mode)` and exits with what it returns, or with its error."""
    context = Context(run=ModuleRunner(module), progress=append_progress, warn=module.warn)
    try:
        result = work(module.params, context, module.check_mode)
    except MissingLibraryError as error:
        module.fail_json(msg=missing_required_lib(error.library))
    except MusterError as error:
        module.fail_json(msg=str(error), failure=_failure(error))
    else:
        module.exit_json(**result)


def _failure(error: MusterError) -> Failure:
    failure: Failure = {}
    if isinstance(error, (ProvisionError, NodeError)):
        failure["kind"] = str(error.kind)
    if isinstance(error, GuardError):
        failure["guard"] = error.guard
    if isinstance(error, LoginError):
        failure["verdicts"] = error.verdicts
    return failure
