import pytest
from skylet.features.jobs.scheduler import choose
from skylet.features.queue.records import Job

KINDS = {"default": (1, 0), "spread": (2, 0), "reserving": (1, 1)}


def job(kind: str, status: str = "pending", job_id: int = 0) -> Job:
    nodes, cpus = KINDS[kind]
    request = {"nodes": nodes, "cpus": cpus, "gpus": 0}
    return Job(job_id, "", None, request, status, None, None, 0, None, None, [], 0, False, None)


@pytest.mark.parametrize(
    ("attended", "waiting", "chosen"),
    [
        ([], ["default"] * 3, [0, 1]),
        ([job("default", "running")], ["default", "default", "reserving"], [0, 2]),
        ([job("reserving", "running")] * 5, ["default", "reserving", "reserving"], [0, 1]),
        ([job("reserving")], ["reserving", "default"], [1]),
        ([job("default", "running")] * 2, ["spread", "reserving"], []),
        ([job("reserving"), job("default", "running")], ["spread", "default"], []),
    ],
)
def test_no_job_overtakes_one_that_needs_the_same(attended: list[Job], waiting: list[str], chosen: list[int]) -> None:
    queue = [job(kind, job_id=index) for index, kind in enumerate(waiting)]
    assert [picked.id for picked in choose(attended, queue, slots=2)] == chosen
