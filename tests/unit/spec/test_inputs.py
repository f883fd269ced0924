"""Layers, control variables, and values as Ansible hands them over."""

import json
import re
import shlex

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.splitter import parse_kv
from ansible.utils.unsafe_proxy import wrap_var
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._modules.adapter import SPEC_OPTIONS, read_options
from ansible_collections.muster.cluster.plugins.module_utils._spec.controls import Controls
from ansible_collections.muster.cluster.plugins.module_utils._spec.errors import SpecError
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import read_inputs
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import Autostop, ClusterSpec
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import spec_to_mapping

SECRET = "hunter2"


def read(**variables):
    return read_inputs({f"muster_{name}": value for name, value in variables.items()}, "/cwd")


def refusal(**variables):
    with pytest.raises(SpecError) as caught:
        read(**variables).resolve()
    return str(caught.value)


def test_no_input_is_a_local_cluster():
    inputs = read()
    assert inputs.resolve() == ClusterSpec("local", "local")
    assert (inputs.name, inputs.provider, inputs.by_name_only, inputs.controls) == (None, None, True, Controls())


@pytest.mark.parametrize("variables", [{"provider": "aws"}, {"spec": {"nodes": 2}}])
def test_any_other_cluster_needs_a_name(variables):
    assert "name: is needed" in refusal(**variables)


def test_mappings_merge_and_lists_replace(folder):
    spec = folder.load(
        "name: a\nenv: {A: file, B: file, C: file}\npip: [x, y]\nautostop: 30m\nexclude: [z]",
        spec="env: {B: spec, C: spec}\nautostop: {down: yes}",
        env="{C: variable}",
        pip="z",
        exclude="[]",
    )
    assert (spec.env, spec.pip, spec.exclude) == ({"A": "file", "B": "spec", "C": "variable"}, ("z",), ())
    assert spec.autostop == Autostop(idle=1800, down=True)
    assert folder.inputs.overrides == (
        'muster_spec: env = {"B": "spec", "C": "spec"}',
        'muster_spec: autostop = {"down": true}',
        "muster_exclude = []",
        'muster_pip = ["z"]',
        'muster_env = {"C": "variable"}',
    )


def test_a_blank_changes_nothing_and_none_removes(folder):
    text = "name: a\nrun: job\nautostop: 5m\ndocker: image"
    assert folder.load(text, run="", nodes=None, detach=" ").run == "job"
    assert folder.inputs.overrides == ("muster_run is blank, so `run` stays as it is (`none` removes it)",)
    spec = folder.load(text, run="none", autostop="none", docker="off")
    assert (spec.run, spec.autostop, spec.docker) == (None, Autostop(), None)


def test_paths_start_where_they_were_written(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "c.yml").write_text("name: a\nworkdir: .\nfile_mounts: {~/a: data}")
    variables = {"muster_file": "project/c.yml", "muster_file_mounts": {"~/b": "data"}, "muster_result_file": "r.json"}
    inputs = read_inputs(variables, tmp_path)
    spec = inputs.resolve()
    assert spec.workdir == f"{tmp_path}/project"
    assert [mount.source for mount in spec.file_mounts] == [f"{tmp_path}/project/data", f"{tmp_path}/data"]
    assert inputs.controls.result_file == f"{tmp_path}/r.json"


def test_the_stronger_way_of_giving_a_size_wins(folder):
    def counts(text, **variables):
        return {group.name: group.count for group in folder.load(f"name: a\n{text}", **variables).groups[1:]}

    assert counts("workers: {gpu: {nodes: 1, cpus: 2}}", nodes=5) == {"gpu": 4}
    assert counts("nodes: 5", workers="{gpu: 2}") == {"gpu": 2}
    assert counts("workers: {a: 1, b: 1}", workers={"b": {"nodes": 3}}) == {"a": 1, "b": 3}
    assert counts("nodes: 5", provider="static", hosts="x,y") == {"worker": 1}
    assert folder.refuse("name: a\nworkers: {a: 1, b: 1}", nodes=5).startswith("muster_nodes: cannot be used with")


def test_the_stored_spec_is_the_weakest_layer():
    stored = {"name": "a", "provider": "aws", "nodes": 4, "pip": ["torch"], "workdir": "/on/another/machine"}
    inputs = read(name="a", nodes="6")
    assert (inputs.by_name_only, inputs.provider, inputs.stated) == (True, None, {"name", "nodes"})
    assert spec_to_mapping(inputs.resolve(stored)) == {**stored, "nodes": 6}
    assert inputs.resolve(provider="scp").provider == "scp"
    with pytest.raises(SpecError, match=r"(?s)stored on the head: novelty: unknown key.*upgrade"):
        inputs.resolve({**stored, "novelty": 1})
    assert inputs.resolve(stored).nodes == 6


def test_a_name_alone_is_not_taken_for_a_local_cluster():
    inputs = read(name="a", file_mounts={"/data": "."}, regions="us-east-1")
    assert inputs.resolve().file_mounts[0].target == "/data"
    assert inputs.warnings == ()


def test_controls_from_survey_text():
    controls = read(detach="yes", down="Success", job_id="7", force="owner, busy", retry_until_up="1h", node=2).controls
    assert controls == Controls(
        detach=True, down="success", job_id=7, force=("owner", "busy"), retry_until_up=3600, node="2"
    )
    assert read(down=False).controls.down is None
    assert read(controller="{nodes: 1, workdir: x}").controls.controller == {"nodes": 1, "workdir": "/cwd/x"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"force": "all"}, "muster_force: `all` is not one of owner, busy, shrink, unsaved, setup"),
        ({"down": True}, "muster_down: `true` is not one of always, success"),
        ({"controller": {"cpu": 2}}, "muster_controller: cpu: unknown key; did you mean `cpus`?"),
        ({"ssh": {"port": "x"}}, "muster_ssh: port: `x` is not a whole number"),
        ({"env": "{A: [}"}, "muster_env: its text is not valid YAML"),
        ({"spec": "name: a\nnodes: x"}, "muster_spec:2: nodes: `x` is not a whole number"),
        ({"spec": "train.yml"}, "muster_spec: must be a mapping of keys"),
        ({"file": ["a", "b"]}, "muster_file: takes one value"),
        ({"nodes": {1, 2}}, "muster_nodes: holds a value of type set"),
        ({"region": "us-east-1"}, "muster_region: unknown variable; did you mean muster_regions?"),
        ({"nmae": "a"}, "muster_nmae: unknown variable; did you mean muster_name?"),
        ({"num_nodes": 2}, "muster_num_nodes: unknown variable; did you mean muster_nodes?"),
        ({"docker_image": "a"}, "muster_docker_image: unknown variable; write muster_docker as a mapping"),
        ({"ray": {"version": 2.4}}, "muster_ray: version: arrived as the number 2.4, which may have been 2.40"),
    ],
)
def test_bad_variables(variables, expected):
    assert refusal(**variables).startswith(expected)


def test_other_variables_are_a_warning_or_none_of_our_business():
    inputs = read(favourite_colour="red", result={}, results={}, host={}, pre_roles=["a"], internal_ip="::1")
    assert inputs.warnings == ("muster_favourite_colour: is not a variable of muster.cluster, so it has no effect",)


def test_modules_also_warn_of_what_only_the_whole_spec_shows():
    warnings, spec = [], {"provider": "aws", "ssh": {"allow_from": []}}
    read_options({**dict.fromkeys(SPEC_OPTIONS), "spec": spec}, Context(None, warn=warnings.append))
    assert warnings == ["muster_spec: ssh.allow_from: an empty list is unset, so SSH is open to every address"]


def test_a_missing_file_suggests_its_neighbour(folder):
    assert "No such file or directory; did you mean cluster.yml?" in folder.refuse("name: a", file="cluster.yaml")


@pytest.mark.parametrize("command", ["python eval.py", "python train.py --lr=0.1", "echo --sep=x"])
def test_stray_words_are_refused_with_quoting_that_works(command):
    extra_vars = {"muster_name": "a", **parse_kv(f"muster_run={command}"), "muster_detach": "yes"}
    with pytest.raises(SpecError, match=r"^muster_run: Ansible cut its value") as caught:
        read_inputs(extra_vars, "/", extra_vars)
    (argument,) = shlex.split(re.search(r" -e (.*)$", str(caught.value))[1])
    assert json.loads(argument) == {"muster_run": command}


def test_ordinary_extra_variables_are_not_stray_words():
    extra_vars = {"muster_run": "make", "ansible_user": "me", "their-own": {"a": 1}}
    assert read_inputs({"muster_run": "make"}, "/", extra_vars).resolve().run == "make"


def test_ansibles_own_types_are_left_behind():
    class Sticky(str):
        __slots__ = ()

        def __str__(self):
            return self

    loaded = DataLoader().load("{name: a, python: 3.10, nodes: 2, env: {A: 2024-01-02, B: true}, run: !unsafe '{{x}}'}")
    mapping = spec_to_mapping(read(spec=loaded, pip=wrap_var(["x"]), setup=Sticky("y")).resolve())
    assert (mapping["python"], mapping["env"], mapping["run"]) == ("3.10", {"A": "2024-01-02", "B": "true"}, "{{x}}")
    leaves = [mapping["name"], mapping["run"], mapping["setup"], *mapping["pip"], *mapping["env"]]
    assert {type(leaf) for leaf in leaves} == {str}
    assert type(mapping["nodes"]) is int


@pytest.mark.parametrize("given", [{"TOKEN": SECRET}, f"TOKEN: {SECRET}"])
def test_secret_values_reach_only_the_controls(given):
    inputs = read(spec={"name": "a", "secrets": ["OTHER"]}, secrets=given)
    assert inputs.controls.secrets == {"TOKEN": SECRET}
    assert inputs.resolve().secrets == ("OTHER",)
    assert SECRET not in repr((inputs, inputs.warnings, inputs.resolve()))


@pytest.mark.parametrize(
    "variables",
    [
        {"secrets": f"TOKEN={SECRET}"},
        {"secrets": f"{{TOKEN:{SECRET}}}"},
        {"secrets": f"{{TOKEN: '{SECRET}"},
        {"secrets": {"TOKEN": [SECRET]}},
        {"spec": f"name: a\nsecrets: {{TOKEN: {SECRET}}}"},
        {"spec": f"name: a\nsecrets: [TOKEN: {SECRET}]"},
        {"spec": f"name: a\nsecrets: {{TOKEN: *{SECRET}}}"},
        {"spec": f"name: a\nsecrets: {{TOKEN: !{SECRET} }}"},
        {"docker": {"image": "a", "login": {"password": SECRET}}},
        {"docker": f"{{image: a, login: {{password:{SECRET}}}}}"},
        {"workdir": {"url": f"https://me:{SECRET}@example.org/repo"}},
    ],
)
def test_a_misplaced_secret_is_refused_without_being_shown(variables):
    assert SECRET not in refusal(**variables)


def test_stray_words_of_a_secret_are_not_shown():
    extra_vars = parse_kv(f"muster_secrets=TOKEN: {SECRET} muster_run=job")
    with pytest.raises(SpecError) as caught:
        read_inputs(extra_vars, "/", extra_vars)
    assert SECRET not in str(caught.value)
