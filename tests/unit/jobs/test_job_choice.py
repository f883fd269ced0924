"""Which job `cancel` and `logs` mean, in a real queue."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import read_inputs
from ansible_collections.muster.cluster.plugins.plugin_utils._commands import job_choice

from tests.job_nodes import FolderNode


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with closing(FolderNode(tmp_path_factory.mktemp("head"))) as head:
        for name, ends in [
            ("tb", False),
            ("tb", True),
            ("sweep", False),
            ("sweep", False),
            ("old", True),
            ("train", False),
        ]:
            job = head.submit("sleep 600", job={"name": name})
            if ends:
                head.cancel(job.id)
        yield head


def chosen(choose, node, **variables):
    inputs = read_inputs({f"muster_{name}": value for name, value in variables.items()}, "/")
    return [
        job.id
        for job in choose(SimpleNamespace(inputs=inputs, controls=inputs.controls, context=node.context), node.client)
    ]


@pytest.mark.parametrize(
    ("variables", "cancelled", "shown"),
    [
        ({}, [6], [6]),
        ({"job_name": "tb"}, [1], [2, 1]),
        ({"job_name": "old"}, [5], [5]),
        ({"job_name": "sweep", "all": True}, [4, 3], [4, 3]),
        ({"job_name": "sweep", "job_id": 3}, [3], [3]),
        ({"all": True}, [6, 4, 3, 1], [6, 5, 4, 3, 2, 1]),
        ({"spec": {"name": "test", "job": {"name": "sweep"}}}, [4], [4, 3]),
        ({"spec": {"name": "test", "job": {"name": "sweep"}}, "job_id": 6}, [6], [6]),
    ],
)
def test_the_job_that_is_meant(node, variables, cancelled, shown):
    assert chosen(job_choice.to_cancel, node, **variables) == cancelled
    assert chosen(job_choice.candidates, node, **variables) == shown


@pytest.mark.parametrize(
    ("variables", "saying"),
    [
        ({"job_name": "sweep"}, "The jobs 4, 3 are all called sweep, so none was cancelled"),
        ({"job_name": "tb", "job_id": 6}, "Job 6 is called train, not tb"),
        ({"job_name": "TB", "all": True}, "No job is called TB. The names in use are train, old, sweep, tb."),
    ],
)
def test_nothing_is_cancelled_on_a_guess(node, variables, saying):
    with pytest.raises(MusterError, match=saying):
        chosen(job_choice.to_cancel, node, **variables)
