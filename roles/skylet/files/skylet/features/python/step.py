"""The steps before and after setup: build the node's one environment, and record what it ended up with."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ...base.errors import SkyletError
from ...host.runtime import Runtime
from ...protocol.core import ErrorKind
from ...protocol.packages import PACKAGES_STEP, PackagesSettings
from ...steps import system_packages
from ...steps.step import HintedStep, last_applied
from ..queue.activity import refuse_while_busy
from ..setup import last_run
from .local_inputs import LocalInputs

if TYPE_CHECKING:
    from .builder import Builder


class PackagesStep(HintedStep[PackagesSettings]):
    """Builds the environment before setup, unless setup is what makes its interpreter."""

    def inputs(self) -> object:
        return Runtime(self.layout).container_id

    def is_intact(self) -> bool:
        return self._has_environment() and not LocalInputs(self.layout, self.settings).changed()

    def _has_environment(self) -> bool:
        runtime = Runtime(self.layout)
        needed = [runtime.host_path(path) for path in runtime.environment.get("files", [])]
        return bool(runtime.environment) and all(os.path.lexists(path) for path in needed if path)

    def builder(self) -> Builder:
        """Returns the builder. It is imported late, since every launch checks these steps and few run them."""
        from .builder import Builder

        return Builder(self)

    def apply(self) -> None:
        system_packages.wait_for_boot(self)
        try:
            self.builder().build(after_setup=False)
        except SkyletError as error:
            if error.kind != ErrorKind.NO_PYTHON or not self.settings["hints"]["has_setup"]:
                raise
            refuse_while_busy(self, "replacing the Python environment")
            self.say(f"{self.settings['python']} does not exist yet, so packages are installed after setup")
            self.layout.environment.unlink(missing_ok=True)


class VersionsStep(PackagesStep):
    """Looks at the environment after setup, which may have made the interpreter, or installed another Ray."""

    def inputs(self) -> object:
        marker = last_run(self.layout)
        packages = last_applied(self.layout, PACKAGES_STEP.name)
        record = Runtime(self.layout).environment
        return [record.get("id"), packages["fingerprint"] if packages else None, marker.exists() and marker.read_text()]

    def apply(self) -> None:
        self.builder().record_versions()

    def is_intact(self) -> bool:
        """A job may have removed Ray, or installed another."""
        runtime = Runtime(self.layout)
        ray = runtime.environment.get("ray_record")
        on_host = runtime.host_path(ray) if ray else None
        return self._has_environment() and bool(runtime.versions()) and (on_host is None or on_host.exists())
