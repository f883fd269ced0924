"""`make smoke-aws`'s script, on the test cloud."""

import os
import signal
import sys

import pytest

from tests.cloud.controller import REPOSITORY, SYSTEM_PATH
from tests.shipping import core, using

pytestmark = [pytest.mark.hosts, pytest.mark.usefixtures("empty_account")]

SMOKE = (sys.executable, REPOSITORY / "tools/smoke_aws.py")
CONFIRMED = {"CONFIRM": "yes"}


def test_it_calls_nothing_unless_confirmed(cloud, controller):
    controller.run(*SMOKE).failed("CONFIRM=yes")
    assert not cloud.aws.calls


@pytest.mark.slow
def test_it_passes_on_the_newest_core_and_leaves_nothing(cloud, controller):
    run = controller.run(*SMOKE, env=CONFIRMED | using(core("newest"))).ok()
    assert run.output.count("The disk was kept.") >= 2
    assert run.output.endswith("The smoke test passed, and nothing is left.\n")
    assert cloud.leftovers() == []


def test_it_cleans_up_when_it_is_interrupted(cloud, controller):
    def interrupt(_call):
        (script,) = [pid for pid, line in controller.processes().items() if line.endswith("smoke_aws.py")]
        os.kill(script, signal.SIGTERM)

    cloud.aws.hook(interrupt, "RunInstances", after=True)
    run = controller.run(*SMOKE, env=CONFIRMED).failed("interrupted by SIGTERM")
    assert "is deleted" in run.output
    assert cloud.leftovers() == []


@pytest.mark.slow
def test_make_finds_ansible_and_it_says_how_to_delete_what_it_could_not(cloud, controller):
    cloud.aws.deny("ec2:DescribeInstances")
    make = ("make", "-C", REPOSITORY, "--assume-old=.venv/.runtime", "smoke-aws", "CONFIRM=yes")
    run = controller.run(*make, env={"PATH": SYSTEM_PATH})
    run.failed("may still be billed. Delete it with: .venv/bin/ansible-playbook playbooks/down")
