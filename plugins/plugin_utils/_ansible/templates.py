"""Renders the templates that a host's variables name in the place of the role skylet's own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._base.errors import MusterError
from ...module_utils._skylet.protocol.templates import PLACEHOLDERS, Template, check_unit, read_limits
from .._setup.package import TEMPLATES
from .._setup.plan import NodePlan
from .._setup.roles.skylet import SkyletPart
from .action import MusterAction
from .imports import is_ours, playbooks_of_run
from .internals import plain, render_template

VARIABLES = {Template.UNIT: "skylet_unit_template", Template.LOG_ROTATION: "skylet_log_rotation_template"}


def render(action: MusterAction, variables: Mapping[str, Any]) -> dict[Template, str]:
    """Returns the text of each template that a host's variables name. Raises MusterError for a wrong one."""
    texts = {}
    for template, variable in VARIABLES.items():
        if variables.get(variable) is None:
            continue
        try:
            templar = action._templar.copy_with_new_env(available_variables=variables)
            name = plain(templar.template(variables[variable]))
        except AnsibleError as error:
            raise MusterError(f"{variable} cannot be templated: {error}") from None
        if name:
            texts[template] = _render(action, template, str(name), variables)
    return texts


def in_plan(action: MusterAction, plan: NodePlan, variables: Mapping[str, Any]) -> NodePlan:
    """Returns a launch's plan with the templates of its host. Raises MusterError for a wrong one."""
    texts = render(action, variables)
    parts = {
        role: part.with_templates(texts) if isinstance(part, SkyletPart) else part for role, part in plan.parts.items()
    }
    return NodePlan(plan.host, parts)


def _render(action: MusterAction, template: Template, name: str, variables: Mapping[str, Any]) -> str:
    folders = _folders(action)
    places = [place for folder in folders for place in (folder / "templates", folder)]
    path = next((path for place in places if (path := place / os.path.expanduser(name)).is_file()), None)
    if path is None:
        looked = "" if os.path.isabs(name) else f" in {', '.join(map(str, places[:-2]))}"
        raise MusterError(f"{VARIABLES[template]}: there is no file {name}{looked}.")
    try:
        # The search path is also where the template's includes are found.
        text = render_template(
            action, str(path), {**variables, "ansible_search_path": list(map(str, folders))}, PLACEHOLDERS
        )
        (check_unit if template is Template.UNIT else read_limits)(text)
    except (AnsibleError, ValueError) as error:
        raise MusterError(f"{VARIABLES[template]}: {path} cannot be used: {error}") from None
    return text


def _folders(action: MusterAction) -> list[Path]:
    """Ours comes last, so that a copy may keep its name. In `launch`, Ansible's own search path has only ours."""
    folders = [
        *map(Path, action.task_vars.get("ansible_search_path", ())),
        Path(action._loader.get_basedir()),
        *(folder.absolute() for each in playbooks_of_run(action._loader) for folder in each.folders),
        Path.cwd(),
    ]
    return [*dict.fromkeys(folder for folder in folders if not is_ours(folder)), TEMPLATES.parent]
