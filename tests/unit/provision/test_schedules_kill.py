import pytest

from tests.unit.provision.fault_schedules import OPERATIONS, strike_each_call


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_kill_at_each_call(bench, name):
    strike_each_call(bench, name, "kill")
