"""The applied spec, kept on the head so that any control machine can go on by name."""

from __future__ import annotations

from ..base.call import Call, handles
from ..base.layout import read_json, write_json
from ..protocol.core import Changed, Empty
from ..protocol.node import SPEC_READ, SPEC_WRITE, StoredSpec


@handles(SPEC_READ)
def read(call: Call[Empty]) -> StoredSpec:
    """Returns all that is stored, which is nothing before the first launch."""
    stored: StoredSpec = read_json(call.layout.spec, {})
    return stored


@handles(SPEC_WRITE)
def write(call: Call[StoredSpec]) -> Changed:
    """Replaces the keys that the request has, and declares the outputs of a spec that has new ones."""
    from ..features.outputs import declared  # costly, and a read has no use for it

    stored: StoredSpec = read_json(call.layout.spec, {})
    outputs = declared.of_spec(call.args.get("spec") or {})
    if "spec" in call.args and outputs != declared.of_spec(stored.get("spec") or {}):
        declared.declare(call.layout, outputs)
    return {"changed": write_json(call.layout.spec, {**stored, **call.args})}
