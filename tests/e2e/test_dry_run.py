"""What `--check` and `--diff` say of a cluster that exists, and of each role on a host that has nothing."""

import shutil
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.cloud.controller import REPOSITORY, Controller
from tests.cloud.waiting import wait_until
from tests.dry_run_cases import LOCAL
from tests.dry_runs import CHANGES, SAME, SMALL_RAY, local_trial, outcome_of, stamps, steps_foreseen
from tests.e2e.test_upgrade import RELEASE
from tests.shared_clusters import Shared

pytestmark = [pytest.mark.ray, pytest.mark.cores("oldest")]
ON_BOTH_CORES = pytest.mark.cores("oldest", "newest")
ROLES = ("skylet", "docker_init", "file_mounts", "dependencies", "ray_head")


@pytest.fixture(scope="module")
def shared(new_controller):
    @contextmanager
    def launch(_core):
        with closing(new_controller()) as machine:
            trial = local_trial(machine)
            trial.run("launch")
            yield trial

    with closing(Shared(launch)) as cluster:
        yield cluster


@pytest.fixture
def trial(shared, request):
    yield from shared.lend(request, Controller.venv)


@ON_BOTH_CORES
def test_check_and_diff_show_what_a_launch_would_do_and_no_secret(trial):
    machine, before = trial.machine, trial.state()
    file = machine.write("cluster.yml", trial.spec)
    same = machine.playbook("launch", "--check", "--diff", muster_file=file).ok()
    assert (same.changed, same.result["changes"]) == (0, [])
    assert "Nothing would change." in same.output

    changed = {
        "ray": {**SMALL_RAY, "version": "2.52.0"},
        "pip": ["cowsay", "private @ https://me:planted-pa55word@example.com/private.whl"],
        "setup": "echo planted-new-5ecret\necho two",
    }
    other = machine.write("other.yml", trial.spec | changed)
    run = machine.playbook("launch", "--check", "--diff", muster_file=other, env={"TOKEN": "planted-new-5ecret"}).ok()
    assert run.changed and trial.state() == before
    assert steps_foreseen(run.result) == ["packages", "ray", "setup", "versions"]
    assert "step `ray`: its container, its Python or its version changed, so Ray restarts" in run.output
    for line in ("+ray.version: 2.52.0", "+- cowsay", "-setup: echo once >> ~/setups", "+TOKEN: '******** (changed)'"):
        assert f"\n{line}\n" in run.output
    assert "planted" not in run.output + str(run.result)


def test_a_few_keys_do_what_the_dry_run_said(trial):
    for case in LOCAL[:4]:
        trial.try_case(case)


@pytest.mark.slow
def test_what_would_disturb_a_job_is_refused_as_in_a_launch(trial):
    hold = 'python -c \'import ray, time; ray.init(); open("begun", "w"); time.sleep(900)\''
    trial.run("execute", muster_run=hold, muster_detach=True)
    wait_until((trial.homes()[0] / "workdir/begun").exists, "the job to use Ray")
    try:
        for keys, step in (
            ({"muster_ray": {"resources": {"disk": 1}}}, "ray"),
            ({"muster_ray": {"version": "2.52.0"}}, "packages"),
        ):
            said = trial.call("launch", check=True, **keys)
            refusal = next(each["refusal"] for each in said["changes"] if each["what"] == f"step `{step}`")
            assert refusal in said["error"] and refusal in trial.call("launch", **keys)["error"]
            assert outcome_of(trial.call("launch", check=True, muster_force="busy", **keys)) == CHANGES
        assert "so Ray restarts" not in trial.call("launch", check=True)["output"]
        # Each job has its own variables, so Ray's can wait.
        trial.run("launch")
        assert steps_foreseen(trial.call("launch", check=True, muster_env={"A": "1"})) == ["setup", "versions"]
    finally:
        trial.run("cancel", muster_all=True)
        (trial.homes()[0] / "workdir/begun").unlink()


@pytest.mark.slow
def test_only_the_phases_that_are_asked_for_count(trial):
    file = trial.machine.write("changed.yml", {**trial.spec, "pip": ["cowsay"], "run": "true"})
    for tags, expected in (("provision", set()), ("run", {"job"}), ("setup", {"stored spec", "step `packages`"})):
        run = trial.machine.playbook("launch", "--check", "--tags", tags, muster_file=file).ok()
        assert {each["what"] for each in run.result["changes"]} - {"step `versions`"} == expected
        assert bool(run.changed) == bool(expected)


@pytest.mark.slow
def test_an_encrypted_file_shows_no_value(trial):
    machine = trial.machine
    file = machine.write("vault.yml", {**trial.spec, "env": {"KEY": "in-the-vault"}, "setup": "echo in-the-vault"})
    password = ("--vault-password-file", machine.write("password", "open"))
    machine.run("ansible-vault", "encrypt", *password, file).ok()
    run = machine.playbook("launch", "--check", "--diff", *password, muster_file=file).ok()
    assert steps_foreseen(run.result) == ["ray", "setup", "versions"]
    assert "in-the-vault" not in run.output + str(run.result)


@pytest.mark.slow
def test_a_cluster_of_the_release_gets_a_full_answer_and_no_upgrade(new_controller, tmp_path):
    trial = local_trial(new_controller())
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    file, env = trial.machine.write("cluster.yml", trial.spec), {"ANSIBLE_CONFIG": str(tmp_path / "ansible.cfg")}
    trial.machine.playbook(str(tmp_path / "playbooks/launch.yml"), env=env, muster_file=file).ok()

    said = trial.foresee(muster_env={"NEW": "1"})
    assert steps_foreseen(said) == ["ray", "setup", "versions"], said["output"]
    said = trial.compare(CHANGES)
    assert "another release's" in said["output"] and steps_foreseen(said) == []
    trial.compare(SAME)
    trial.run("down")


@pytest.mark.slow
def test_a_stored_script_shows_no_secret_and_a_lost_head_is_foreseen(new_controller):
    trial = local_trial(new_controller())
    trial.spec |= {"nodes": 2, "setup": "true planted-5ecret"}
    head = trial.run("launch")["clusters"][0]["nodes"][0]["id"]
    del trial.machine.environ["TOKEN"]
    run = trial.machine.playbook("start", "--check", "-v", muster_name="tried").ok()
    assert "setup: true ********" in run.output and "planted" not in run.output

    [folder] = trial.machine.home.glob(f".local/state/muster/local/tried/{head}")
    trial.machine.run(folder / "home/.muster/node/shutdown").ok()
    shutil.rmtree(folder)
    said = trial.call("launch", check=True, muster_secrets={"TOKEN": "planted-5ecret"})
    assert (outcome_of(said), said["error"]) == (CHANGES, None)
    assert "it depends on the head" in said["output"]


@pytest.mark.slow
def test_a_first_managed_job_foresees_the_job_controller_and_makes_nothing(new_controller):
    trial = local_trial(new_controller())
    trial.playbook_arguments = ("--diff",)
    said = trial.foresee("managed_launch", muster_run="python main.py", muster_autostop="none")
    assert outcome_of(said) == CHANGES and trial.homes() == []
    assert "What `launch` would change" in said["output"] and "job: it would run" in said["output"]


@pytest.mark.slow
def test_stop_start_and_fetch(trial):
    outputs = {"muster_outputs": {"./fetched": "main.py"}}
    for outcome, command, variables in (
        (SAME, "start", {}),
        (CHANGES, "fetch", outputs),
        (SAME, "fetch", outputs),
        (CHANGES, "stop", {}),
        (SAME, "stop", {}),
    ):
        trial.compare(outcome, command, **variables)
    said = trial.compare(CHANGES, "start")
    assert "shows only once it has started" in said["output"]


@pytest.mark.slow
@pytest.mark.hosts
@ON_BOTH_CORES
def test_each_role_alone_on_a_fresh_host_and_after_a_change(cloud, controller):
    host = cloud.add_host()
    controller.write("project/main.py", "print(1)")
    variables = {"file_mounts_workdir": "project", "docker_init_host_setup": "true", "dependencies_setup": "true"}
    variables |= {f"ray_head_{key}": value for key, value in SMALL_RAY.items()}
    login = {"ansible_host": host.address, "ansible_user": host.user, "ansible_ssh_private_key_file": host.key_file}
    login["ansible_ssh_common_args"] = "-o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=known_hosts"
    inventory = controller.write("hosts.yml", {"all": {"hosts": {"one": login}}})

    def play(roles, *options, **more):
        roles = [f"muster.cluster.{role}" for role in roles]
        file = controller.write("site.yml", [{"hosts": "one", "gather_facts": False, "roles": roles}])
        before = stamps(host.home)
        run = controller.playbook(file, "-i", inventory, *options, **variables | more).ok()
        assert "--check" not in options or stamps(host.home) == before
        return run

    for role, step in zip(ROLES, ("skylet", "`host_setup`", "~/workdir", "`packages`", "`ray`"), strict=True):
        run = play([role], "--check", "-v")
        assert run.changed and step in run.output.partition("TASK [")[2]
    play(ROLES)
    assert not play(ROLES, "--check").changed
    run = play(ROLES, "--check", "--diff", "-v", dependencies_ray_version="2.52.0")
    assert "\n+ray.version: 2.52.0\n" in run.output and "so Ray restarts" in run.output
    host.destroy()


@pytest.mark.slow
@pytest.mark.hosts
@ON_BOTH_CORES
def test_hosts_that_join_or_leave_a_static_cluster(cloud, controller):
    first, second, third = hosts = cloud.add_hosts(3, user="dev", sudo=False)
    spec = {"name": "lab", "provider": "static", "hosts": [first.address, second.address], "ray": SMALL_RAY}
    spec["ssh"] = {"user": "dev", "private_key_file": str(first.key_file)}
    controller.playbook("launch", muster_spec=spec).ok()
    before = [stamps(host.home) for host in hosts]
    moved = {"muster_spec": {**spec, "hosts": [first.address, third.address]}}

    refused = controller.playbook("launch", "--check", **moved).failed("add -e muster_force=shrink")
    run = controller.playbook("launch", "--check", "--diff", muster_force="shrink", **moved).ok()

    assert run.changed and run.result["changes"] == refused.result["changes"]
    assert f"{second.address} would leave" in run.output and f"{third.address} would join" in run.output
    assert steps_foreseen(run.result) == ["packages", "ray", "versions"]
    assert [stamps(host.home) for host in hosts] == before
    for host in hosts:
        host.destroy()
