"""What the modules that run on the control machine share: their options, their results and their errors."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from .._base.context import Context
from .._base.errors import MusterError
from .._clusters.hosts import hosts_of
from .._providers.registry import MissingLibraryError
from .._provision.types import ClusterInfo
from .._spec.errors import SpecError
from .._spec.inputs import Inputs, read_inputs
from .progress import append_progress
from .runner import ModuleRunner

SPEC_OPTIONS = {
    "name": {"type": "str"},
    "provider": {"type": "str"},
    "file": {"type": "path"},
    "spec": {"type": "raw"},
}


def read_options(params: Mapping[str, Any], context: Context, more: Iterable[str] = ()) -> Inputs:
    """Reads the spec options, and those in `more`, each as the playbooks read the variable `muster_<option>`."""
    inputs = read_inputs({f"muster_{name}": params[name] for name in (*SPEC_OPTIONS, *more)}, os.getcwd())
    with suppress(SpecError):  # Only for the warnings about the whole spec. Each module resolves it in its own way.
        inputs.resolve(stored={"name": "any"})
    for warning in inputs.warnings:
        context.warn(warning)
    return inputs


def host_results(clusters: Iterable[ClusterInfo], context: Context) -> list[dict[str, Any]]:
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
    work: Callable[[Mapping[str, Any], Context, bool], Mapping[str, Any]],
    missing_required_lib: Callable[[str], str],
) -> None:
    """Calls `work(params, context, check_mode)` and exits with what it returns, or with its error."""
    context = Context(run=ModuleRunner(module), progress=append_progress, warn=module.warn)
    try:
        result = work(module.params, context, module.check_mode)
    except MissingLibraryError as error:
        module.fail_json(msg=missing_required_lib(error.library))
    except MusterError as error:
        details = {name: getattr(error, name) for name in ("kind", "guard", "verdicts") if hasattr(error, name)}
        module.fail_json(msg=str(error), failure=details)
    else:
        module.exit_json(**result)
