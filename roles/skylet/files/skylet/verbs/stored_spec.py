"""The applied spec, kept on the head so that any controller can go on by name."""

from __future__ import annotations

from typing import Any

from ..base.call import Call
from ..base.layout import read_json, write_json
from ..features.outputs import declared


def read(call: Call[dict[str, Any]]) -> dict[str, Any]:
    stored: dict[str, Any] = read_json(call.layout.spec, {})
    return stored


def write(call: Call[dict[str, Any]]) -> dict[str, Any]:
    outputs = declared.of_spec(call.args.get("spec") or {})
    if "spec" in call.args and outputs != declared.of_spec(read(call).get("spec") or {}):
        declared.declare(call.layout, outputs)
    return {"changed": write_json(call.layout.spec, {**read(call), **call.args})}
