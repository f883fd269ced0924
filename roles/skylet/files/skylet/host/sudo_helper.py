"""The programs behind the scripts that sudo.py writes. It runs as a script, so it imports nothing of skylet's.

sudo_helper.py ADDRESS askpass
sudo_helper.py ADDRESS sudo|su REAL_SUDO ASKPASS [ARGUMENT...]
"""

from __future__ import annotations

import os
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence

# Names one run of sudo, so that the holder of the password can tell a second try from a second command.
COMMAND_ID = "MUSTER_SUDO_COMMAND"
_TAKE_A_VALUE = "aCcDgpRrTtUu"
_LONG_WITH_A_VALUE = ("--chdir", "--chroot", "--close-from", "--group", "--prompt", "--role", "--type", "--user")
_OWN_PASSWORD = ("-S", "--stdin", "-A", "--askpass")
_NO_PROMPT = ("-n", "--non-interactive")
_STARTED = b"@muster-root@"


def split_options(arguments: Sequence[str]) -> tuple[list[list[str]], list[str]]:
    """Returns sudo's options, each with its value if it has one, and the rest."""
    options, rest = [], list(arguments)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
        word = rest.pop(0)
        if not word.startswith("--") and len(word) > 2:
            word, more = word[:2], word[2:]
            rest.insert(0, more if word[1] in _TAKE_A_VALUE else f"-{more}")
        has_value = word in _LONG_WITH_A_VALUE or (len(word) == 2 and word[1] in _TAKE_A_VALUE)
        options.append([word, rest.pop(0)] if has_value and rest else [word])
    return options, rest


def fetch_password(address: str, command_id: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as holder:
        try:
            holder.connect("\0" + address)
            holder.sendall(command_id.encode())
            password = holder.makefile("rb").read()
        except OSError:
            raise SystemExit("muster: the become password is lent only to this step's own session") from None
    if not password:
        raise SystemExit("muster: the become password was not accepted. Check ansible_become_password.")
    return password + b"\n"


def through_sudo(real_sudo: str, askpass: str, arguments: Sequence[str]) -> None:
    options, rest = split_options(arguments)
    if not any(option[0] in _OWN_PASSWORD for option in options):
        arguments = ["-A", *(word for option in options if option[0] not in _NO_PROMPT for word in option), *rest]
        os.environ.update({"SUDO_ASKPASS": askpass, COMMAND_ID: os.urandom(8).hex()})
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execv(real_sudo, [real_sudo, *arguments])


def through_su(address: str, real_sudo: str, arguments: Sequence[str]) -> int:
    """su reads the password from its input and prompts on its errors, so the command gets the real two as 8 and 9."""
    options, rest = split_options(arguments)
    if not real_sudo and any(option[0] not in (*_NO_PROMPT, "-E", "-H") for option in options):
        raise SystemExit("muster: this host has no sudo, and su stands in only for `sudo COMMAND`")
    # Root needs no password for sudo, which then gives each option its meaning.
    argv = [real_sudo, *arguments] if real_sudo else ["env", *rest]
    script = f'printf {_STARTED.decode()} >&2; PATH="$PATH:/usr/sbin:/sbin" exec {shlex.join(argv)} <&8 2>&9 8<&- 9>&-'
    command_id = os.urandom(8).hex()
    password = fetch_password(address, command_id)
    kept = (os.dup2(0, 8), os.dup2(2, 9))
    done = subprocess.run(
        ["su", "root", "-c", script], input=password, stderr=subprocess.PIPE, pass_fds=kept, check=False
    )
    if _STARTED not in done.stderr:
        sys.stderr.write(done.stderr.decode(errors="replace"))
        fetch_password(address, command_id)  # a second try, as sudo would make
    return done.returncode


def main(address: str, program: str, *arguments: str) -> int:
    if program == "askpass":
        sys.stdout.buffer.write(fetch_password(address, os.environ.get(COMMAND_ID) or os.urandom(8).hex()))
    elif program == "su":
        return through_su(address, arguments[0], arguments[2:])
    else:
        through_sudo(arguments[0], arguments[1], arguments[2:])
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
