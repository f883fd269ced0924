"""skylet's side of programs/survey.py, and the verb `ray_busy`.

The survey is a process of its own, since the launcher keeps the code that it started with through every upgrade.
"""

from __future__ import annotations

import json
import select
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, TypedDict, cast

from ...base.call import Call, handles
from ...base.errors import SkyletError
from ...base.layout import Layout
from ...host import service
from ...host.runtime import Runtime
from ...protocol.core import Empty
from ...protocol.ray import RAY_BUSY, RayBusyResult, RayState

PROGRAM = Path(__file__).resolve().parent / "programs" / "survey.py"
ANSWER_SECONDS = 90


class ServeWork(TypedDict):
    finished: float | None  # requests so far; None without Ray's metrics
    open: bool


class NodeWork(TypedDict):
    """What the user's Ray workers do on one node."""

    running: int
    executed: int
    helpers: list[str]  # the classes of the actors that Ray runs for itself
    serve: ServeWork | None


class Survey:
    """Starts the program at the first question, and keeps it until `close`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._child: subprocess.Popen[bytes] | None = None
        self._awaits_answer = False

    def work_on(self, ip: str, seconds: float) -> NodeWork | None:
        """Returns None if the answer takes longer, in which case the next call gets it. Raises SkyletError."""
        work: NodeWork | None = self._ask({"node": ip}, seconds)
        return work

    def nodes_in_use(self, seconds: float) -> RayBusyResult | None:
        """Returns None if the answer takes longer. Raises SkyletError."""
        found: RayBusyResult | None = self._ask({}, seconds)
        return found

    def _ask(self, question: dict[str, str], seconds: float) -> Any:
        try:
            line = self._exchange(question, seconds)
        except OSError as error:
            line = json.dumps({"error": str(error)}).encode()
        if line is None:
            return None
        answer = json.loads(line) if line else {"error": "the program that asks it has ended"}
        if "error" in answer:
            self.close()
            raise SkyletError(answer["error"])
        return answer

    def close(self) -> None:
        child, self._child, self._awaits_answer = self._child, None, False
        if child:
            # The end of its input reaches it inside a container too, which a signal does not.
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=2)
            with suppress(PermissionError):
                child.kill()
                child.wait()

    def _exchange(self, question: dict[str, str], seconds: float) -> bytes | None:
        if self._child is None:
            runtime = Runtime(self.layout)
            # A dry run's skylet is in a temporary folder, which a container cannot see.
            is_installed = PROGRAM.is_relative_to(self.layout.root.resolve())
            program = [str(PROGRAM)] if is_installed else ["-c", PROGRAM.read_text()]
            argv, env, cwd = runtime.command([runtime.python, *program])
            pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
            self._child = subprocess.Popen(argv, env=env, cwd=cwd, bufsize=0, stdin=pipe, stdout=pipe, stderr=quiet)
        questions, answers = cast(IO[bytes], self._child.stdin), cast(IO[bytes], self._child.stdout)
        if not self._awaits_answer:
            questions.write(json.dumps(question).encode() + b"\n")
        self._awaits_answer = not select.select([answers], [], [], seconds)[0]
        return None if self._awaits_answer else answers.readline()


@handles(RAY_BUSY)
def busy(call: Call[Empty]) -> RayBusyResult:
    """On the head: names the nodes that Ray is using. Raises SkyletError if a running Ray cannot say."""
    try:
        if service.ask_ray(call.layout, {})["state"] != RayState.RUNNING:
            return {"addresses": []}
        with closing(Survey(call.layout)) as survey:
            answer = survey.nodes_in_use(ANSWER_SECONDS)
        cause = f"it gave no answer in {ANSWER_SECONDS} s"
    except (ConnectionRefusedError, FileNotFoundError):  # no Ray runs, or this host never had one
        return {"addresses": []}
    except (OSError, SkyletError) as error:
        answer, cause = None, str(error)
    if answer is None:
        raise SkyletError(f"cannot ask Ray which nodes are in use: {cause}. Try again, or pass muster_force=busy.")
    return answer
