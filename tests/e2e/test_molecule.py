"""Every molecule scenario: each role converges in a plain play, is idempotent, and does what it says."""

import pytest

from tests.cloud.controller import REPOSITORY

pytestmark = pytest.mark.hosts
SCENARIOS = sorted(path.parent.name for path in (REPOSITORY / "extensions/molecule").glob("*/molecule.yml"))
# `make test` runs these in a plain play too, in test_playbooks_static.py.
RAY_ROLES = ("dependencies", "ray_head", "ray_worker", "skylet")


@pytest.fixture(scope="module")
def inventory(cloud, controller):
    """The scenarios share these hosts, so that Ray is installed once on each."""
    hosts = dict(zip(("head", "workers"), cloud.add_hosts(2), strict=True), containers=cloud.add_host(docker=True))
    image = cloud.registry.add_image("team/molecule:1", python=False)
    variables = {
        "ansible_user": "ubuntu",
        "ansible_ssh_private_key_file": cloud.key_file,
        "ansible_ssh_common_args": "-o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=/dev/null",
        "ansible_pipelining": True,
        "test_image": image.replace(cloud.registry.server, cloud.registry.open_server),
    }
    groups = {group: {"hosts": {host.name: {"ansible_host": host.address}}} for group, host in hosts.items()}
    return controller.write("inventory.json", {"all": {"vars": variables, "children": groups}})


def test_every_role_has_a_scenario():
    assert set(SCENARIOS) == {path.name for path in (REPOSITORY / "roles").iterdir()}


@pytest.mark.parametrize(
    "scenario", [pytest.param(name, marks=[pytest.mark.slow] if name in RAY_ROLES else []) for name in SCENARIOS]
)
def test_scenario(controller, inventory, scenario):
    molecule = ["env", "-C", REPOSITORY, "molecule", "test", "--scenario-name", scenario]
    run = controller.run(*molecule, env={"MUSTER_TEST_INVENTORY": inventory, "NO_COLOR": "1"}).ok()
    # A play that matches no host passes too.
    assert run.output.count("unreachable=0") >= 3, run.output
