"""The command runner of the modules, which must run programs through their AnsibleModule."""

from __future__ import annotations

import io
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from .._base.context import NOT_FOUND, TIMED_OUT, Completed


class ModuleRunner:
    """A Runner over `AnsibleModule.run_command`.

    By itself that has no time limit, and ends the whole module when a program is missing or leaves its input unread.
    """

    def __init__(self, module: Any) -> None:
        self._module = module

    def __call__(self, argv: Sequence[str], *, stdin: bytes = b"", timeout: float = 60) -> Completed:
        processes: list[Any] = []
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            processes[0].kill()

        timer = threading.Timer(timeout, expire)

        def take_over(process: Any) -> None:
            pipe, process.stdin = process.stdin, io.BytesIO()
            threading.Thread(target=_feed, args=(pipe, stdin), daemon=True).start()
            processes.append(process)
            timer.start()

        try:
            returncode, stdout, stderr = self._module.run_command(
                list(argv),
                data=b"\n",  # Only to get a pipe: without one, the program would inherit the module's own input.
                binary_data=True,
                encoding=None,
                expand_user_and_vars=False,
                before_communicate_callback=take_over,
                handle_exceptions=False,
            )
        except OSError as error:
            return Completed(NOT_FOUND, b"", f"cannot run {argv[0]}: {error.strerror}".encode())
        finally:
            timer.cancel()
        if expired.is_set():
            return Completed(TIMED_OUT, stdout, stderr + f"no answer in {timeout:g} s".encode())
        return Completed(returncode, stdout, stderr)


def _feed(pipe: IO[bytes], data: bytes) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(data)
