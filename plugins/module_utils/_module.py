"""To be deleted: use `._modules.adapter`."""

from __future__ import annotations

from ._modules.adapter import SPEC_OPTIONS as SPEC_OPTIONS
from ._modules.adapter import read_options as read_options
from ._modules.progress import PROGRESS_FILE as PROGRESS_FILE
