"""The playbooks inside a repository that has its own configuration, Vault, roles and layout."""

import json
import re

import pytest

from tests.cloud.controller import REPOSITORY, Controller
from tests.cores import in_turn

pytestmark = [pytest.mark.isolated, pytest.mark.cores("oldest", "newest")]

SECRET = "planted-7f3a9c"
BARE = {"name": "bare", "nodes": 2}
JSON_CALLBACK = """
import json
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "stdout", "json"
    failures = []

    def v2_runner_on_failed(self, result, ignore_errors=False):
        self.failures.append(result._result["msg"])

    def v2_playbook_on_stats(self, stats):
        self._display.display(json.dumps(self.failures))
"""


@pytest.fixture
def user(new_controller):
    return new_controller()


def launch(**variables):
    return {"import_playbook": "muster.cluster.launch", "vars": variables}


def play(hosts, *tasks, **keywords):
    return {"hosts": hosts, "gather_facts": False, "tasks": list(tasks), **keywords}


def planned(run):
    return [cluster["name"] for cluster in run.ok().result["clusters"]]


def encrypt(user, path):
    """Returns the arguments that open it."""
    arguments = ("--vault-password-file", user.write("password", "open sesame"))
    user.run("ansible-vault", "encrypt", *arguments, path).ok()
    return arguments


@pytest.mark.parametrize("strategy", in_turn("free", "host_pinned"))
def test_our_plays_and_the_provision_role_work_under_any_strategy(user, strategy):
    file = user.write("other.yml", {"name": "other"})
    role = play("localhost", {"import_role": {"name": "muster.cluster.provision"}}, vars={"muster_file": file})
    hosts = play("muster_bare:muster_other", {"debug": {"msg": "{{ muster_host.name }} is here"}})
    site = user.write("site.yml", [launch(muster_spec=BARE), role, hosts])
    run = user.playbook(site, "--skip-tags", "setup,run", env={"ANSIBLE_STRATEGY": strategy}).ok()
    assert sorted(re.findall(r"([\w-]+) is here", run.output)) == ["bare-head", "bare-worker-1", "other-head"]
    assert "[WARNING]" not in run.output


def test_the_provision_role_can_be_delegated_and_its_own_variables_come_first(user):
    role = {"import_role": {"name": "muster.cluster.provision"}, "vars": {"provision_spec": BARE}, "run_once": True}
    site = user.write("site.yml", [play("all", {**role, "delegate_to": "localhost"}, vars={"muster_spec": "name: no"})])
    assert planned(user.playbook(site, "-i", "web1,web2", "--check")) == ["bare"]


@pytest.mark.slow
def test_the_provision_role_on_another_host_says_where_it_belongs(user):
    site = user.write("site.yml", [play("all", roles=[{"role": "muster.cluster.provision", "provision_spec": BARE}])])
    user.playbook(site, "-i", "web1,").failed("delegate_to: localhost")


def test_no_module_of_ours_takes_the_place_of_one_of_ansibles(user):
    """Once a playbook has imported one of ours, Ansible looks for every short name in this collection first."""
    builtin = {path.stem for path in Controller.venv.glob("lib/*/site-packages/ansible/modules/*.py")}
    ours = {path.stem for kind in ("modules", "action") for path in REPOSITORY.glob(f"plugins/{kind}/*.py")}
    assert "command" in builtin and not builtin & ours
    site = [{"import_playbook": "muster.cluster.status"}, play("localhost", {"command": "touch done"})]
    user.playbook(user.write("site.yml", site)).ok()
    assert (user.cwd / "done").exists()


@pytest.mark.slow
def test_a_secret_that_cannot_be_templated_is_not_quoted(user):
    run = user.playbook("launch", "-v", "--check", muster_spec=BARE, muster_secrets={"TOKEN": SECRET + "{#x"})
    run.failed("muster_secrets cannot be templated")
    assert SECRET not in run.output


def test_a_limit_skips_our_plays_in_a_site_and_says_so(user):
    web = play("web1", {"debug": {"msg": "deployed, with {{ muster_result | default('no result') }}"}})
    site = user.write("site.yml", [launch(muster_spec=BARE), {"import_playbook": "muster.cluster.managed_status"}, web])
    run = user.playbook(site, "-i", "web1,web2", "--limit", "web1").ok()
    assert re.findall(r"so muster\.cluster\.(\w+) is skipped", run.output) == ["launch", "managed_status"]
    assert "deployed, with no result" in run.output
    assert not (user.home / ".local").exists()


def test_the_lists_have_every_tag_and_no_template(user):
    output = user.playbook("launch", "--list-tasks", "--list-tags").ok().output
    tags = {tag for line in re.findall(r"TASK TAGS: \[(.*)\]", output) for tag in line.split(", ")}
    assert tags == {"always", "provision", "setup", "run"}
    assert not [line for line in output.splitlines() if "TAGS" in line and "play #" not in line and "{{" in line]


def test_a_callback_that_writes_json_has_standard_output_to_itself(user):
    user.write("callback_plugins/json.py", JSON_CALLBACK)
    bad = {"name": "bad", "nodse": 1, "cpus": "x"}
    site = user.write("site.yml", [launch(muster_spec=BARE), launch(muster_spec=bad)])
    environ = {"ANSIBLE_STDOUT_CALLBACK": "json", "ANSIBLE_CALLBACK_PLUGINS": "callback_plugins"}
    run = user.run("sh", "-c", f"ansible-playbook --check {site} > out.json", env=environ).failed("bare-worker-1")
    [failure] = json.loads((user.cwd / "out.json").read_text())
    assert "nodse" in failure and "cpus" in failure, run.output


def test_an_encrypted_file_is_found_beside_the_playbook_that_imports_ours(user):
    password = encrypt(user, user.write("teams/ml/files/cluster.yml", {"name": "ml", "env": {"TOKEN": SECRET}}))
    user.write("teams/ml/up.yml", [launch(muster_file="cluster.yml")])
    site = user.write("site.yml", [{"import_playbook": "teams/ml/up.yml"}])
    run = user.playbook(site, "--check", "--diff", "-vvvv", *password)
    assert planned(run) == ["ml"]
    assert SECRET not in run.output + run.result_file.read_text()


@pytest.mark.slow
def test_an_encrypted_file_with_no_password_or_a_wrong_one_says_so(user):
    file = user.write("cluster.yml", BARE)
    encrypt(user, file)
    for arguments in ([], ["--vault-password-file", user.write("wrong", "guess")]):
        user.playbook("launch", *arguments, muster_file=file).failed("no password of this run opens it")


@pytest.mark.slow
def test_the_current_folder_comes_first_and_a_name_that_could_mean_two_files_is_refused(user):
    for team in ("a", "b"):
        user.write(f"{team}/cluster.yml", {"name": team})
        user.write(
            f"{team}/down.yml", [{**launch(muster_file="cluster.yml"), "import_playbook": "muster.cluster.down"}]
        )
    site = user.write("site.yml", [{"import_playbook": f"{team}/down.yml"} for team in ("a", "b")])
    user.playbook(site).failed(f"could be {user.cwd}/a/cluster.yml or {user.cwd}/b/cluster.yml")
    assert planned(user.playbook("a/down.yml")) == ["a"]
    user.write("cluster.yml", {"name": "here"})
    assert planned(user.playbook("a/down.yml")) == ["here"]


@pytest.mark.slow
def test_a_role_of_the_users_has_its_own_plugins_and_may_have_the_name_of_one_of_ours(user):
    plugin = "class FilterModule:\n    def filters(self):\n        return {'shout': str.upper}\n"
    user.write("roles/dependencies/filter_plugins/loud.py", plugin)
    user.write("roles/dependencies/tasks/main.yml", [{"debug": {"msg": "{{ 'mine' | shout }}"}}])
    user.playbook("launch", "--tags", "provision", muster_spec=BARE).ok()
    run = user.playbook("muster.cluster.launch", "--check", muster_spec=BARE, muster_pre_roles="dependencies").ok()
    assert "TASK [dependencies : debug]" in run.output
    assert run.output.count('"msg": "MINE"') == 2


def test_a_role_that_does_not_parse_is_refused_before_anything_is_made(user):
    user.write("roles/broken/tasks/main.yml", [{"no_such_module": {}}])
    run = user.playbook("launch", muster_spec=BARE, muster_post_roles="broken").failed("muster_post_roles: broken")
    assert "no_such_module" in run.result["error"]
    assert not (user.home / ".local/state/muster/local").exists()


@pytest.mark.parametrize("where", in_turn("configuration", "task"))
def test_no_log_hides_overrides_and_errors(user, where):
    spec = {"name": "quiet", "env": {"TOKEN": SECRET}}
    tasks = [
        {"import_role": {"name": "muster.cluster.provision"}, "vars": variables, "no_log": where == "task" or None}
        for variables in ({"provision_spec": spec, "muster_setup": SECRET}, {"provision_spec": {"cpus": SECRET}})
    ]
    tasks = [{key: value for key, value in task.items() if value} for task in tasks]
    environ = {"ANSIBLE_LOG_PATH": "ansible.log", "ANSIBLE_SHOW_CUSTOM_STATS": "1"}
    environ |= {"ANSIBLE_NO_LOG": "1"} if where == "configuration" else {}
    run = user.playbook(user.write("site.yml", [play("localhost", *tasks)]), "--check", "-v", env=environ)
    run.failed("no_log hides why")
    assert SECRET in run.result["error"]
    assert SECRET not in run.output + (user.cwd / "ansible.log").read_text()
