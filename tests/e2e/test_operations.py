"""The playbooks in examples/operations, on three hosts with real Ray, apt and Prometheus."""

import json
import re
import shutil
import zipfile
from contextlib import closing, contextmanager
from urllib.parse import quote

import pytest
import yaml

from tests.cloud import wheels
from tests.cloud.controller import REPOSITORY
from tests.cloud.requirements import require_programs
from tests.cloud.waiting import wait_until
from tests.shared_clusters import Shared

pytestmark = [pytest.mark.hosts, pytest.mark.slow, pytest.mark.timeout(2400)]

EXAMPLES = REPOSITORY / "examples/operations"
# Ansible's module `reboot` waits for this to change, and test hosts share one kernel.
NEW_BOOT_ID = """
cat /proc/sys/kernel/random/uuid > /run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
"""
OUTDATED_PACKAGE = r"""
printf 'Package: hello\nStatus: install ok installed\nVersion: 0\nArchitecture: all\nMaintainer: a\nDescription: b\n' \
    > /var/lib/dpkg/status
touch /var/lib/dpkg/info/hello.list
"""
# It keeps every CPU busy with tasks that are never retried, and whose results stay on their nodes until they are read.
STEADY_JOB = """
import os, pathlib, socket, time, ray

@ray.remote(max_retries=0)
def task(number):
    time.sleep(1)
    boot = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return number, socket.gethostname(), boot, b"x" * 2**18

ray.init()
running, sent, done, places = [], 0, [], set()
while running or not os.path.exists(os.path.expanduser("~/stop")):
    while len(running) < 12 and not os.path.exists(os.path.expanduser("~/stop")):
        running.append(task.remote(sent))
        sent += 1
    ready, running = ray.wait(running)
    for number, host, boot, _ in ray.get(ready):
        done.append(number)
        if (host, boot) not in places:
            places.add((host, boot))
            with open(os.path.expanduser("~/places"), "a") as file:
                print(host, boot, file=file)
assert sorted(done) == list(range(sent))
print("all", sent, "tasks are done")
"""
SMALL_RAY = {"dashboard": False, "object_store_gb": 0.1}


@contextmanager
def new_hosts(cloud, count):
    hosts = cloud.add_hosts(count, each_boot=NEW_BOOT_ID, first_boot=OUTDATED_PACKAGE)
    try:
        for host in hosts:  # Ubuntu has it, and Ansible's module `apt` needs it
            host.run("apt-get update -qq && apt-get install -qq python3-apt", root=True)
        yield hosts
    finally:
        for host in hosts:
            host.destroy()


class Lab:
    """The example's cluster on test hosts, and its control machine."""

    def __init__(self, machine, hosts):
        self.machine, self.hosts, self.head = machine, hosts, hosts[0]
        self.spec = yaml.safe_load((EXAMPLES / "cluster.yml").read_text())
        self.spec["ssh"]["private_key_file"] = str(hosts[0].key_file)
        self.spec["ray"] |= SMALL_RAY
        self.spec["hosts"] = [host.address for host in hosts]

    def run(self, playbook, *arguments, spec=(), **variables):
        file = self.machine.write("cluster.yml", self.spec | dict(spec))
        name = str(EXAMPLES / playbook) if playbook.endswith(".yml") else playbook
        return self.machine.start(name, *arguments, muster_file=file, **variables).wait(1200)


@pytest.fixture(scope="module")
def shared(cloud):
    @contextmanager
    def launch():
        with new_hosts(cloud, 3) as hosts, closing(cloud.controller()) as machine:
            lab = Lab(machine, hosts)
            lab.run("launch").ok()
            yield lab

    with closing(Shared(launch)) as cluster:
        yield cluster


@pytest.fixture
def lab(shared, request):
    yield from shared.lend(request)


def raylets(hosts):
    return [host.attempt("pgrep -x raylet").stdout for host in hosts]


def test_the_workers_are_patched_and_rebooted_under_a_job_that_loses_no_task(lab):
    head, workers = lab.head, lab.hosts[1:]
    (head.home / "steady.py").write_text(STEADY_JOB)
    job = lab.run("exec", muster_run="python ~/steady.py", muster_detach=True).ok().result["jobs"][0]

    def boots_with_tasks():
        names = head.attempt("cut -d' ' -f1 places").stdout.split()
        return [names.count(host.name) for host in lab.hosts]

    wait_until(lambda: boots_with_tasks() == [1, 1, 1], "tasks on every node", 300)
    boots, before = [host.boots for host in lab.hosts], raylets(lab.hosts)
    assert lab.run("site.yml", "--check").ok().changed and raylets(lab.hosts) == before
    lab.run("site.yml").ok()
    assert [host.boots - earlier for host, earlier in zip(lab.hosts, boots, strict=True)] == [0, 1, 1]
    assert [host.run("hello") for host in workers] == ["Hello, world!"] * 2
    wait_until(lambda: boots_with_tasks() == [1, 2, 2], "tasks on the rebooted workers", 300)
    head.run("touch stop")
    logs = lab.run("logs", muster_job_id=job["id"]).ok()
    assert logs.result["jobs"][0]["status"] == "succeeded" and re.search(r"all \d+ tasks are done", logs.output)


def test_a_drained_worker_stays_out_through_a_reboot_and_a_launch_and_fails_the_health_check(lab):
    worker = lab.hosts[2]

    def set_state(state):
        play = {"hosts": "workers[1]", "gather_facts": False, "tasks": [{"muster.cluster.ray_node": {"state": state}}]}
        path = lab.machine.write("state.yml", [{"import_playbook": "muster.cluster.connect"}, play])
        return lab.machine.playbook(path, muster_name="lab").ok().changed

    assert set_state("drained")
    worker.reboot()
    assert not set_state("drained")
    launched = lab.run("launch").ok()
    assert not launched.changed and launched.result["clusters"][0]["status"] == "degraded"
    checked = lab.run("status", muster_require="up").failed("lab is degraded, and not up. lab-worker-2: it is drained")
    assert re.search(r"running +drained", checked.output) and raylets([worker]) == [""]
    assert set_state("active")
    lab.run("status", muster_require="up").ok()


def test_the_nightly_check_fails_only_on_drift_and_changes_nothing(lab):
    assert not lab.run("drift.yml", "--check").ok().changed
    drifted = {"setup": "touch ~/set-up"}
    lab.run("drift.yml", "--check", spec=drifted).failed("The cluster differs from its file: stored spec, step `setup`")
    lab.run("drift.yml", spec=drifted).failed("Pass --check")
    assert not (lab.head.home / "set-up").exists()


def scraped(query):
    """By node and source: whether its last scrape worked."""
    return {(each["metric"]["node"], each["metric"]["source"]): each["value"][1] == "1" for each in query("up")}


def await_targets(query, head, *workers):
    expected = {(name, source): True for name in (head, *workers) for source in ("skylet", "ray")}
    expected[head, "autoscaler"] = True
    wait_until(lambda: scraped(query) == expected, "Prometheus to scrape them", 300, lambda: str(scraped(query)))
    for metric in ("ray_node_cpu_count", "muster_ray_running"):
        wait_until(lambda metric=metric: {each["metric"]["node"] for each in query(metric)} == {head, *workers}, metric)


def query_through(run):
    """`run` gives the output of a Python program where Prometheus listens."""

    def query(expression):
        url = f"http://127.0.0.1:9090/api/v1/query?query={quote(expression)}"
        answer = run(f"import urllib.request; print(urllib.request.urlopen('{url}').read().decode())")
        return json.loads(answer)["data"]["result"] if answer.startswith("{") else []

    return query


@pytest.mark.ends_cluster
def test_prometheus_scrapes_every_node_through_the_file_also_after_a_resize(cloud, lab):
    require_programs("prometheus")
    before = raylets(lab.hosts)
    assert lab.run("monitoring.yml").ok().changed
    query = query_through(lambda program: lab.head.attempt("python3 -", stdin=program).stdout)
    await_targets(query, "lab-head", "lab-worker-1", "lab-worker-2")
    assert not lab.run("monitoring.yml").ok().changed and raylets(lab.hosts) == before

    lab.run("launch", spec={"hosts": lab.spec["hosts"][:2]}, muster_force="shrink").ok()
    await_targets(query, "lab-head", "lab-worker-1")
    with new_hosts(cloud, 1) as [new]:
        lab.run("launch", spec={"hosts": [*lab.spec["hosts"][:2], new.address]}).ok()
        await_targets(query, "lab-head", "lab-worker-1", "lab-worker-2")
        assert [each["metric"]["node"] for each in query(f'muster_ray_running{{instance="{new.address}:20012"}}')]


def relabel_ray(version, target):
    """The Ray of the wheel store under another version, since the store has only one."""
    source = next((wheels.STORE / "quick").glob("ray-*.whl"))
    old = source.name.split("-")[1]
    target.mkdir()
    path = target / source.name.replace(old, version)
    with zipfile.ZipFile(source) as wheel, zipfile.ZipFile(path, "w") as relabelled:
        for entry in wheel.infolist():
            content = wheel.read(entry)
            if entry.filename.endswith((".dist-info/METADATA", ".dist-info/RECORD")):
                for form in ("ray-{}.", "\nVersion: {}"):
                    content = content.replace(form.format(old).encode(), form.format(version).encode())
            entry.filename = entry.filename.replace(f"ray-{old}.", f"ray-{version}.")
            relabelled.writestr(entry, content)


@pytest.mark.ends_cluster
def test_ray_is_upgraded_once_the_job_has_ended(lab, tmp_path):
    relabel_ray("2.99.0", tmp_path / "wheels")
    for host in lab.hosts:
        shutil.copytree(tmp_path / "wheels", host.path("/opt/wheels"))
        host.run("""sed -i '1i find-links = ["/opt/wheels"]' /etc/uv/uv.toml""", root=True)
    job = (
        lab.run("exec", muster_run="until test -e ~/end; do sleep 0.2; done", muster_detach=True).ok().result["jobs"][0]
    )
    before = raylets(lab.hosts)
    lab.spec["ray"]["version"] = "2.99.0"
    file = lab.machine.write("cluster.yml", lab.spec)
    upgrade = lab.machine.start(str(EXAMPLES / "upgrade_ray.yml"), muster_file=file).wait_for("RETRYING")
    assert raylets(lab.hosts) == before
    lab.head.run("touch end")
    upgrade.wait(1200).ok()
    assert (
        lab.run("status", muster_require="up", muster_job_id=job["id"]).ok().result["jobs"][0]["status"] == "succeeded"
    )
    asked = """.muster/node/shell python -c 'import importlib.metadata as m; print(m.version("ray"))'"""
    assert [host.run(asked) for host in lab.hosts] == ["2.99.0"] * 3
    assert not set(raylets(lab.hosts)) & {""} and all(map(str.__ne__, raylets(lab.hosts), before))


@pytest.mark.cores("oldest", "newest")
def test_a_cluster_of_roles_alone_is_scraped_from_another_machine_and_drained(cloud):
    require_programs("prometheus")
    with new_hosts(cloud, 2) as hosts, closing(cloud.controller()) as machine:
        for host in hosts:
            host.run("useradd --create-home raysvc", root=True)
        connection = {
            "ansible_user": "ubuntu",
            "ansible_become": True,
            "ansible_become_user": "raysvc",
            "ansible_pipelining": True,
            "ansible_ssh_private_key_file": str(hosts[0].key_file),
            "ansible_ssh_common_args": "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
        }
        named = {name: {"ansible_host": host.address, **connection} for name, host in zip("ab", hosts, strict=True)}
        inventory = machine.write("hosts.yml", {"all": {"hosts": named}})

        def play(host, *roles, tasks=()):
            content = [{"hosts": host, "gather_facts": False, "roles": list(roles), "tasks": list(tasks)}]
            return machine.playbook(machine.write("play.yml", content), "-i", inventory).ok()

        folder = machine.home / "prometheus"
        metrics = {
            "role": "muster.cluster.ray_metrics",
            "ray_metrics_host": "localhost",
            "ray_metrics_folder": str(folder),
        }
        play("a", {"role": "muster.cluster.ray_head", "ray_head_dashboard": False}, metrics)
        options = [f"--storage.tsdb.path={machine.home}/data", "--web.listen-address=127.0.0.1:9090"]
        machine.spawn("prometheus", f"--config.file={folder}/a.yml", *options)
        query = query_through(lambda program: machine.run("python3", "-c", program).output)
        await_targets(query, "a")
        play("b", {"role": "muster.cluster.ray_worker", "ray_worker_head": "a"})
        await_targets(query, "a", "b")

        assert play("b", tasks=[{"muster.cluster.ray_node": {"state": "drained"}}]).changed
        assert not play("b", {"role": "muster.cluster.ray_worker", "ray_worker_head": "a"}).changed
        wait_until(lambda: query('muster_node_drained{node="b"} == 1') and ("b", "ray") not in scraped(query), "b")
        assert play("b", tasks=[{"muster.cluster.ray_node": {"state": "active"}}]).changed
        await_targets(query, "a", "b")
