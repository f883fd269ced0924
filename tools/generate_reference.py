"""Writes the tables of docs/reference.md from the control variables, the plugins and the roles' argument specs.

Run it as `python -m tools.generate_reference`. A test fails while the page is out of date.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from plugins.module_utils._spec.commands import COMMANDS
from plugins.module_utils._spec.variables import CONTROLS, PREFIX

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference.md"
ROLES_IN_ORDER = (
    "provision",
    "skylet",
    "docker_init",
    "file_mounts",
    "dependencies",
    "ray_head",
    "ray_worker",
    "ray_metrics",
)
_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_TYPES = {"raw": "several forms", "str": "text", "int": "whole number", "float": "number", "bool": "boolean"}
_TYPES |= {"dict": "mapping", "list": "list"}
_GUARDS = {
    "owner": "Changing, or running a job on, a cloud cluster that [another identity owns](aws.md#owners).",
    "busy": "Removing a node, or restarting Ray, under a job or a Ray task or actor. "
    "Stopping or deleting a job controller that has unfinished jobs.",
    "shrink": "Removing nodes from a cluster.",
    "unsaved": "Deleting a node, or replacing a container, that may have the only copy of an "
    "[output](outputs.md#before-a-node-ends) or of a write to a mounted bucket.",
    "setup": "Running `setup` again although [none of its inputs](dependencies.md#setup-and-host_setup) changed.",
}


@dataclass(frozen=True)
class Role:
    """What a role's argument spec says, as Markdown."""

    name: str
    summary: str
    description: str
    variables: list[tuple[str, str, str]]  # name, type, meaning


def page_text() -> str:
    """The page with every generated part brought up to date. Raises KeyError for a guard that is not described."""
    parts = {
        "controls": _controls(),
        "commands": _commands(),
        "guards": _guards(),
        "modules": _table(("Module", "What it does"), _public_plugins("modules")),
        "inventory": _table(("Plugin", "What it lists"), _public_plugins("inventory")),
        "roles": _roles(),
    }
    return _GENERATED.sub(lambda match: f"{match[1]}{parts[match[2]]}{match[3]}", PAGE.read_text(encoding="utf-8"))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _controls() -> str:
    rows = ((f"`{PREFIX}{key.name}`", key.shape.kind, key.default, key.doc) for key in CONTROLS.keys)
    return _table(("Variable", "Takes", "Default", "Meaning"), rows)


def _commands() -> str:
    def names(controls: Iterable[str]) -> str:
        return ", ".join(f"`{name}`" for name in controls)

    rows = ((f"`{name}`", names(command.takes), names(command.refuses)) for name, command in COMMANDS.items())
    return _table(("Playbook", f"Takes `{PREFIX}...`", f"Refuses `{PREFIX}...`"), rows)


def _guards() -> str:
    force = next(key for key in CONTROLS.keys if key.name == "force")
    names = re.findall(r"`(\w+)`", force.shape.kind)
    return _table(("Name", "What it allows"), ((f"`{name}`", _GUARDS[name]) for name in names))


def _public_plugins(kind: str) -> Iterator[tuple[str, str]]:
    for path in sorted((ROOT / "plugins" / kind).glob("[!_]*.py")):
        documentation = _documentation(path)
        if "private to the" not in " ".join(documentation.split()):
            yield f"`{path.stem}`", yaml.safe_load(documentation)["short_description"]


def _documentation(plugin: Path) -> str:
    for node in ast.parse(plugin.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "DOCUMENTATION":
            return str(ast.literal_eval(node.value))
    raise ValueError(f"{plugin} has no DOCUMENTATION")


def _roles() -> str:
    roles = [_read_role(name) for name in ROLES_IN_ORDER]
    parts = [_table(("Role", "What it does"), ((f"`{role.name}`", role.summary) for role in roles))]
    for role in roles:
        parts.append(
            f"### `{role.name}`\n\n{role.description}\n\n{_table(('Variable', 'Takes', 'Meaning'), role.variables)}"
        )
    return "\n".join(parts)


def _read_role(name: str) -> Role:
    text = (ROOT / "roles" / name / "meta" / "argument_specs.yml").read_text(encoding="utf-8")
    main = yaml.safe_load(text)["argument_specs"]["main"]
    variables = [
        (f"`{variable}`", _TYPES[option["type"]], _markdown(option["description"]))
        for variable, option in main["options"].items()
    ]
    return Role(name, main["short_description"], _markdown(main["description"]), variables)


def _markdown(description: str | list[str]) -> str:
    """Joins a description's paragraphs, and turns Ansible's markup, such as C(text), into code spans."""
    text = description if isinstance(description, str) else " ".join(description)
    text = re.sub(r"\bP\(muster\.cluster\.(\w+)#role\)", r"`\1`", text)
    return re.sub(r"\b[CVOEM]\(([^)]*)\)", r"`\1`", text)


if __name__ == "__main__":
    PAGE.write_text(page_text(), encoding="utf-8")
