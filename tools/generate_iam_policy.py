"""Writes docs/iam-policy.json, as `python -m tools.generate_iam_policy`. A test fails while it is out of date."""

from __future__ import annotations

import json
from pathlib import Path

from plugins.module_utils._providers.aws import policies

if __name__ == "__main__":
    text = json.dumps(policies.document(policies.user_statements()), indent=2)
    (Path(__file__).parents[1] / "docs/iam-policy.json").write_text(text + "\n")
