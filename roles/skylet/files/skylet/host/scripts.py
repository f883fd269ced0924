"""The three commands in a node's folder: `skylet`, `shutdown` and `shell`."""

from __future__ import annotations

import os
import shlex

from ..base.layout import Layout, write_file
from ..base.processes import MARK
from . import boot
from .runtime import Runtime


def write_scripts(layout: Layout) -> bool:
    """Writes the three commands, and says whether any changed."""
    start = f"#!/bin/sh\nexport HOME={shlex.quote(str(layout.home))}\n"
    config, program = shlex.quote(str(layout.config)), shlex.join(layout.program("daemon"))
    daemon = f"export {MARK}={layout.tree('daemon')}\nwhile [ -e {config} ] && ! {program}; do sleep 1; done\n"
    bodies = {
        boot.script_path(layout): daemon,
        layout.root / "shutdown": f"exec {shlex.join(layout.program('shutdown'))}\n",
        layout.root / "shell": f'exec {shlex.join(layout.program("shell"))} "$@"\n',
    }
    changes = [write_file(path, start + body, 0o700) for path, body in bodies.items()]
    return any(changes)


def open_shell(layout: Layout, arguments: list[str]) -> None:
    """Becomes a shell with the jobs' environment, or the command in `arguments`."""
    runtime = Runtime(layout)
    command = runtime.command(arguments) if arguments else runtime.shell()
    os.chdir(command.cwd)
    os.execvpe(command.argv[0], command.argv, command.env)
