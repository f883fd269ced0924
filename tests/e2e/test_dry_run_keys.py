"""One key of a cluster changes at a time, and `--check` reports a change if and only if the launch then makes one.

The seed chooses the order, and so the cluster that each change meets. DRY_RUN_SEED gives another.
"""

import os
import random
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._spec.keys import SPEC
from ansible_collections.muster.cluster.plugins.module_utils._spec.syntax.shapes import Either, ListOf, MapOf, Record

from tests.cloud import ray_launcher
from tests.cloud.requirements import require_programs
from tests.cloud.scp.hosts import scp_with_hosts
from tests.cloud.scp.project import WEST
from tests.dry_run_cases import CASES
from tests.dry_runs import SMALL_RAY, Trial, local_trial
from tests.ssh_keys import make_key, public_key

SEED = int(os.environ.get("DRY_RUN_SEED", "1"))
CASES_A_TEST = 16


def keys_under(shape, path: str) -> Iterator[str]:
    """The keys of every mapping with known keys, at or below a shape."""
    if isinstance(shape, Either):
        yield from (key for each in (shape.usual, shape.special) for key in keys_under(each, path))
    elif isinstance(shape, ListOf):
        yield from keys_under(shape.item, f"{path}[]")
    elif isinstance(shape, MapOf):
        yield from keys_under(shape.value, f"{path}.*")
    elif isinstance(shape, Record):
        for key in shape.keys:
            own = f"{path}.{key.name}".lstrip(".")
            yield from list(keys_under(key.shape, own)) or [own]


def test_every_key_has_a_case():
    keys = set(keys_under(SPEC, ""))
    assert {"pip", "ports[].from", "workers.*.docker.login.server", "hosts.workers"} <= keys
    assert keys - {case.key for cases in CASES.values() for case in cases} == set()


def on_hosts(machine, spec, hosts, cloud_writes=lambda: 0, **things) -> Trial:
    def homes():
        return [*(host.home for host in hosts()), *machine.home.glob(".local/state/muster/local/*/*/home")]

    return Trial(machine, spec, homes, lambda: [host.processes() for host in hosts()], cloud_writes, things=things)


@pytest.fixture
def machine(cloud, empty_account):
    with closing(cloud.controller()) as made:
        yield made


@pytest.fixture
def hosts(cloud):
    made = cloud.add_hosts(3, user="dev", sudo=False)
    yield made
    for host in made:
        host.destroy()


@pytest.fixture
def local(new_controller):
    trial = local_trial(new_controller())
    trial.things["ray"] = metadata.version("ray")
    return trial


def on_aws(cloud, machine, **keys) -> Trial:
    spec = {"name": "tried", "provider": "aws", "workers": {"pool": {"nodes": 1}}, "ray": dict(SMALL_RAY), **keys}
    return on_hosts(
        machine,
        spec,
        lambda: [cloud.host(each.id) for each in cloud.aws.instances("running")],
        lambda: len(cloud.aws.actions(writes_only=True)),
    )


@pytest.fixture
def aws(cloud, machine, hosts):
    require_programs("rclone")
    ssh = {"private_key_file": str(cloud.key_file)}
    trial = on_aws(cloud, machine, ssh=ssh, ports=[{"port": 8080}], autostop={"idle": "1h"})
    ec2, s3 = cloud.aws.client("ec2"), cloud.aws.client("s3")
    s3.create_bucket(Bucket="inputs")
    s3.put_object(Bucket="inputs", Key="rows", Body=b"1")
    ray_launcher.add_instance_profile(cloud.aws, "theirs")
    vpc = ec2.describe_vpcs()["Vpcs"][0]["VpcId"]
    trial.things = {
        "profile": "theirs",
        "vpc": vpc,
        "subnets": [each["SubnetId"] for each in ec2.describe_subnets()["Subnets"]],
        "groups": [ec2.create_security_group(GroupName="theirs", Description="theirs", VpcId=vpc)["GroupId"]],
        "reservation": cloud.aws.add_reservation("us-east-1a", "m6i.large", 2),
        "jump": f"dev@{hosts[2].address}",
    }
    return trial


@pytest.fixture
def docker(cloud, machine):
    registry = cloud.registry
    login = {"username": registry.username, "password_env": "PASSWORD"}
    machine.environ |= {"PASSWORD": registry.password, "SAME_PASSWORD": registry.password}
    machine.write("project/main.py", "print(1)")
    keys = {"docker": {"image": registry.add_image("team/app:1"), "login": login}, "setup": "true"}
    trial = on_aws(cloud, machine, workdir="project", **keys)
    second = registry.add_image("team/app:2", env={"RELEASE": "2"})
    trial.things = {"login": dict(login), "second image": second, "registry": second.partition("/")[0]}
    return trial


@pytest.fixture
def static(machine, hosts):
    spec = {"name": "tried", "provider": "static", "hosts": [{"address": host.address} for host in hosts[:2]]}
    spec |= {"ssh": {"user": "dev", "private_key_file": str(hosts[0].key_file)}, "ray": dict(SMALL_RAY)}
    keys = [public_key(make_key(machine.cwd / "guest"))]
    trial = on_hosts(machine, spec, lambda: hosts, keys=keys)
    trial.things["hosts"] = hosts
    return trial


@pytest.fixture
def inventory(machine, hosts):
    login = {"ansible_user": "dev", "ansible_ssh_private_key_file": str(hosts[0].key_file)}
    login["ansible_ssh_common_args"] = "-o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=known_hosts"
    one, two = ({name: {"ansible_host": host.address}} for name, host in zip(("one", "two"), hosts, strict=False))
    groups = {"all": {"vars": login}, "first": {"hosts": one}, "others": {"hosts": two}}
    spec = {"name": "tried", "provider": "static", "hosts": {"head": "one"}, "ray": dict(SMALL_RAY)}
    trial = on_hosts(machine, spec, lambda: hosts)
    trial.playbook_arguments = ("-i", machine.write("hosts.yml", groups))
    return trial


@pytest.fixture
def scp(cloud, machine):
    with scp_with_hosts(cloud) as (service, machines):
        machine.environ |= service.environ
        yield on_hosts(
            machine,
            {"name": "tried", "provider": "scp", "regions": [WEST], "ray": dict(SMALL_RAY)},
            lambda: list(machines.hosts.values()),
            lambda: sum(not call.is_read for call in service.calls),
            endpoint=service.environ["SCP_ENDPOINT"],
            project=service.environ["SCP_PROJECT_ID"],
        )
        machines.sync()
        for host in list(machines.hosts.values()):
            host.destroy()


def rounds():
    for cluster, cases in CASES.items():
        shuffled = random.Random(SEED).sample(cases, len(cases))
        for start in range(0, len(cases), CASES_A_TEST):
            marks = [pytest.mark.ray if cluster == "local" else pytest.mark.hosts]
            name = f"{cluster}-{start // CASES_A_TEST + 1}"
            yield pytest.param(cluster, shuffled[start : start + CASES_A_TEST], id=name, marks=marks)


@pytest.mark.slow
@pytest.mark.timeout(3000)
@pytest.mark.parametrize(("cluster", "cases"), list(rounds()))
def test_the_dry_run_foresees_what_each_key_does(request, cluster, cases):
    trial = request.getfixturevalue(cluster)
    trial.compare("changes")
    for case in cases:
        print(f"Seed {SEED}: {case.key}")
        trial.try_case(case)
    trial.compare("changes", "down")
