"""What the modules share: their common options, and a Context made from an AnsibleModule that is handed in."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ._base.context import Context
from ._base.errors import MusterError
from ._clusters.hosts import hosts_of
from ._module_runner import ModuleRunner
from ._providers.registry import MissingLibraryError
from ._provision.types import ClusterInfo
from ._spec.errors import SpecError
from ._spec.inputs import Inputs, read_inputs

# A module cannot print while it runs, so the action names a file here and shows each line that arrives in it.
PROGRESS_FILE = "MUSTER_PROGRESS_FILE"

SPEC_OPTIONS = {
    "name": {"type": "str"},
    "provider": {"type": "str"},
    "file": {"type": "path"},
    "spec": {"type": "raw"},
}


def read_options(params: Mapping[str, Any], context: Context, more: Iterable[str] = ()) -> Inputs:
    """Each option means what the variable `muster_<option>` means to the playbooks."""
    inputs = read_inputs({f"muster_{name}": params[name] for name in (*SPEC_OPTIONS, *more)}, os.getcwd())
    with suppress(SpecError):  # Only for the warnings about the whole spec. Each module resolves it in its own way.
        inputs.resolve(stored={"name": "any"})
    for warning in inputs.warnings:
        context.warn(warning)
    return inputs


def host_results(clusters: Iterable[ClusterInfo], context: Context) -> list[dict[str, Any]]:
    """Without `head` and `workers`: a module cannot see whether those groups are the user's."""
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
    context = Context(run=ModuleRunner(module), progress=_append_progress, warn=module.warn)
    try:
        result = work(module.params, context, module.check_mode)
    except MissingLibraryError as error:
        module.fail_json(msg=missing_required_lib(error.library))
    except MusterError as error:
        details = {name: getattr(error, name) for name in ("kind", "guard", "verdicts") if hasattr(error, name)}
        module.fail_json(msg=str(error), failure=details)
    else:
        module.exit_json(**result)


def _append_progress(line: str) -> None:
    if os.environ.get(PROGRESS_FILE):
        with open(os.environ[PROGRESS_FILE], "a", encoding="utf-8") as file:
            file.write(line + "\n")
