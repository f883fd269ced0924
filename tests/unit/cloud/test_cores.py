import pytest

from tests.cloud.controller import Controller
from tests.shipping import core

pytestmark = pytest.mark.cores("oldest", "newest")


def test_a_controller_gets_the_core_that_the_marker_names(request):
    controller = Controller({})
    request.addfinalizer(controller.close)
    found = controller.run("sh", "-c", "command -v ansible-playbook").ok().output
    assert found == f"{core(request.node.callspec.id)}/bin/ansible-playbook\n"
