"""The floor: bare_script.py, in an account where its key pair and security group exist."""

from __future__ import annotations

import secrets
from pathlib import Path

from benchmarks.harness import environments
from benchmarks.harness.conditions import INSTANCE_TYPE
from benchmarks.launchers.base import CLUSTER, Launcher
from tests.cloud import ray_launcher


class Bare(Launcher):
    title = "Bare script"
    environment = environments.RAY
    head_shell = "PATH=~/venv/bin:$PATH bash"

    def set_up(self) -> None:
        self.cloud.aws.client("ec2").import_key_pair(KeyName=CLUSTER, PublicKeyMaterial=self.cloud.public_key.encode())
        nodes = self.conditions.nodes
        order = {"ImageId": self.cloud.aws.stock_image(), "InstanceType": INSTANCE_TYPE, "KeyName": CLUSTER}
        token = f"mkdir ~/.ray && echo {secrets.token_hex(32)} > ~/.ray/auth_token"
        settings = {
            "order": {**order, "MinCount": nodes, "MaxCount": nodes, "SecurityGroupIds": [self._add_group()]},
            "key_file": self.cloud.key_file,
            "install": f"{ray_launcher.install_command(self.cloud)} && {token}",
            "dashboard": self.conditions.dashboard,
        }
        script = ["python", str(Path(__file__).with_name("bare_script.py")), self.machine.write("bare.json", settings)]
        self.commands = {step: [*script, step] for step in ("launch", "stop", "resume")}

    def _add_group(self) -> str:
        ec2 = self.cloud.aws.client("ec2")
        group = ec2.create_security_group(GroupName=CLUSTER, Description=CLUSTER)["GroupId"]
        ssh = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
        among_nodes = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}
        ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[ssh, among_nodes])
        return group
