"""The PyTorch example on two hosts. PyTorch is large, so this runs only on request: see docs/jobs.md."""

import os

import pytest

from tests.cloud.controller import REPOSITORY

pytestmark = pytest.mark.hosts
# Not a skip, since CI skips nothing.
__test__ = bool(os.environ.get("MUSTER_TEST_TORCH"))


@pytest.mark.timeout(1500)
def test_torchrun_sums_over_two_hosts(cloud, controller) -> None:
    hosts = cloud.add_hosts(2)
    run = controller.start(
        "launch",
        muster_file=REPOSITORY / "examples/torch_allreduce/cluster.yml",
        muster_provider="static",
        muster_hosts=[host.address for host in hosts],
        muster_ssh={"user": hosts[0].user, "private_key_file": cloud.key_file},
        muster_ray={"dashboard": False, "object_store_gb": 0.1},
    )
    output = run.wait(1400).ok().output
    assert "(rank 0) rank 0 of 2: the sum is 3" in output
    assert "(rank 1) rank 1 of 2: the sum is 3" in output
