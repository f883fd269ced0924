"""What each command does with the control variables, and text that can be read in two ways."""

import json
import re
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._spec.commands import COMMANDS
from ansible_collections.muster.cluster.plugins.module_utils._spec.controls import Controls
from ansible_collections.muster.cluster.plugins.module_utils._spec.errors import SpecError
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import read_inputs
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import Autostop
from ansible_collections.muster.cluster.plugins.module_utils._spec.variables import CONTROLS

PLAYBOOKS = Path(__file__).resolve().parents[3] / "playbooks"
CHOICES = {"job_id": "3", "job_name": "tb", "node": "1"}


def given(**variables):
    return read_inputs({f"muster_{name}": value for name, value in variables.items()}, "/")


def test_every_playbook_declares_controls_that_exist():
    assert {path.stem for path in PLAYBOOKS.glob("*.yml")} == COMMANDS.keys() - {"provision"}
    for command in COMMANDS.values():
        assert {*command.takes, *command.refuses} <= {key.name for key in CONTROLS.keys}
        assert not set(command.takes) & set(command.refuses)


@pytest.mark.parametrize("control", CHOICES)
@pytest.mark.parametrize("command", ["stop", "start", "down", "autostop", "fetch"])
def test_a_command_for_a_whole_cluster_refuses_a_job_or_a_node(command, control):
    with pytest.raises(SpecError, match=f"^muster_{control} cannot be used with `{command}`, which would "):
        given(**{control: CHOICES[control]}).for_command(command)


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        ("exec", {"node": "1"}),
        ("exec", {"down": "always"}),
        ("launch", {"job_id": "1"}),
        ("launch", {"adopt_from": "old"}),
        ("cancel", {"node": "1"}),
        ("down", {"all": "yes"}),
        ("managed_launch", {"job_id": "1"}),
        ("cancel", {"all": "yes", "job_id": "1"}),
        ("managed_cancel", {"all": "yes", "job_id": "1"}),
    ],
)
def test_what_would_act_on_the_wrong_thing_is_refused(command, variables):
    with pytest.raises(SpecError, match=f"^muster_{next(iter(variables))} "):
        given(**variables).for_command(command)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_accepts_a_surveys_blanks_and_what_cannot_change_its_target(command):
    blank = {"job_id": "", "job_name": "", "node": "", "all": "no", "down": "no"}
    inputs = given(**blank, detach="yes", tail="5", log="setup", wake="yes", retry_until_up="1h", force="busy")
    assert inputs.for_command(command).controls.force == ("busy",)


def test_what_was_meant_for_another_command_has_no_effect():
    assert given(down="always", node="1").for_command("start", lambda _control: True).controls == Controls()


@pytest.mark.parametrize("command", ["launch", "exec", "managed_launch"])
def test_a_new_job_takes_the_name(command):
    inputs = given(spec={"name": "a", "job": {"name": "old", "cpus": 2}}, job_name="tb").for_command(command)
    assert (inputs.resolve().job.name, inputs.resolve().job.cpus) == ("tb", 2)


@pytest.mark.parametrize(
    ("spec", "autostop"),
    [
        ({}, Autostop(idle=3600)),
        ({"autostop": "off"}, Autostop()),
        ({"autostop": {"max_lifetime": "9h"}}, Autostop(max_lifetime=9 * 3600)),
        ({"spot": True}, Autostop(idle=3600, down=True)),
    ],
)
def test_the_default_autostop_is_only_for_a_spec_without_one(spec, autostop):
    inputs = given(spec={"name": "a", "provider": "aws", **spec}, default_autostop="1h").for_command("launch")
    assert inputs.with_default_autostop(inputs.resolve()).autostop == autostop


def test_the_default_autostop_sends_no_key_unasked():
    inputs = given(spec={"name": "a", "provider": "scp"}, default_autostop="1h")
    with pytest.raises(SpecError, match=r"head_credentials: true.*or set `autostop: off`"):
        inputs.with_default_autostop(inputs.resolve())


@pytest.mark.parametrize(
    ("key", "text", "several", "one"),
    [
        ("env", "LR=0.5,EPOCHS=2", {"LR": "0.5", "EPOCHS": "2"}, {"LR": "0.5,EPOCHS=2"}),
        ("env", "A=1,2 B=3; C=", {"A": "1,2", "B": "3", "C": ""}, {"A": "1,2 B=3; C="}),
        ("tags", "team=ml, cost-centre=7", {"team": "ml", "cost-centre": "7"}, {"team": "ml, cost-centre=7"}),
        ("exclude", "*.pt,data/", ("*.pt", "data/"), ("*.pt,data/",)),
    ],
)
def test_text_with_two_readings_is_refused_with_both_and_each_can_be_given(key, text, several, one):
    with pytest.raises(SpecError, match=f"^muster_{key}: `{re.escape(text)}` may mean") as refusal:
        given(name="a", provider="aws", **{key: text})
    for reading in (several, one):
        assert json.dumps(reading) in str(refusal.value)
        assert getattr(given(name="a", provider="aws", **{key: json.dumps(reading)}).resolve(), key) == reading


@pytest.mark.parametrize("value", ["0,1", "--a=1 --b=2", "https://example.org/?a=1&b=2", "two words"])
def test_a_value_with_one_reading_stays_whole(value):
    assert given(env=f"A={value}\nB=2").resolve().env == {"A": value, "B": "2"}


def test_an_option_may_hold_commas():
    docker = {"image": "a", "run_options": "--mount type=bind,source=/a,target=/a"}
    assert given(docker=docker).resolve().docker.run_options == ("--mount", "type=bind,source=/a,target=/a")


@pytest.mark.parametrize("text", ["A=hunter2,B=hunter3", "A=x,hunter2", ["A=hunter2"]])
def test_secrets_as_pairs_are_refused_without_their_values(text):
    with pytest.raises(SpecError, match="not NAME=VALUE") as refusal:
        given(secrets=text)
    assert "hunter" not in str(refusal.value)
