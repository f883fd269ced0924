"""To be deleted: use `._modules.runner`."""

from __future__ import annotations

from ._modules.runner import ModuleRunner as ModuleRunner
