"""SkyPilot, with its API server already running and its wheel already built.

Its hosts come with the Python 3.10, uv and `conda` that it would download, at no cost in time. As for every other
launcher they lack Ray, which SkyPilot's own images have. Its Ray always has the dashboard.
"""

from __future__ import annotations

import csv
import json
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import environments
from benchmarks.harness.conditions import INSTANCE_TYPE, REGIONS
from benchmarks.launchers.base import CLUSTER, Launcher
from tests.cloud import ray_launcher
from tests.cloud.hosts.image import write_files

BUILD_WHEEL = "from sky.backends import wheel_utils; wheel_utils.build_sky_wheel()"
VM_COLUMNS = "InstanceType vCPUs MemoryGiB Arch Price Region AvailabilityZone"
EMPTY_VM_COLUMNS = (
    "AcceleratorName AcceleratorCount GpuInfo SpotPrice MaximumEfaInterfaces "
    "LocalDiskType NVMeSupported LocalDiskSize LocalDiskCount"
)


class SkyPilot(Launcher):
    title = "SkyPilot"
    environment = environments.SKYPILOT
    head_shell = "RAY_ADDRESS=$(hostname -i):6380 PATH=~/skypilot-runtime/bin:$PATH bash"

    def set_up(self) -> None:
        ray_launcher.add_instance_profile(self.cloud.aws, "skypilot-v1")
        self._extend_image(self.cloud.site.image)
        self._write_catalogs(self.machine.home / ".sky/catalogs/v8")
        # With these it asks no other cloud for credentials, and no index for a newer release.
        latest = {"release_version": environments.SKYPILOT_VERSION, "cached_at": time.time()}
        settings = {"config.yaml": "allowed_clouds: [aws]\n", "version_cache.json": json.dumps(latest)}
        write_files(self.machine.home / ".sky", settings)
        self.machine.environ.update(SKYPILOT_DISABLE_USAGE_COLLECTION="1", TMPDIR=str(self.machine.home))
        for command in (("python", "-c", BUILD_WHEEL), ("sky", "api", "start"), ("sky", "check", "aws")):
            self.machine.run(*command)
        # The server's workers go on loading after it has answered.
        self.machine.wait_until_idle()
        launch = self.failover_command(CLUSTER)
        self.commands = {
            "launch": launch,
            "relaunch": launch,
            "exec": ["sky", "exec", CLUSTER, "true"],
            "status": ["sky", "status", "-r"],
            "stop": ["sky", "stop", "--yes", CLUSTER],
            "resume": ["sky", "start", "--yes", CLUSTER],
        }

    def failover_command(self, name: str) -> list[str]:
        task = {"num_nodes": self.conditions.nodes, "resources": {"infra": "aws", "instance_type": INSTANCE_TYPE}}
        return ["sky", "launch", "--yes", "--cluster", name, self.machine.write("task.yaml", task)]

    def _extend_image(self, image: Path) -> None:
        shutil.copytree(environments.SKYPILOT_PYTHON, image / "usr/local/python3.10", symlinks=True)
        programs, own_programs = image / "usr/local/bin", image / "etc/skel/.local/bin"
        (programs / "python3.10").symlink_to("../python3.10/bin/python3.10")
        (programs / "conda").symlink_to("/usr/bin/true")
        shutil.copy(environments.UV, programs)
        own_programs.mkdir(parents=True)
        (own_programs / "uv").symlink_to("/usr/local/bin/uv")
        index = f"{self.cloud.index.server.url}/{environments.SKYPILOT_INDEX}"
        write_files(image, {"etc/uv/uv.toml": f'[[index]]\nurl = "{index}"\ndefault = true\n'})

    def _write_catalogs(self, folder: Path) -> None:
        """It tries regions from the cheapest up, so the prices give it the order that the others are told."""
        aws, blanks = self.cloud.aws, [""] * len(EMPTY_VM_COLUMNS.split())
        vms = [
            [INSTANCE_TYPE, 2, 8, "x86_64", 0.1 + place / 100, region, zone["ZoneId"], *blanks]
            for place, region in enumerate(REGIONS)
            for zone in aws.client("ec2", region).describe_availability_zones()["AvailabilityZones"]
        ]
        images = [["skypilot:custom-cpu-ubuntu", region, "ubuntu", aws.stock_image(region)] for region in REGIONS]
        _write_table(folder / "aws/vms.csv", f"{VM_COLUMNS} {EMPTY_VM_COLUMNS}", vms)
        _write_table(folder / "aws/images.csv", "Tag Region OS ImageId", images)
        quotas = [[INSTANCE_TYPE, "L-34B43A08", "L-1216C47A"]]
        _write_table(
            folder / "aws/instance_quota_mapping.csv", "InstanceType SpotInstanceCode OnDemandInstanceCode", quotas
        )
        _write_table(folder / "common/accelerators.csv", "AcceleratorName Clouds", [["T4", "['AWS']"]])
        _write_table(folder / "common/metadata.csv", "GPU MemoryGB Manufacturer", [["T4", 16, "NVIDIA"]])


def _write_table(path: Path, columns: str, rows: Iterable[Sequence[Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns.split(), *rows])
