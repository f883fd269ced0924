"""Runs this collection's own launch playbook, through ansible-runner."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from ....module_utils._base.context import Context
from ..._setup.log_lines import printable
from ..._setup.package import FILES

COLLECTIONS = Path(__file__).absolute().parents[7]
TREE = "MUSTER_TREE"
CONFIG = "[defaults]\nforks = 16\nlocalhost_warning = false\n[inventory]\ninventory_unparsed_warning = false\n"


class _Untemplated(yaml.SafeDumper):
    """Every text is marked so that Ansible leaves it as it is."""


_Untemplated.add_representer(str, lambda dumper, text: dumper.represent_scalar("!unsafe", text, style='"'))


def run_launch(
    spec: Mapping[str, Any], secrets: Mapping[str, str], scratch: Path, context: Context, give_up: Callable[[], bool]
) -> str | None:
    """Returns what went wrong, if anything did. No process of a launch that is given up is left to make nodes."""
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(mode=0o700)
    tree = f"{os.environ.get(TREE, 'managed')}/launch/{spec['name']}"
    result = scratch / "result.json"
    (scratch / "cluster.yml").write_text(yaml.safe_dump(dict(spec)), encoding="utf-8")
    variables = {
        "muster_file": str(scratch / "cluster.yml"),
        "muster_result_file": str(result),
        "muster_secrets": secrets,
        # The job controller saves the outputs itself, also from nodes that cannot stop.
        "muster_force": "unsaved",
    }
    (scratch / "variables.yml").write_text(_as_yaml(variables), encoding="utf-8")
    (scratch / "ansible.cfg").write_text(CONFIG)
    try:
        with tempfile.TemporaryDirectory(prefix="muster-") as temporary:
            status = _run(scratch, _environment(scratch, Path(temporary), tree, context), context, give_up)
        if status == "successful":
            return None
        if not result.exists() or status == "canceled":
            context.run([sys.executable, "-I", "-S", str(FILES / "skylet/base/processes.py"), "end", tree, "0"])
        error = json.loads(result.read_text())["error"] if result.exists() else None
        return str(error or f"the launch playbook ended as {status}, with no report. See the provision log.")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _as_yaml(variables: Mapping[str, Any]) -> str:
    def text(value: str) -> str:
        return str(yaml.dump(value, Dumper=_Untemplated, width=1 << 30)).strip()

    def entry(value: Any) -> str:
        if isinstance(value, str):
            return text(value)
        return "{" + ", ".join(f"{json.dumps(name)}: {text(item)}" for name, item in value.items()) + "}"

    return "".join(f"{name}: {entry(value)}\n" for name, value in variables.items())


def _environment(scratch: Path, temporary: Path, tree: str, context: Context) -> dict[str, str]:
    return {
        "ANSIBLE_CONFIG": str(scratch / "ansible.cfg"),
        "ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS),
        "ANSIBLE_LOCAL_TEMP": str(temporary),
        "ANSIBLE_NOCOLOR": "1",
        # Ansible refuses to start with a locale that the job controller lacks, as one forwarded by ssh may be.
        "LC_ALL": "C.UTF-8",
        "MUSTER_STATE_DIR": str(context.state_dir),
        TREE: tree,
    }


def _run(scratch: Path, environment: dict[str, str], context: Context, give_up: Callable[[], bool]) -> str:
    import ansible_runner

    def on_event(event: Mapping[str, Any]) -> bool:
        for line in map(printable, event.get("stdout", "").split("\n")):
            if line.strip():
                context.progress(line.rstrip("* "))
        return False

    runner = ansible_runner.run(
        private_data_dir=str(scratch),
        binary=str(Path(sys.executable).with_name("ansible-playbook")),
        cmdline="muster.cluster.launch -e @variables.yml",
        project_dir=str(scratch),
        envvars=environment,
        settings={"pexpect_timeout": 1},
        event_handler=on_event,
        cancel_callback=give_up,
        suppress_env_files=True,
        omit_event_data=True,
        quiet=True,
    )
    return str(runner.status)
