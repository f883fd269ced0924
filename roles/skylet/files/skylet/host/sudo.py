"""A `sudo` that knows the lent become password, for skylet's own commands and for the user's scripts.

The password stays in this process's memory. The two scripts that stand in for sudo and for its prompt ask for it over
a socket, which answers only this process's session: no job, and no other login of the same user.
"""

from __future__ import annotations

import atexit
import functools
import os
import shlex
import shutil
import socket
import struct
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from ..base.layout import Layout, write_file

_HELPER = Path(__file__).resolve().with_name("sudo_helper.py")
_CREDENTIALS = struct.Struct("iII")


@functools.cache
def stand_in(method: str, password: str, real_sudo: str | None) -> Path:
    """Returns the path of that `sudo`, in a folder that goes when this process ends."""
    # Not in /tmp, where hardened hosts run no program.
    folder = Path(tempfile.mkdtemp(prefix="sudo-", dir=Layout.of_this_node().root))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    address = f"muster-sudo-{os.urandom(12).hex()}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("\0" + address)
    listener.listen()
    threading.Thread(target=_serve, args=(listener, password), daemon=True).start()
    helper, prompt = [sys.executable, "-I", "-S", str(_HELPER), address], folder / "muster-askpass"
    for path, words in ((prompt, ["askpass"]), (folder / "sudo", [method, real_sudo or "", str(prompt)])):
        write_file(path, f'#!/bin/sh\nexec {shlex.join([*helper, *words])} "$@"\n', 0o700)
    return folder / "sudo"


def _serve(listener: socket.socket, password: str) -> None:
    """A command that asks twice was refused. Nobody gets the password after that, or the account could be locked."""
    commands: set[bytes] = set()
    while True:
        with suppress(OSError), listener.accept()[0] as asker:
            credentials = asker.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            pid, uid, __ = _CREDENTIALS.unpack(credentials)
            if uid != os.getuid() or os.getsid(pid) != os.getsid(0):
                continue
            asker.settimeout(10)
            command = asker.recv(64)
            if command in commands:
                password = ""
            commands.add(command)
            asker.sendall(password.encode())
