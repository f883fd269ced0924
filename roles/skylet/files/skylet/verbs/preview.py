"""The dry run of the steps. Nothing here writes to the node."""

from __future__ import annotations

import copy
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..base.call import Call, handles
from ..base.config import stored_form
from ..base.errors import SkyletError
from ..base.layout import Layout, read_json
from ..protocol.changes import ChangeReport, without_secrets
from ..protocol.node import ConfigureRequest
from ..protocol.preview import STEPS_PREVIEW, StepsPreviewRequest, StepsPreviewResult
from ..protocol.steps import Outlook, StepEntry
from .settings import settings_after
from .steps import step_of


@handles(STEPS_PREVIEW)
def preview(call: Call[StepsPreviewRequest]) -> StepsPreviewResult:
    """Describes the steps that would run, each judged as if all before it had."""
    outlook = call.args["outlook"]
    secrets = list(read_json(call.layout.secrets, {}).values())
    with assuming(call.layout, call.args["configurations"]) as layout:
        secrets += read_json(layout.secrets, {}).values()
        foreseen = [(str(entry["name"]), _foresee(layout, entry, outlook)) for entry in call.args["steps"]]
    outlook.pop("files", None)
    return {"changes": {name: without_secrets(each, secrets) for name, each in foreseen if each}, "outlook": outlook}


def _foresee(layout: Layout, entry: StepEntry, outlook: Outlook) -> ChangeReport | None:
    step = step_of(layout, entry)
    if not (change := step.change(bool(entry.get("force")), outlook)):
        return None
    outlook["ran"] = [*outlook.get("ran", ()), entry["name"]]
    try:
        step.foresee(outlook)
    except SkyletError as error:
        change["refusal"] = str(error)
    return change


@contextmanager
def assuming(layout: Layout, configurations: Sequence[ConfigureRequest]) -> Iterator[Layout]:
    """Yields a layout that reads as if `configure` had stored these requests. Nothing may be written through it."""
    assumed = copy.copy(layout)
    with ExitStack() as files:

        def holding(path: Path, content: str | None) -> Path:
            if content is None or (path.exists() and path.read_text() == content):
                return path
            # It has no name, so no kill can leave a secret behind.
            file = files.enter_context(tempfile.TemporaryFile(buffering=0))
            file.write(content.encode())
            return Path(f"/proc/self/fd/{file.fileno()}")

        for request in configurations:
            config, token, secrets, __ = settings_after(assumed, request)
            assumed.config = holding(assumed.config, json.dumps(stored_form(config), sort_keys=True))
            assumed.token = holding(assumed.token, token or (None if assumed.token.exists() else "new"))
            assumed.secrets = holding(assumed.secrets, None if secrets is None else json.dumps(secrets, sort_keys=True))
        yield assumed
