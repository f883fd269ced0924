"""What Ray's own launcher, `ray up`, needs in order to work on the test cloud."""

import json
import runpy
import secrets
from typing import TYPE_CHECKING, Any

from tests.cloud import wheels

if TYPE_CHECKING:
    from tests.cloud.aws.api import Aws
    from tests.cloud.cloud import Cloud
    from tests.cloud.controller import Controller

_PINS = runpy.run_path(str(wheels.REPOSITORY / "plugins/plugin_utils/_setup/versions.py"))
RAY_REQUIREMENT = f"ray[default]=={_PINS['RAY_VERSION']}"
INSTANCE_PROFILE = "ray-autoscaler-v1"


def add_instance_profile(aws: "Aws", name: str) -> None:
    """As in an account where the tool has run before. When it makes the profile itself, it sleeps for 30 s."""
    iam = aws.client("iam")
    trust = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    iam.create_role(RoleName=name, AssumeRolePolicyDocument=json.dumps({"Statement": [trust]}))
    iam.attach_role_policy(RoleName=name, PolicyArn="arn:aws:iam::aws:policy/AmazonEC2FullAccess")
    iam.create_instance_profile(InstanceProfileName=name)
    iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)


def install_command(cloud: "Cloud", *more: str) -> str:
    """The quickest way from a stock host to Ray in ~/venv."""
    uv = f"uv-{_PINS['UV_VERSION']}"
    wheel = next(wheels.STORE.glob(f"{uv}-*.whl")).name
    fetch = (
        "import io, sys, urllib.request, zipfile; "
        "wheel = zipfile.ZipFile(io.BytesIO(urllib.request.urlopen(sys.argv[1]).read())); "
        "sys.stdout.buffer.write(wheel.read(sys.argv[2]))"
    )
    return (
        f'python3 -c "{fetch}" {cloud.index.server.url}/{wheel} {uv}.data/scripts/uv > ~/uv && chmod +x ~/uv && '
        f'~/uv venv -q ~/venv && ~/uv pip install -q --python ~/venv "{RAY_REQUIREMENT}" {" ".join(more)}'
    )


def cluster_file(
    cloud: "Cloud", name: str, nodes: int, instance_type: str, *, dashboard: bool = False, options: str = ""
) -> dict[str, Any]:
    node = {"resources": {}, "node_config": {"InstanceType": instance_type, "ImageId": cloud.aws.stock_image()}}
    on_path = "echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc"
    token = f"mkdir -p ~/.ray && echo {secrets.token_hex(32)} > ~/.ray/auth_token"

    def set_up(*more: str) -> list[str]:
        return [f"[ -x ~/venv/bin/ray ] || {{ {install_command(cloud, *more)} && {on_path} && {token}; }}"]

    head = f"--head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --include-dashboard={dashboard}"
    # Ray's examples run `ray stop` first. That takes seconds, and a host that has just booted has no use for it.
    return {
        "cluster_name": name,
        "max_workers": nodes - 1,
        "provider": {"type": "aws", "region": "us-east-1", "availability_zone": "us-east-1a"},
        "auth": {"ssh_user": "ubuntu"},
        "head_node_type": "head",
        "available_node_types": {"head": node, "worker": {**node, "min_workers": nodes - 1, "max_workers": nodes - 1}},
        "setup_commands": [],
        "head_setup_commands": set_up("boto3"),
        "worker_setup_commands": set_up(),
        "head_start_ray_commands": [f"ray start {head} --disable-usage-stats {options}"],
        "worker_start_ray_commands": [f"ray start --address=$RAY_HEAD_IP:6379 {options}"],
    }


def environ(controller: "Controller") -> dict[str, str]:
    """`ray up` caches subnets and groups in the temporary folder, where another cloud's run must not find them."""
    return {"TMPDIR": str(controller.home), "RAY_USAGE_STATS_ENABLED": "0"}
