"""Every molecule scenario: each role converges in a plain play, is idempotent, and does what it says."""

import pytest

from tests.cloud.controller import REPOSITORY

pytestmark = pytest.mark.hosts
MOLECULE = REPOSITORY / "extensions/molecule"
SCENARIOS = sorted(path.parent.name for path in MOLECULE.glob("*/molecule.yml"))
# `make test` runs one scenario. It applies the other roles in plain plays and in launches.
QUICK = "file_mounts"


@pytest.fixture
def inventory(cloud, controller, scenario):
    """New hosts, in the groups that the scenario's plays name."""
    plays = "".join(path.read_text() for path in (MOLECULE / scenario).glob("*.yml"))
    groups = [group for group in ("head", "workers", "containers") if f"hosts: {group}\n" in plays]
    hosts = {group: cloud.add_host(docker=group == "containers") for group in groups}
    variables = {
        "ansible_user": "ubuntu",
        "ansible_ssh_private_key_file": cloud.key_file,
        "ansible_ssh_common_args": "-o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=/dev/null",
        "ansible_pipelining": True,
    }
    if "containers" in groups:
        image = cloud.registry.add_image("team/molecule:1", python=False)
        variables["test_image"] = image.replace(cloud.registry.server, cloud.registry.open_server)
    children = {group: {"hosts": {host.name: {"ansible_host": host.address}}} for group, host in hosts.items()}
    yield controller.write("inventory.json", {"all": {"vars": variables, "children": children}})
    for host in hosts.values():
        host.destroy()


def test_every_role_has_a_scenario():
    assert set(SCENARIOS) == {path.name for path in (REPOSITORY / "roles").iterdir()}


@pytest.mark.parametrize(
    "scenario", [pytest.param(name, marks=[] if name == QUICK else [pytest.mark.slow]) for name in SCENARIOS]
)
def test_scenario(controller, inventory, scenario):
    molecule = ["env", "-C", REPOSITORY, "molecule", "test", "--scenario-name", scenario]
    run = controller.run(*molecule, env={"MUSTER_TEST_INVENTORY": inventory, "NO_COLOR": "1"}).ok()
    # A play that matches no host passes too.
    assert run.output.count("unreachable=0") >= 3, run.output
