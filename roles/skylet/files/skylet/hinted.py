"""Steps with settings that guide the work but are no reason to do it again."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from .steps import Step


class HintedStep(Step):
    """`settings["hints"]` is left out of the fingerprint: a new default version, say, must not reinstall a node."""

    @property
    def hints(self) -> dict[str, Any]:
        return dict(self.settings.get("hints", {}))

    def compared(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key != "hints"}

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.compared(), self.inputs()], sort_keys=True).encode()).hexdigest()
