"""The dry run of a node's steps."""

from collections.abc import Sequence
from typing import TypedDict

from .changes import ChangeReport
from .core import Verb
from .node import ConfigureRequest
from .steps import Outlook, StepsCheckRequest


class StepsPreviewRequest(StepsCheckRequest):
    configurations: Sequence[ConfigureRequest]  # the steps are judged as if these had been stored
    outlook: Outlook


class StepsPreviewResult(TypedDict):
    changes: dict[str, ChangeReport]  # by the name of each step that would run
    outlook: Outlook  # after these steps, without `files`


STEPS_PREVIEW = Verb("steps_preview", StepsPreviewRequest, StepsPreviewResult)
