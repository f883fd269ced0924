"""The AWS settings with which this node reaches buckets and registries."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

from ...base.layout import Layout, read_json
from ...host import system


def aws_variables(layout: Layout) -> dict[str, str]:
    """The node's environment with the cluster's `env` and secrets, where the user may have put keys."""
    config = read_json(layout.config, {})
    variables = {**os.environ, **config.get("env", {}), **read_json(layout.secrets, {})}
    if not system.is_local(layout):
        return variables
    # A local node is the user's own machine, with another HOME. It never asks a metadata service.
    own = Path(pwd.getpwuid(os.getuid()).pw_dir, ".aws")
    files = {"AWS_CONFIG_FILE": str(own / "config"), "AWS_SHARED_CREDENTIALS_FILE": str(own / "credentials")}
    return {**files, **variables, "AWS_EC2_METADATA_DISABLED": "true"}
