"""YAML for people to read."""

from __future__ import annotations

import json

import yaml


class _Dumper(yaml.SafeDumper):
    """Writes scripts as blocks, as people do."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def dump(value: object) -> str:
    """Returns anything that can be written as JSON, with its keys in their own order."""
    text: str = yaml.dump(json.loads(json.dumps(value)), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    return text.removesuffix("...\n")
