"""Only the providers, and the importers of other tools' files, know a provider's name or its storage schemes."""

import ast
import re
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._providers.registry import PROVIDERS, STORAGE

ROOT = Path(__file__).parents[3]
MAY_KNOW = ("plugins/module_utils/_providers/", "plugins/module_utils/_spec/importers/")
# Here "local" also names a transport, a connection of Ansible's, or a target of outputs.
OTHER_LOCAL = (
    "plugins/module_utils/_transport/",
    "plugins/plugin_utils/_ansible/",
    "plugins/module_utils/_skylet/protocol/outputs.py",
)
_OWN_MODULE = re.compile(rf"_providers\.({'|'.join(PROVIDERS)})\b")
_CLOUDS = {name for name, description in PROVIDERS.items() if description.traits.is_cloud}


def knows_a_provider(node):
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value in PROVIDERS or node.value in {f"{scheme}://" for scheme in STORAGE}
    if isinstance(node, ast.ImportFrom):
        from_registry = (node.module or "").endswith("_providers.registry")
        names = [f"{node.module}.{alias.name}" for alias in node.names]
        described = from_registry and any(alias.name.lower() in PROVIDERS for alias in node.names)
        return described or any(map(_OWN_MODULE.search, names))
    return isinstance(node, ast.Attribute) and node.attr in _CLOUDS


def lines_that_know(source, local_has_other_meanings=False):
    found = [
        (node, source.splitlines()[node.lineno - 1].strip())
        for node in ast.walk(ast.parse(source))
        if knows_a_provider(node)
    ]
    return [
        line
        for node, line in found
        if not (local_has_other_meanings and getattr(node, "value", None) == "local" and "provider" not in line)
    ]


def test_no_other_code_holds_or_compares_a_providers_name():
    files = [str(path.relative_to(ROOT)) for folder in ("plugins", "roles") for path in (ROOT / folder).rglob("*.py")]
    found = [
        f"{path}: {line}"
        for path in files
        if not path.startswith(MAY_KNOW)
        for line in lines_that_know((ROOT / path).read_text(), local_has_other_meanings=path.startswith(OTHER_LOCAL))
    ]
    assert found == []


@pytest.mark.parametrize(
    "line",
    [
        'spec.provider == "static"',
        'CLOUDS = ("aws", "scp")',
        'cluster.provider != "local"',
        "spec.aws.ssm",
        'source.startswith("s3://")',
        "from .._providers.static.provider import StaticProvider",
        "from .._providers import local",
        "from .._providers.registry import AWS",
    ],
)
def test_each_way_of_naming_one_is_found(line):
    assert lines_that_know(line, local_has_other_meanings=True)
