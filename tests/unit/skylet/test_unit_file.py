"""skylet's systemd unit, as systemd's own checker reads it."""

import subprocess
from pathlib import Path

import pytest
from skylet.base.layout import Layout
from skylet.host import boot

from tests.cloud.requirements import require_programs


@pytest.mark.parametrize("kind", [boot.BootMethod.SYSTEM, boot.BootMethod.USER])
def test_systemd_finds_no_fault_in_the_unit(tmp_path, kind):
    require_programs("systemd-analyze")
    unit = tmp_path / "muster-skylet-test.service"
    unit.write_text(boot.unit_text(Layout(Path('/home/a "50%" $hare')), kind))
    argv = ["systemd-analyze", "verify", "--man=no", "--generators=no", unit]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert unit.name not in done.stdout + done.stderr
    assert "\nKillMode=process\n" in unit.read_text()
