"""A command just after a killed one, while listings are four seconds old."""

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._provision import errors, lifecycle


@pytest.fixture
def kill(bench, aws):
    """Runs the commands, and kills the last when its order has arrived."""

    def run(*verbs, at, when=None):
        aws.regions, aws.read_lag = ["us-east-1"], 4
        for verb in verbs[:-1]:
            getattr(bench, verb)(nodes=2)
            aws.clock.advance(10)
        assert bench.killed(getattr(bench, verbs[-1]), at, when=when, nodes=2)
        return aws.clock.monotonic()

    return run


@pytest.mark.parametrize("verb", ["launch", "resume", "resume with SSH"])
def test_starting_after_a_killed_stop(bench, aws, kill, verb):
    kill("launch", "stop", at="StopInstances")
    if verb == "resume with SSH":
        record = lifecycle.resume(*bench.open(), answers=bench.answers)
    else:
        record = getattr(bench, verb)(nodes=2)
    assert (set(record.resumed), len(record.resumed)) == (bench.ids("running"), 2)


def test_nodes_that_answer_cost_no_wait_and_no_call(bench, aws):
    bench.launch()
    aws.calls.clear()
    slept = aws.clock.slept
    assert not lifecycle.resume(*bench.open(), answers=bench.answers).changed
    assert (aws.actions(), aws.clock.slept) == (["DescribeInstances"], slept)


@pytest.mark.parametrize("before", [["launch"], ["launch", "stop"]], ids=["running", "stopped"])
def test_launch_after_a_killed_down_makes_a_new_cluster(bench, aws, kill, before):
    aws.timing.shutting_down = 0
    kill(*before, "down", at="TerminateInstances")
    record = bench.launch(nodes=2)
    assert (set(record.created), len(record.created), record.resumed) == (bench.ids("running"), 2, ())


@pytest.mark.parametrize("verb", ["launch", "plan", "resume"])
def test_a_cluster_that_is_still_being_deleted_is_called_that(bench, aws, kill, verb):
    aws.timing.shutting_down = 60
    killed_at = kill("launch", "down", at="TerminateInstances")
    with pytest.raises(errors.ClusterConflictError, match="is being deleted"):
        getattr(bench, verb)(nodes=2)
    assert aws.clock.monotonic() - killed_at < 10


def test_start_after_a_killed_down_of_a_stopped_cluster(bench, aws, kill):
    aws.timing.shutting_down = 0
    kill("launch", "stop", "down", at="TerminateInstances")
    with pytest.raises(errors.ClusterNotFoundError):
        bench.resume()


def test_stop_after_a_killed_down_has_stopped_nothing(bench, kill):
    kill("launch", "down", at="TerminateInstances")
    record = bench.stop()
    assert (record.cluster.status, record.changed) == ("absent", False)


@pytest.mark.parametrize(("verb", "state"), [("stop", "stopped"), ("resume", "running")])
def test_a_killed_launch_is_not_taken_for_no_cluster(bench, kill, verb, state):
    kill("launch", at="RunInstances", when=lambda call: call.time > 4)  # Until then the new group is unknown.
    assert {node.id for node in getattr(bench, verb)().cluster.nodes} == bench.ids(state) == bench.ids() != set()


def test_growing_again_after_a_killed_shrink(bench, aws, kill):
    kill("launch", "stop", at="DescribeInstances")
    assert bench.killed(bench.launch, "TerminateInstances", force=["shrink"])
    assert len(bench.launch(nodes=2).created) == 1
    assert len(bench.ids("running")) == 2


def test_nodes_whose_launch_has_only_just_finished_are_not_given_up(bench, aws):
    aws.regions, aws.read_lag, aws.capacity["us-east-1a"] = ["us-east-1"], 4, 1
    head = bench.launch().cluster.head
    with pytest.raises(errors.NoPlaceError):
        bench.launch(nodes=2)
    assert bench.ids() == {head.id}
