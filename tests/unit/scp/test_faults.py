"""A fault at each call in turn, in each operation."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError

from tests.cloud.scp.bench import Bench
from tests.cloud.scp.server import Killed, Scp

pytestmark = pytest.mark.slow

Inject = Callable[[Scp, int], None]

FAULTS: dict[str, Inject] = {
    "refusal": lambda scp, at: scp.fail(at=at),
    "lost reply": lambda scp, at: scp.lose_reply(at=at),
    "lost request": lambda scp, at: scp.lose_request(at=at),
}


def at_each_call(prepare: Callable[[Bench], object], inject: Inject) -> Iterator[Bench]:
    """Fresh projects, each with the fault one call later, until the operation ends before it."""
    for offset in range(1000):
        bench = Bench()
        bench.scp.project.step = 0
        prepare(bench)
        # Short, so that each passing state is seen about once: more polls would only repeat the same call.
        bench.scp.project.step = bench.scp.project.list_lag = 0.1
        at = len(bench.scp.calls) + offset
        inject(bench.scp, at)
        fault = bench.scp.faults[-1]
        yield bench
        if not fault.fired:
            assert offset > 10
            return
    pytest.fail("The operation never stopped making calls.")


def attempt(bench: Bench, operation: Callable[[], object]) -> bool:
    """Whether it succeeded. Later calls meet no fault."""
    succeeded = False
    with suppress(MusterError, Killed):
        operation()
        succeeded = True
    bench.scp.faults.clear()
    bench.settle()
    return succeeded


def census(bench: Bench) -> tuple[int, ...]:
    """Servers, groups, and rules at the firewall."""
    scp = bench.scp
    return len(scp.leftovers("server")), len(scp.leftovers("group")), len(scp.leftovers("rule", scp.west.firewall))


def contents(bench: Bench) -> dict[str, str]:
    return {resource.id: resource.state for resource in bench.scp.leftovers()}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_launch_makes_everything_once_or_leaves_nothing(fault: str) -> None:
    failures = 0
    for bench in at_each_call(lambda _bench: None, FAULTS[fault]):
        if attempt(bench, lambda bench=bench: bench.launch(nodes=2)):
            assert census(bench) == (2, 1, 4)
        else:
            failures += 1
            assert bench.scp.leftovers() == []
    assert bool(failures) == (fault == "refusal")


@pytest.mark.parametrize("fault", ["refusal", "lost reply"])
def test_growing_a_stopped_cluster_is_done_or_undone(fault: str) -> None:
    for bench in at_each_call(lambda bench: (bench.launch(), bench.stop()), FAULTS[fault]):
        before = contents(bench)
        if attempt(bench, lambda bench=bench: bench.launch(nodes=2)):
            assert (census(bench), bench.states()) == ((2, 1, 4), ["RUNNING"] * 2)
        else:
            assert (fault, contents(bench)) == ("refusal", before)


@pytest.mark.parametrize("fault", ["refusal", "lost reply"])
def test_down_that_reports_success_has_left_nothing(fault: str) -> None:
    for bench in at_each_call(lambda bench: bench.launch(nodes=2), FAULTS[fault]):
        if not attempt(bench, bench.down):
            assert fault == "refusal"
            bench.down()
        assert bench.scp.leftovers() == []


@pytest.mark.parametrize("then", ["down", "launch"])
def test_a_launch_that_is_killed_anywhere(then: str) -> None:
    for bench in at_each_call(lambda _bench: None, lambda scp, at: scp.kill(at=at)):
        attempt(bench, lambda bench=bench: bench.launch(nodes=2))
        if then == "launch":
            assert bench.launch(nodes=2).cluster.status == "up"
            assert census(bench) == (2, 1, 4)
        else:
            bench.down()
            assert bench.scp.leftovers() == []
