"""Which requests for packages would give a worker a Ray that cannot join its head."""

import pytest
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.ray_versions import (
    mismatch_of_request,
    versions_after,
)
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.steps import Foreseen

HEAD = {"ray": "2.61.0", "python": "3.11.2"}


def asked(**settings):
    return {"python": None, "ray_version": None, "requirements": [], "constraints": [], **settings}


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"ray_version": "2.55.0"}, "Ray 2.55.0, and the head has Ray 2.61.0"),
        ({"python": "3.12"}, "Python 3.12, and the head has Python 3.11.2"),
        (
            {"python": "3.1", "ray_version": "2.6.1"},
            "Ray 2.6.1 on Python 3.1, and the head has Ray 2.61.0 on Python 3.11.2",
        ),
        ({"requirements": ["Ray[serve] < 2.60"]}, "`Ray<2.60`, and the head has Ray 2.61.0"),
        ({"constraints": ["ray==2.55.0 --hash=sha256:ab"]}, "`ray==2.55.0`, and the head has Ray 2.61.0"),
        ({"requirements": ["wheels/ray-2.55.0-cp311-linux.whl"]}, "Ray 2.55.0, and the head has Ray 2.61.0"),
        ({"python": "3.11.9", "ray_version": "2.61"}, None),
        ({"python": "3"}, None),
        ({"python": "/opt/conda/bin/python"}, None),
        ({"requirements": ["ray>=2.52", "xarray==1.0", "raydp==1.0", "--pre", "./x-ray-1.0-py3.whl"]}, None),
        ({"requirements": ["ray==2.9.0; python_version < '3.9'"]}, None),
    ],
)
def test_a_request_is_refused_only_if_it_rules_out_the_heads_versions(settings, problem):
    assert mismatch_of_request(asked(**settings), HEAD) == problem


def test_a_dry_run_goes_by_the_versions_that_a_node_would_have():
    def after(name, settings):
        return versions_after(HEAD, Foreseen(steps=[{"name": name, "settings": settings}]))

    assert after("ray", {}) == HEAD
    assert after("packages", asked(ray_version="2.62.0")) == {"ray": "2.62.0"}
    assert after("container", {}) == {}
