import pytest
from skylet.features.ray import crowding


@pytest.mark.parametrize(("looks", "pauses"), [([False], 0), ([True, True, False], 2)])
def test_a_worker_waits_only_while_its_machine_is_crowded(looks, pauses):
    slept = []
    crowding.wait_for_room(iter(looks).__next__, slept.append)
    assert len(slept) == pauses


def test_a_machine_that_is_always_busy_still_gets_its_ray():
    slept = []
    crowding.wait_for_room(lambda: True, slept.append)
    assert crowding.LONGEST_WAIT <= sum(slept) < crowding.LONGEST_WAIT + 2


@pytest.mark.parametrize(("cores", "runnable", "crowded"), [(2, 6, False), (2, 7, True), (64, 100, False)])
def test_crowding_is_relative_to_the_cores(monkeypatch, cores, runnable, crowded):
    monkeypatch.setattr(crowding.os, "cpu_count", lambda: cores)
    monkeypatch.setattr(crowding.Path, "read_text", lambda _: f"0.52 0.58 0.59 {runnable}/812 4242\n")
    assert crowding.is_crowded() is crowded
