"""The reference is current, and lists all that the collection has."""

import re

from tools import generate_reference

ROOT = generate_reference.ROOT


def test_the_reference_is_current():
    current = generate_reference.PAGE.read_text(encoding="utf-8")
    assert current == generate_reference.page_text(), "run `python -m tools.generate_reference`"


def test_the_reference_has_every_role():
    roles = [path.parents[1].name for path in ROOT.glob("roles/*/meta/argument_specs.yml")]
    assert sorted(generate_reference.ROLES_IN_ORDER) == sorted(roles)


def test_the_table_of_playbooks_has_every_playbook():
    table = re.search(r"(?s)\| Playbook \|.*?\n\n", (ROOT / "docs/playbooks.md").read_text(encoding="utf-8"))[0]
    listed = [name for row in table.splitlines() if row for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert sorted(listed) == sorted(path.stem for path in ROOT.glob("playbooks/*.yml"))
