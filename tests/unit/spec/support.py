"""What the tests of the spec share."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from ansible_collections.muster.cluster.plugins.module_utils._spec.errors import SpecError
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import Inputs, read_inputs
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import ClusterSpec
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec, spec_to_mapping

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


@dataclass
class Folder:
    """Loads text as the file cluster.yml, with keyword arguments as `muster_*` variables."""

    path: Path
    inputs: Inputs | None = None

    def load(self, content: str | bytes, **variables: object) -> ClusterSpec:
        data = textwrap.dedent(content).lstrip("\n").encode() if isinstance(content, str) else content
        (self.path / "cluster.yml").write_bytes(data)
        given = {f"muster_{name}": value for name, value in {"file": "cluster.yml", **variables}.items()}
        self.inputs = read_inputs(given, self.path)
        spec = self.inputs.resolve()
        assert_converts(spec)
        return spec

    def refuse(self, content: str | bytes, **variables: object) -> str:
        with pytest.raises(SpecError) as caught:
            self.load(content, **variables)
        return str(caught.value)

    @property
    def warnings(self) -> str:
        return "\n".join(self.inputs.warnings)


def assert_converts(spec: ClusterSpec) -> None:
    """Whatever was loaded, what `--check` shows for it is a file of ours that means the same."""
    mapping = spec_to_mapping(spec)
    assert parse_spec(mapping, "/elsewhere") == spec, mapping
    assert read_inputs({"muster_spec": yaml.safe_dump(mapping, sort_keys=False)}, "/elsewhere").resolve() == spec, (
        mapping
    )
