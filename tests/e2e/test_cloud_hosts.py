"""The test cloud's hosts are no kinder than real ones, in the ways that other tests rely on."""

import json
import socket
import subprocess

import pytest

from tests.cloud.requirements import require_programs
from tests.cloud.waiting import wait_until

pytestmark = pytest.mark.hosts

METADATA = """
import os, sys, urllib.request as web
base = os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"] + "/latest/"
ask = web.Request(base + "api/token", method="PUT", headers={"X-aws-ec2-metadata-token-ttl-seconds": "60"})
token = {"X-aws-ec2-metadata-token": web.urlopen(ask).read().decode()}
print(web.urlopen(web.Request(base + "meta-data/" + sys.argv[1], headers=token)).read().decode())
"""


def ssh(host, script, *options):
    return subprocess.run(host.ssh_command(script, *options), capture_output=True, text=True, timeout=60)


def is_swallowed(address, port):
    """Neither accepted nor refused."""
    try:
        socket.create_connection((address, port), timeout=0.3).close()
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False


def connects(host, address, port=22, timeout=30):
    return host.attempt(f"timeout {timeout} bash -c 'true </dev/tcp/{address}/{port}'").returncode == 0


def opening(port):
    return {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}


@pytest.fixture(scope="module")
def plain(cloud):
    return cloud.add_host()


@pytest.fixture(scope="module")
def group(cloud):
    ec2 = cloud.aws.client("ec2")
    group_id = ec2.create_security_group(GroupName="hosts", Description="test")["GroupId"]
    inside = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]}
    ec2.authorize_security_group_ingress(GroupId=group_id, IpPermissions=[opening(22), inside])
    return group_id


@pytest.fixture(scope="module")
def launch(cloud, group):
    def run_instances(count=1, config=None, **params):
        user_data = "#cloud-config\n" + json.dumps({"ssh_authorized_keys": [cloud.public_key], **(config or {})})
        usual = {"ImageId": cloud.aws.stock_image(), "InstanceType": "m6i.large", "SecurityGroupIds": [group]}
        reply = cloud.aws.client("ec2").run_instances(
            MinCount=count, MaxCount=count, UserData=user_data, **usual | params
        )
        return [instance["InstanceId"] for instance in reply["Instances"]]

    return run_instances


def test_a_plain_host_is_a_stock_image_that_cannot_see_this_machine(cloud, plain):
    assert ssh(plain, "whoami; sudo -n whoami; ulimit -n").stdout.split() == ["ubuntu", "root", "1024"]
    assert plain.attempt("command -v pip pip3 uv rclone docker").stdout == ""
    assert plain.attempt("python3 -c 'import ensurepip'").returncode == 1
    assert plain.attempt(f"test -e {__file__} -o -e {cloud.key_file}", root=True).returncode == 1
    assert "Connection refused" in plain.attempt("true </dev/tcp/192.0.2.77/80").stderr
    assert "AWS_EC2_METADATA_SERVICE_ENDPOINT=http" in ssh(plain, "env").stdout


def test_a_host_installs_from_the_wheel_store_and_apt(cloud, plain):
    page = plain.run(f"python3 -c \"import urllib.request as w; print(w.urlopen('{cloud.index.url}/ray/').read())\"")
    assert ".whl#sha256=" in page
    plain.run("apt-get update && apt-get install -y hello", root=True)
    assert plain.run("hello") == "Hello, world!"


def test_a_reboot_ends_processes_clears_tmp_and_runs_cron(plain):
    plain.run("touch /tmp/gone kept; echo '@reboot touch came-back' | crontab; setsid sleep 999 >/dev/null 2>&1 &")
    assert wait_until(lambda: plain.processes("sleep 999"), "the process")
    assert plain.attempt("reboot").returncode == 1
    plain.run("sudo reboot")
    wait_until((plain.home / "came-back").exists, "cron's @reboot line", detail=plain.console)
    assert (plain.processes("sleep 999"), plain.run("ls /tmp; ls kept")) == ({}, "kept")
    plain.wait_until_booted()


@pytest.mark.slow
def test_systemd_boots_unprivileged_and_brings_an_enabled_unit_back(cloud):
    require_programs("systemd-analyze", "dbus-daemon")
    host = cloud.add_host(systemd=True)
    assert host.run("cat /proc/1/uid_map").split()[1] != "0"
    unit = "[Service]\nExecStart=sleep 999\n[Install]\nWantedBy=multi-user.target\n"
    host.run("cat >/etc/systemd/system/mine.service; systemctl enable mine", root=True, stdin=unit)
    ssh(host, "sudo reboot")
    wait_until(lambda: host.boots == 2 and host.processes("sleep 999"), "the unit", detail=host.console)
    host.wait_until_booted()
    assert ssh(host, "systemctl --user is-system-running --wait").stdout == "running\n"
    ssh(host, "sudo poweroff")
    wait_until(lambda: not host.is_on, "the host to power off")


def test_a_hidden_host_is_reached_only_through_a_jump_host(cloud, plain):
    hidden = cloud.add_host(reachable=False, sudo=False, internet=False)
    jump = subprocess.list2cmdline(plain.ssh_command("", "-W", "%h:%p")[:-1])
    assert is_swallowed(hidden.address, 22)
    assert ssh(hidden, "hostname; sudo -n true || echo no", f"-oProxyCommand={jump}").stdout.split() == [
        hidden.name,
        "no",
    ]
    assert not connects(hidden, *cloud.index.server.server_address)


def test_hosts_with_two_networks_reach_each_other_only_on_the_second(cloud):
    one, other = cloud.add_hosts(2, two_networks=True)
    assert ssh(one, "true").returncode == 0
    assert connects(one, other.internal_ip)
    assert not connects(one, other.address, timeout=0.3)
    other.rewire(unplugged=True)
    assert is_swallowed(other.address, 22)


def test_instances_sit_behind_nat_and_their_security_group(cloud, launch, group):
    one, other = map(cloud.host, launch(2))
    assert one.address not in one.run("ip address")
    assert ssh(one, "hostname -I").stdout.split()[0] == one.internal_ip
    assert is_swallowed(one.internal_ip, 22)
    other.run("setsid python3 -m http.server 8080 >/dev/null 2>&1 &")
    wait_until(lambda: connects(one, other.internal_ip, 8080), "the server")
    assert is_swallowed(other.address, 8080)
    assert not connects(one, other.address, 8080, timeout=0.3)

    cloud.aws.client("ec2").authorize_security_group_ingress(GroupId=group, IpPermissions=[opening(8080)])
    cloud.sync()
    socket.create_connection((other.address, 8080), timeout=30).close()
    assert connects(one, other.address, 8080)


def test_user_data_runs_and_poweroff_applies_the_shutdown_behaviour(cloud, launch):
    config = {
        "bootcmd": [["sh", "-c", "echo boot >>/var/order"]],
        "write_files": [{"path": "/var/order", "content": "file\n", "append": True}],
        "runcmd": ["echo run >>/var/order"],
    }
    ec2, ids = cloud.aws.client("ec2"), launch(config=config)
    host, instance = cloud.host(ids[0]), cloud.aws.instance(ids[0])
    first_address = host.address
    host.run("sudo poweroff")
    wait_until(lambda: instance.state == "stopped", "the instance to stop")
    assert not host.is_on

    ec2.start_instances(InstanceIds=ids)
    assert ssh(cloud.host(ids[0]), "cat /var/order").stdout.split() == ["boot", "file", "run", "boot"]
    assert host.address != first_address
    ec2.modify_instance_attribute(InstanceId=ids[0], InstanceInitiatedShutdownBehavior={"Value": "terminate"})
    host.run("sudo shutdown -h now")
    wait_until(lambda: instance.state == "terminated", "the instance to terminate")
    assert not host.home.exists()


def test_sshd_answers_before_it_accepts_the_key(cloud, launch):
    [instance_id] = launch(config={"bootcmd": ["until test -e /var/go; do sleep 0.1; done"]})
    host = wait_until(lambda: cloud.fleet.hosts.get(cloud.aws.instance(instance_id)), "the host")
    wait_until(lambda: "Permission denied" in ssh(host, "true", "-oConnectTimeout=2").stderr, "sshd to refuse")
    assert host.run("cloud-init status", root=True) == "status: running"
    host.path("/var/go").touch()
    assert ssh(cloud.host(instance_id), "cloud-init status").stdout == "status: done\n"


def test_user_data_that_cloud_init_does_not_know_is_refused(cloud, launch):
    with pytest.raises(cloud.aws.client("ec2").exceptions.ClientError, match="ssh_keys_authorized"):
        launch(config={"ssh_keys_authorized": ["key"]})


@pytest.mark.slow
def test_a_spot_instance_reads_its_notice_and_mounts_a_bucket_with_its_role(cloud, launch):
    require_programs("rclone", "fusermount3")
    iam, s3 = cloud.aws.client("iam"), cloud.aws.client("s3")
    statement = {"Effect": "Allow", "Action": "s3:*", "Resource": ["arn:aws:s3:::ours", "arn:aws:s3:::ours/*"]}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    iam.create_role(RoleName="node", AssumeRolePolicyDocument="{}")
    iam.put_role_policy(RoleName="node", PolicyName="bucket", PolicyDocument=policy)
    iam.create_instance_profile(InstanceProfileName="node")
    iam.add_role_to_instance_profile(InstanceProfileName="node", RoleName="node")
    for bucket in ("ours", "theirs"):
        s3.create_bucket(Bucket=bucket)
    [instance_id] = launch(
        InstanceMarketOptions={"MarketType": "spot"},
        IamInstanceProfile={"Name": "node"},
        MetadataOptions={"HttpTokens": "required"},
    )
    host = cloud.host(instance_id)
    host.run("apt-get update && apt-get install -y rclone", root=True)
    rclone = 'rclone --s3-env-auth --s3-provider Other --s3-endpoint "$AWS_ENDPOINT_URL"'
    host.run(f"mkdir bucket; {rclone} mount --daemon :s3:ours bucket >/dev/null 2>&1; echo saved >bucket/file")
    wait_until(lambda: s3.list_objects_v2(Bucket="ours")["KeyCount"], "the upload")
    assert s3.get_object(Bucket="ours", Key="file")["Body"].read() == b"saved\n"
    assert "AccessDenied" in host.attempt(f"{rclone} ls :s3:theirs").stderr

    assert "404" in host.attempt("python3 - spot/instance-action", stdin=METADATA).stderr
    cloud.aws.preempt(instance_id, notice=120)
    assert json.loads(host.run("python3 - spot/instance-action", stdin=METADATA))["action"] == "terminate"
    cloud.aws.clock.advance(120)
    wait_until(lambda: cloud.aws.instance(instance_id).state == "terminated", "the preemption")
    assert not host.is_on


@pytest.mark.slow
def test_docker_pulls_from_the_private_registry_after_a_login(cloud):
    require_programs("dockerd", "docker-registry")
    registry, host = cloud.registry, cloud.add_host(docker=True)
    image = registry.add_image("team/app:1", user="app", entrypoint=["python3", "-c"])
    assert "no basic auth credentials" in host.attempt(f"docker pull {image}").stderr
    host.run(f"docker login --username {registry.username} --password-stdin {registry.server}", stdin=registry.password)
    program = "import ctypes, getpass, sqlite3, ssl; print(getpass.getuser())"
    assert host.run(f"docker run --rm --net=host {image} '{program}'") == "app"

    token = cloud.aws.client("ecr").get_authorization_token()["authorizationData"][0]["authorizationToken"]
    host.run(f"base64 -d | cut -d: -f2 | docker login -u AWS --password-stdin {registry.ecr_server}", stdin=token)
    host.run(f"docker pull {registry.ecr_server}/team/app:1")
    cloud.aws.clock.advance(12 * 3600)
    assert host.attempt(f"docker pull {registry.ecr_server}/team/app:1").returncode == 1


def test_a_control_machine_runs_and_kills_real_playbooks(controller, plain):
    task = {"ansible.builtin.raw": "echo {{ word }} >word; sleep {{ seconds }}"}
    playbook = controller.write("play.yml", [{"hosts": "all", "gather_facts": False, "tasks": [task]}])
    target = ("-i", f"{plain.address},", "-u", plain.user, "--private-key", str(plain.key_file))
    # ssh keeps known hosts in the account's home, whatever HOME says.
    target += ("--ssh-common-args", "-o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no")
    assert controller.playbook(playbook, *target, word="one", seconds=0).ok().changed == 1
    run = controller.start(playbook, *target, word="two", seconds=999)
    wait_until(lambda: plain.run("cat word") == "two", "the task", detail=lambda: run.output)
    run.kill()
    assert run.rc == -9
    wait_until(lambda: "ansible-playbook" not in str(controller.processes()), "its workers to end")
