"""Calls a function in a child process, which can be ended at any moment with all of its threads and subprocesses."""

from __future__ import annotations

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import IO, cast

from ....module_utils._base.errors import MusterError

POLL_SECONDS = 1.0
_ENTRY = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import main; main()"


def call_in_child(function: Callable[[], None], on_line: Callable[[str], None], give_up: Callable[[], bool]) -> None:
    """Calls `function`, which must pickle, and passes each line that it prints to `on_line`.

    The function and its arguments travel on standard input, so they may hold secrets. The child is killed once
    `give_up` returns True, and kills itself if this process dies. Raises MusterError if the function raised one, or
    if the child crashed or was killed.
    """
    argv, pipe = [sys.executable, "-I", "-X", "utf8", "-c", _ENTRY, json.dumps(sys.path)], subprocess.PIPE
    child = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    stdin, stdout, stderr = (cast("IO[bytes]", stream) for stream in (child.stdin, child.stdout, child.stderr))
    with suppress(BrokenPipeError), child, ThreadPoolExecutor(3) as pool:
        try:
            pool.submit(_send, stdin, pickle.dumps(function))
            pool.submit(_copy_lines, stderr, on_line)
            reply = pool.submit(stdout.read)
            while not wait([reply], POLL_SECONDS).done:
                if give_up():
                    break
        finally:
            # The child has not been collected yet, so its ID cannot belong to another group.
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
    _raise_failure(reply.result(), child.wait())


def _send(stream: IO[bytes], data: bytes) -> None:
    stream.write(data)
    stream.flush()


def _copy_lines(stream: IO[bytes], on_line: Callable[[str], None]) -> None:
    for line in stream:
        on_line(line.decode(errors="replace").rstrip("\n"))


def _raise_failure(reply: bytes, status: int) -> None:
    if not reply.endswith(b"\n"):
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        raise MusterError(f"the launch {ending}, with no report. See the provision log.")
    if (error := json.loads(reply)) is not None:
        raise MusterError(error)


def main() -> None:
    """The child's side. Standard output carries only the reply: the error's text, or null."""
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    function, error = pickle.load(sys.stdin.buffer), None
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        function()
    except (MusterError, OSError) as cause:
        error = str(cause)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # An ordinary exit would wait for threads that may still be making nodes.
    print(json.dumps(error), file=reply, flush=True)
    os._exit(0)


def _die_with_parent() -> None:
    """The parent keeps standard input open, so the read returns only when the parent has gone."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
