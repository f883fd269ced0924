"""Ansible's keywords on the roles, the modules and the playbooks, on real hosts with a real sudo."""

from contextlib import ExitStack, closing

import pytest

from tests.cloud.controller import REPOSITORY
from tests.cloud.waiting import wait_until

pytestmark = [pytest.mark.hosts, pytest.mark.cores("newest", "oldest")]

PASSWORD, LENT = "correct-horse-4711", "lent-token-0815"
UNCHECKED = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
SERVICE_USER = "useradd --system --create-home --shell /usr/sbin/nologin raysvc; chmod 700 /home/*"
SUDO_WITH_PASSWORD = f"""
echo dev:{PASSWORD} | chpasswd
printf '%s\\n' 'dev ALL=(ALL) ALL' 'Defaults logfile=/var/log/sudo.log' > /etc/sudoers.d/dev
"""
LAB = {"name": "lab", "provider": "static", "hosts": {"head": "a"}, "ray": {"dashboard": False}}


@pytest.fixture
def machine(cloud):
    with closing(cloud.controller()) as machine:
        yield machine


@pytest.fixture
def add_hosts(cloud):
    with ExitStack() as cleanup:

        def add(count, **options):
            hosts = cloud.add_hosts(count, user="dev", **options)
            for host in hosts:
                cleanup.callback(host.destroy)
            return hosts

        yield add


def inventory(machine, hosts, names=("a", "b"), **variables):
    login = {
        "ansible_user": "dev",
        "ansible_ssh_private_key_file": str(hosts[0].key_file),
        "ansible_ssh_common_args": UNCHECKED,
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_pipelining": True,
    }
    named = {name: {"ansible_host": host.address} for name, host in zip(names, hosts, strict=False)}
    given = {name: value for name, value in {**login, **variables}.items() if value is not None}
    return "-i", machine.write("site/hosts.yml", {"all": {"vars": given, "hosts": named}})


def play(hosts, *tasks, **keywords):
    return {"hosts": hosts, "gather_facts": False, "tasks": list(tasks), **keywords}


def role(name, **variables):
    return {"import_role": {"name": f"muster.cluster.{name}"}, "vars": variables}


def job(run, nodes=1, **keywords):
    return [
        {"muster.cluster.job": {"run": run, "nodes": nodes}, "register": "sent", **keywords},
        {"debug": {"var": "sent.output"}},
    ]


def with_become(machine):
    """The environment of a repository whose ansible.cfg turns become on."""
    text = f"[defaults]\ncollections_path = {REPOSITORY}/collections\n[privilege_escalation]\nbecome = true\n"
    return {"ANSIBLE_CONFIG": machine.write("become.cfg", text)}


def skylet_owners(host):
    return host.run(
        "ls -d /root/.muster/node /home/*/.muster/node 2>/dev/null | xargs -r stat -c %U", root=True
    ).split()


def places_with(host, secret):
    """The files and the processes' arguments and variables that hold it."""
    places = "/home /root /tmp /run /var/log /etc/systemd /proc/[0-9]*/cmdline /proc/[0-9]*/environ"
    return host.attempt(f"grep -rlsF -D skip -f - {places}", root=True, stdin=secret).stdout.split()


@pytest.mark.slow
def test_the_ray_roles_as_a_service_user_with_the_login_on_the_command_line(machine, add_hosts):
    hosts = add_hosts(2, first_boot=SERVICE_USER)
    bare = inventory(machine, hosts, ansible_user=None, ansible_ssh_private_key_file=None, ansible_ssh_common_args=None)
    login = (*bare, "-u", "dev", "--private-key", str(hosts[0].key_file), f"--ssh-common-args={UNCHECKED}")
    as_service = {"become": True, "become_user": "raysvc", "environment": {"LENT": LENT}}
    head = role(
        "ray_head", ray_head_dashboard=False, dependencies_setup='echo "$(id -un) $(printf %s $LENT | wc -c)" > ~/seen'
    )
    rank = 'echo "$(id -un) is $MUSTER_NODE_RANK of $MUSTER_NUM_NODES"'
    plays = [
        play("a", head, **as_service),
        play("b", role("ray_worker", ray_worker_head="a"), **as_service),
        play("a", *job(rank, "all"), become=True),
    ]
    assert "raysvc is 1 of 2" in machine.playbook(machine.write("site.yml", plays), *login).ok().output
    assert hosts[0].path("/home/raysvc/seen").read_text() == f"raysvc {len(LENT)}\n"
    for host in hosts:
        assert skylet_owners(host) == ["raysvc"]
        assert places_with(host, LENT) == []

    unbecoming = machine.write("plain.yml", [play("a", {"muster.cluster.job_info": {}})])
    machine.playbook(unbecoming, *login).failed("belongs to the user raysvc. Use `become`")
    spec = {"name": "a", "provider": "static", "hosts": {"head": "a", "workers": "b"}}
    machine.playbook("down", *login, muster_spec=spec).ok()
    for host in hosts:
        assert (skylet_owners(host), host.processes("raylet"), (host.home / ".muster").exists()) == ([], {}, False)


def test_a_launch_uses_the_inventorys_become_password_and_leaves_it_nowhere(machine, add_hosts):
    [host] = add_hosts(1, sudo=False, first_boot=SUDO_WITH_PASSWORD)
    hosts = inventory(machine, [host], ansible_become_password=PASSWORD)
    machine.write("app.conf", "setting")
    spec = {
        **LAB,
        "host_setup": "echo piped | sudo tee /etc/by-host-setup; cat /proc/[0-9]*/cmdline > ~/during || true",
        "setup": "sudo -nu root touch /etc/by-setup; setsid -w sudo true || touch ~/closed-to-others",
        "file_mounts": {"/etc/app/app.conf": "app.conf"},
        "run": 'sudo -n true || echo "no root for $(id -un), who sees $(cat /etc/app/app.conf)"',
    }
    run = machine.playbook("launch", *hosts, "-vvvv", muster_spec=spec).ok()
    assert "no root for dev, who sees setting" in run.output
    assert host.path("/etc/by-host-setup").read_text() == "piped\n"
    assert host.path("/etc/by-setup").exists() and (host.home / "closed-to-others").exists()
    assert "/usr/bin/tee" in host.path("/var/log/sudo.log").read_text()
    assert PASSWORD not in run.output and places_with(host, PASSWORD) == []
    assert not list(host.home.glob(".muster/node/sudo-*"))


@pytest.mark.slow
def test_later_commands_work_with_files_that_took_the_password(machine, add_hosts):
    hosts = add_hosts(2, sudo=False, first_boot=SUDO_WITH_PASSWORD)
    given = inventory(machine, hosts, ansible_become_password=PASSWORD)
    spec = {**LAB, "hosts": {"head": "a", "workers": "b"}, "file_mounts": {"/etc/app/app.conf": "app.conf"}}
    spec["run"] = 'echo "sees $(cat /etc/app/app.conf)"'
    for playbook, text in (("launch", "one"), ("exec", "one"), ("launch", "two"), ("exec", "three")):
        machine.write("app.conf", text)
        assert f"sees {text}" in machine.playbook(playbook, *given, muster_spec=spec).ok().output


@pytest.mark.slow
def test_a_role_takes_the_password_from_the_command_line_and_tries_a_wrong_one_once(machine, add_hosts):
    [host] = add_hosts(1, sudo=False, systemd=True, first_boot=SUDO_WITH_PASSWORD)
    hosts = inventory(machine, [host])
    script = "sudo true || sudo true || sudo true; sudo touch /etc/made"
    site = machine.write("site.yml", [play("a", role("docker_init", docker_init_host_setup=script), become=True)])
    right, wrong = (("--become-password-file", machine.write(f"{word}.txt", word)) for word in (PASSWORD, "wrong"))

    machine.playbook(machine.write("first.yml", [play("a", role("skylet"))]), *hosts, *right).ok()
    assert list(host.path("/etc/systemd/system").glob("muster-skylet-*.service"))
    machine.playbook(site, *hosts, *wrong).failed("the become password was not accepted")
    assert host.path("/var/log/sudo.log").read_text().count("incorrect password") == 1
    machine.playbook(site, *hosts, *right).ok()
    assert host.path("/etc/made").exists() and skylet_owners(host) == ["dev"]

    machine.playbook("down", *hosts, muster_spec=LAB).failed("root is needed to remove /etc/systemd/system/muster")
    machine.playbook("down", *hosts, *right, muster_spec=LAB).ok()
    assert not list(host.path("/etc/systemd/system").glob("muster-skylet-*.service"))


@pytest.mark.slow
def test_su_gives_root_and_another_user(machine, add_hosts):
    passwords = f"useradd -m raysvc; printf '%s\\n' root:{PASSWORD} raysvc:{PASSWORD} | chpasswd"
    hosts = add_hosts(2, sudo=False, first_boot=passwords)
    hosts[0].run("rm /usr/bin/sudo", root=True)
    settings = inventory(machine, hosts, ansible_become_method="su", ansible_become_password=PASSWORD)
    plays = [
        play("a", role("docker_init", docker_init_host_setup="echo piped | sudo tee /etc/made"), become=True),
        play("b", role("docker_init", docker_init_host_setup="id -un > ~/made"), become=True, become_user="raysvc"),
    ]
    machine.playbook(machine.write("site.yml", plays), *settings).ok()
    assert hosts[0].path("/etc/made").read_text() == "piped\n"
    assert hosts[1].path("/home/raysvc/made").read_text() == "raysvc\n"
    assert [skylet_owners(host) for host in hosts] == [["dev"], ["raysvc"]]
    assert [places_with(host, PASSWORD) for host in hosts] == [[], []]


@pytest.mark.slow
def test_with_become_in_the_configuration_everything_finds_the_login_users_skylet(machine, add_hosts):
    [host] = add_hosts(1, first_boot=SERVICE_USER)
    listed = [
        {"muster.cluster.job_info": {}, "register": "found"},
        {"debug": {"msg": "{{ found.jobs | length }} jobs"}},
    ]
    plays = [
        play("a", role("skylet")),
        {"import_playbook": "muster.cluster.launch", "vars": {"muster_spec": LAB}},
        play("a", role("skylet"), become_user="raysvc"),
        play("a", *job('echo "$(id -un) says $WORD"', environment={"WORD": "hello"}), *listed),
    ]
    run = machine.playbook(machine.write("site.yml", plays), *inventory(machine, [host]), env=with_become(machine)).ok()
    assert "dev says hello" in run.output and "1 jobs" in run.output
    assert "Ray and jobs stay with that user" in " ".join(run.output.split())
    assert skylet_owners(host) == ["dev"]


@pytest.mark.slow
def test_a_launch_gives_a_fresh_host_to_its_become_user(machine, add_hosts):
    """The host has the name that we would give its node, and is the user's all the same."""
    [host] = add_hosts(1, sudo=False, first_boot=SUDO_WITH_PASSWORD + SERVICE_USER)
    hosts = inventory(machine, [host], ["lab-head"], ansible_become_user="raysvc")
    spec = {**LAB, "hosts": {"head": "lab-head"}, "run": 'echo "$(id -un) in $PWD"'}
    machine.playbook("launch", *hosts, "--become", muster_spec=spec).failed("cannot become raysvc: Missing sudo")
    assert skylet_owners(host) == []
    password = ("--become-password-file", machine.write("password", PASSWORD))
    run = machine.playbook("launch", *hosts, "--become", *password, muster_spec=spec).ok()
    assert "raysvc in /home/raysvc/workdir" in run.output and skylet_owners(host) == ["raysvc"]


@pytest.mark.slow
def test_delegate_to_serial_and_throttle(machine, add_hosts):
    hosts = add_hosts(2, first_boot=SERVICE_USER)

    def timed(name):
        return role(
            "docker_init", docker_init_host_setup=f"date +%s.%N > /tmp/{name}; sleep 4; date +%s.%N >> /tmp/{name}"
        )

    plays = [
        play("localhost", {**role("skylet"), "delegate_to": "b", "become": True, "become_user": "raysvc"}),
        play("a,b", timed("serial"), serial=1, become=True),
        play("a,b", timed("throttle"), throttle=1, become=True),
    ]
    machine.playbook(machine.write("site.yml", plays), *inventory(machine, hosts)).ok()
    assert [skylet_owners(host) for host in hosts] == [["dev"], ["raysvc"]]
    assert not (machine.home / ".muster").exists()
    for name in ("serial", "throttle"):
        first, second = sorted(list(map(float, host.run(f"cat /tmp/{name}").split())) for host in hosts)
        assert first[1] <= second[0], name


@pytest.mark.slow
def test_the_environment_reaches_apt_pip_and_setup_in_a_container(cloud, machine, add_hosts):
    [host] = add_hosts(1)
    real = host.run("command -v apt-get")
    spy = '#!/bin/sh\nprintf %s "$LENT" | wc -c >> /apt-saw; exec /real-apt "$@"\n'
    host.run(f"mv {real} /real-apt; install -m 755 /dev/stdin {real}", root=True, stdin=spy)
    image = cloud.registry.add_image("team/plain:1").replace(cloud.registry.server, cloud.registry.open_server)
    variables = {"docker_init_image": image, "dependencies_pip": ["cowsay"]}
    setup = role("dependencies", **variables, dependencies_setup='echo "setup saw $(printf %s $LENT | wc -c)"')
    hosts = inventory(machine, [host])

    closed = {"LENT": LENT, "UV_OFFLINE": "1"}
    machine.playbook(machine.write("closed.yml", [play("a", setup, environment=closed)]), *hosts).failed(
        "No solution found"
    )
    run = machine.playbook(machine.write("site.yml", [play("a", setup, environment={"LENT": LENT})]), *hosts).ok()
    assert f"setup saw {len(LENT)}" in run.output
    assert set(host.path("/apt-saw").read_text().split()) == {str(len(LENT))}
    # With no systemd, the package itself starts the engine, from apt's environment.
    engine = {f"/proc/{pid}/environ" for name in ("dockerd", "containerd") for pid in host.processes(name)}
    assert set(places_with(host, LENT)) <= engine


@pytest.mark.slow
def test_our_nodes_take_their_groups_variables_and_not_those_of_all(cloud, machine):
    machine.write("site/hosts.ini", "[elsewhere]\n")
    machine.write("site/group_vars/all.yml", {"ansible_become": True, "ansible_ssh_common_args": "-o NoSuchOption=1"})
    options = f"{UNCHECKED} -o PermitLocalCommand=yes -o 'LocalCommand=touch {machine.home}/theirs-%n'"
    theirs = {"ansible_become": True, "ansible_become_user": "nobody", "ansible_ssh_common_args": options}
    machine.write("site/group_vars/workers.yml", theirs)
    spec = {"name": "train", "provider": "aws", "nodes": 2, "ray": {"dashboard": False}, "setup": "touch ~/ready"}
    whoami = [
        {"command": "id -un", "register": "user"},
        {"debug": {"msg": "{{ inventory_hostname }}={{ user.stdout }}"}},
    ]
    site = machine.write("mine.yml", [{"import_playbook": "muster.cluster.launch"}, play("muster_train", *whoami)])
    try:
        run = machine.playbook(site, "-i", "site/hosts.ini", muster_spec=spec).ok()
        assert "train-head=ubuntu" in run.output and "train-worker-1=nobody" in run.output
        _, worker = (cloud.host(node["id"]) for node in run.result["clusters"][0]["nodes"])
        assert [path.name for path in machine.home.glob("theirs-*")] == [f"theirs-{worker.address}"]
        assert (worker.home / "ready").exists() and skylet_owners(worker) == ["ubuntu"]

        sources = ("-i", "site/hosts.ini", "-i", REPOSITORY / "inventory/aws.muster.yml")
        listed = machine.run("ansible", *sources, "muster_train", "-o", "-a", "id -un").ok().output
        assert "(stdout) ubuntu" in listed and "(stdout) nobody" in listed
        worker.run("rm /etc/ssh/ssh_host_*; ssh-keygen -A", root=True)
        worker.reboot()
        machine.run("ansible", *sources, "workers", "-m", "ping").failed("Host key verification failed")
    finally:
        cloud.reset()


@pytest.mark.slow
def test_the_worker_of_an_interrupted_run_takes_the_next_runs_password_and_environment(machine, add_hosts):
    [host] = add_hosts(1, sudo=False, first_boot=SUDO_WITH_PASSWORD)
    hosts = inventory(machine, [host])

    def start(script, password, **environment):
        site = [play("a", role("docker_init", docker_init_host_setup=script), environment=environment)]
        return machine.start(machine.write("site.yml", site), *hosts, ansible_become_password=password)

    first = start("sudo true || touch ~/waits; until test -e ~/go; do sleep 0.1; done", "wrong", OLD="old")
    wait_until((host.home / "waits").exists, "the first script")
    first.kill()
    second = start('echo "$OLD/$NEW" | sudo tee /etc/made', PASSWORD, NEW="new")
    wait_until(lambda: "/etc/made" in (host.home / ".muster/node/steps/progress.json").read_text(), "its step")
    host.run("touch go")
    second.ok()
    assert host.path("/etc/made").read_text() == "/new\n"
    assert places_with(host, PASSWORD) == []
