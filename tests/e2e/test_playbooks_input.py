"""What the playbooks say to the likeliest mistakes, before anything is made."""

import pytest
import yaml
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec

from tests.cores import in_turn

pytestmark = [pytest.mark.isolated, pytest.mark.cores("oldest", "newest")]


@pytest.fixture
def user(new_controller, aws):
    return new_controller(**aws.environ())


def test_a_bad_spec_is_refused_with_every_key_and_no_cloud_call(user, aws):
    file = user.write("bad.yml", "name: bad\nprovider: aws\nnodse: 3\ndisk_gb: lots\n")
    run = user.playbook("launch", muster_file=file).failed("bad.yml:3")
    assert "nodes" in run.result["error"] and "disk_gb" in run.result["error"]
    assert (run.result["clusters"], run.result["failed"], aws.calls) == ([], True, [])


def test_missing_credentials_are_one_sentence(new_controller, aws):
    run = new_controller(AWS_ENDPOINT_URL=aws.url).playbook("launch", muster_name="train", muster_provider="aws")
    run.failed("credentials")
    assert "Traceback" not in run.output
    assert "\n" not in run.result["error"]


def test_a_command_split_by_its_quoting_is_refused(user):
    run = user.playbook("exec", "-e", "muster_run=python eval.py", muster_name="train")
    run.failed("""-e '{"muster_run": "python eval.py"}'""")


@pytest.mark.parametrize("role", in_turn("driver", "muster.cluster.driver"))
def test_a_missing_pre_role_is_refused_before_anything_is_made(user, aws, role):
    run = user.playbook("launch", muster_spec={"name": "train", "provider": "aws"}, muster_pre_roles=role)
    run.failed(f"there is no role {role}")
    assert aws.calls == []


def test_a_bare_name_that_is_unknown_makes_no_cluster(user):
    user.playbook("launch", muster_name="train").failed("add muster_provider")
    assert "There is no cluster." in user.playbook("status").ok().output


@pytest.mark.parametrize(
    ("limit", "saying"), [("web1", "leaves out localhost"), ("localhost", "leaves out train-head")]
)
def test_a_limit_that_would_skip_our_plays_is_an_error(user, aws, limit, saying):
    inventory = user.write("hosts.ini", "web1 ansible_host=192.0.2.9\nlocalhost\n")
    run = user.playbook("launch", "-i", inventory, "-l", limit, muster_spec={"name": "train", "provider": "aws"})
    run.failed(saying)
    assert run.result["failed"]
    assert not aws.instances()


def test_check_shows_the_spec_the_places_and_the_price_and_changes_nothing(user, aws):
    spec = {"name": "train", "provider": "aws", "nodes": 2, "cpus": "4+", "run": "echo one\necho two\n"}
    run = user.playbook("launch", "--check", muster_spec=spec, muster_regions="us-east-2").ok()
    (cluster,) = run.result["clusters"]
    assert (cluster["status"], cluster["region"], len(cluster["nodes"])) == ("planned", "us-east-2", 2)
    assert f"${cluster['price']:.3f}/h" in run.output
    shown = yaml.safe_load(run.output.partition("\n---\n")[2].partition("\n...\n")[0] + "\n")
    assert parse_spec(shown) == parse_spec({**spec, "regions": ["us-east-2"]})
    assert aws.actions(writes_only=True) == []
    assert not (user.home / ".local").exists()


def test_no_capacity_anywhere_is_one_table_and_leaves_nothing(user, aws):
    aws.capacity["us-east-2"] = 0
    spec = {"name": "train", "provider": "aws", "instance_type": "m6i.large", "regions": ["us-east-2"]}
    run = user.playbook("launch", muster_spec=spec).failed("us-east-2c")
    assert run.result["clusters"][0]["status"] == "absent"
    assert aws.leftovers() == []


def test_credentials_from_the_environment_keyword_are_used(new_controller, aws):
    bare = new_controller()
    role = {"role": "muster.cluster.provision", "provision_spec": {"name": "train", "provider": "aws"}}
    play = {"hosts": "localhost", "gather_facts": False, "environment": aws.environ(), "roles": [role]}
    run = bare.playbook(bare.write("mine.yml", [play]), "--check").ok()
    assert run.result["clusters"][0]["status"] == "planned"


@pytest.mark.slow
def test_down_refuses_a_node_unless_it_was_meant_for_another_playbook_of_the_run(user, aws):
    which = {"muster_name": "train", "muster_provider": "aws", "muster_node": "1", "muster_detach": True}
    user.playbook("down", **which).failed("muster_node cannot be used with `down`, which would delete one whole")
    assert aws.calls == []
    user.write("plays/end.yml", [{"import_playbook": "muster.cluster.down"}])
    logs = {"ansible.builtin.import_playbook": "muster.cluster.logs", "when": False}
    site = user.write("site.yml", [{"import_playbook": "plays/end.yml"}, logs])
    assert "Nothing was left to delete" in user.playbook(site, **which).ok().output


@pytest.mark.slow
def test_what_is_given_to_one_import_is_meant_for_it_and_a_workflows_variables_for_any_step(user, aws):
    which = {"muster_name": "train", "muster_provider": "aws"}
    down = {"import_playbook": "muster.cluster.down", "vars": {"muster_node": "1"}}
    site = user.write("site.yml", [down, {"import_playbook": "muster.cluster.logs"}])
    user.playbook(site, **which).failed("muster_node cannot be used")
    user.playbook("down", **which, muster_job_name="tb").failed("muster_job_name cannot be used")
    user.playbook("down", **which, muster_job_name="tb", awx_workflow_job_id=7).ok()
    user.playbook("down", **which, muster_node="1", awx_workflow_job_id=7).failed("muster_node cannot be used")
    aws.calls.clear()
    user.playbook("managed_cancel", muster_provider="aws", muster_job_id=1, muster_node="1", muster_wake=True).failed(
        "muster_node cannot be used with `managed_cancel`"
    )
    assert aws.calls == []


def test_pre_roles_that_only_a_launch_can_template_keep_no_cluster_from_coming_down(user):
    run = user.playbook("down", muster_name="train", muster_provider="local", muster_pre_roles=["{{ driver_role }}"])
    assert run.ok().result["clusters"][0]["status"] == "absent"
