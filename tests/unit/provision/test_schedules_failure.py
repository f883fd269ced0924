from pathlib import Path

import pytest

from tests.unit.provision.fault_schedules import CALLS, FAULTS, OPERATIONS, strike_each_call


def test_there_are_over_500_schedules():
    assert len(list(Path(__file__).parent.glob("test_schedules_*.py"))) == len(FAULTS)
    assert sum(CALLS.values()) * len(FAULTS) > 500


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_failure_at_each_call(bench, name):
    strike_each_call(bench, name, "failure")
