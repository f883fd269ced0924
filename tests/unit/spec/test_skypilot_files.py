"""SkyPilot task files."""

import os
import subprocess

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import read_inputs
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import Autostop, DockerLogin, GitWorkdir
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import spec_to_mapping

from tests.unit.spec.support import HERE

FULL = (HERE / "skypilot.yml").read_text()
AWS = "resources: {cloud: aws}\n"


def test_a_whole_task(folder):
    assert spec_to_mapping(folder.load(FULL)) == {
        "name": "finetune",
        "provider": "aws",
        "nodes": 2,
        "cpus": "8+",
        "memory": "32+",
        "gpus": ["A100:4"],
        "spot": True,
        "disk_gb": 512,
        "regions": ["us-east-1"],
        "ports": [8888],
        "tags": {"team": "ml"},
        "aws": {"vpc": "research"},
        "docker": "example/train:1",
        "workdir": str(folder.path),
        "file_mounts": {
            "~/data": "s3://datasets/v1",
            "~/ckpt": {"source": "s3://runs/ckpt", "mode": "mount"},
            "~/workdir/configs": f"{folder.path}/configs",
        },
        "env": {"EPOCHS": "3", "BUCKET": "runs", "OUT": "$HOME/out"},
        "secrets": ["HF_TOKEN", "WANDB_KEY"],
        "setup": "pip install torch\n",
        "autostop": {"idle": "10m", "down": True, "ssh": False},
        "run": 'echo "$SKYPILOT_NODE_RANK"\n',
        "job": {"name": "finetune", "nodes": 2},
        "managed": {"restarts": 3},
        "compat": "skypilot",
    }
    named = {warning.split(": ")[1] for warning in folder.inputs.warnings}
    assert named == {
        "resources.disk_tier",
        "resources.job_recovery.strategy",
        "envs.OUT",
        "envs.WANDB_KEY",
        "config.kubernetes",
    }


@pytest.mark.parametrize(
    ("resources", "key", "expected"),
    [
        ("accelerators: A100:4", "gpus", ["A100:4"]),
        ("accelerators: l4", "gpus", ["L4:1"]),
        ("accelerators: [L4:1, 'H100:8']", "gpus", ["L4:1", "H100:8"]),
        ("accelerators: null", "gpus", None),
        ("accelerators: {h100:1}", "gpus", ["H100:1"]),
        ("accelerators: {A100:1, V100: 4}", "gpus", ["A100:1", "V100:4"]),
        ("instance_type: g5.xlarge", "instance_type", ["g5.xlarge"]),
        ("region: eu-west-1", "regions", ["eu-west-1"]),
        ("infra: aws/*/us-east-1a", "zones", ["us-east-1a"]),
        ("cloud: AWS", "provider", "aws"),
        ("cloud: scp", "provider", "scp"),
        ("disk_size: 256GB", "disk_gb", 256),
        ("ports: [8080, 10022-10040]", "ports", [8080, "10022-10040"]),
        ("image_id: ami-1", "image", "ami-1"),
        ("image_id: {us-west-2: ami-2}", "regions", ["us-west-2"]),
        ("image_id: skypilot:gpu-ubuntu-2004", "image", None),
        ("autostop: 10", "autostop", "10m"),
        ("autostop: true", "autostop", "5m"),
        ("autostop: 1w", "autostop", "7d"),
        ("autostop: false", "autostop", "off"),
        ("autostop: {down: true}", "autostop", {"idle": "5m", "down": True}),
        ("autostop: {idle_minutes: 60, wait_for: none}", "autostop", {"max_lifetime": "1h"}),
        ("any_of: [{accelerators: T4}, {accelerators: L4}]", "gpus", ["T4:1", "L4:1"]),
        ("any_of: [{cloud: gcp, accelerators: T4}, {cloud: aws, accelerators: L4}]", "gpus", ["L4:1"]),
        ("ordered: [{infra: aws/us-west-2}, {infra: aws/us-east-1}]", "regions", ["us-west-2", "us-east-1"]),
        ("ordered: [{infra: aws/us-west-2}, {infra: aws}]", "regions", ["us-west-2", "any"]),
        ("any_of: [{use_spot: true}, {use_spot: false}]", "spot", True),
    ],
)
def test_resources(folder, resources, key, expected):
    assert spec_to_mapping(folder.load(f"resources:\n  {resources}")).get(key) == expected


def test_a_task_with_no_name_no_cloud_and_no_run(folder):
    spec = folder.load("resources:\n  cpus: 2+\n")
    assert (spec.name, spec.provider, spec.run, spec.node_count) == ("cluster", "aws", None, 1)
    assert "names no cloud, so AWS is used" in folder.warnings


@pytest.mark.parametrize(("written", "name"), [("Été v1.2", "ete-v1-2"), ("訓練", "cluster")])
def test_a_tasks_name_becomes_one_that_a_cluster_can_have(folder, written, name):
    spec = folder.load(f"{AWS}name: {written}")
    assert (spec.name, spec.job.name) == (name, written)
    assert f"so the cluster is `{name}`" in folder.warnings


def test_a_slip_in_our_own_file_never_starts_paid_machines(folder):
    assert folder.load("name: a\nenvs: {A: 1}").provider == "local"
    assert "is read as a SkyPilot task" in folder.warnings
    assert "did you mean `env`?" in folder.refuse("name: a\nenvs: {A: 1}\npip: [x]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("resources:\n  cloud: gcp", "cluster.yml:2: resources.cloud: `gcp` is not supported; -e muster_provider=aws"),
        ("resources:\n  infra: k8s/mine", "cluster.yml:2: resources.infra: `k8s` is not supported"),
        ("resources:\n  accelerators: tpu-v2-8", "cluster.yml:2: resources.accelerators: TPUs are not supported"),
        ("resources:\n  cpus: many", "cluster.yml:2: resources.cpus: `many` is not a number"),
        (AWS + "service: {replicas: 2}", "cluster.yml:2: service: serving with replicas is not supported"),
        (AWS + "volumes: {/mnt: mine}", "cluster.yml:2: volumes: volumes are not supported"),
        (AWS + "num_nodes: few", "cluster.yml:2: num_nodes: `few` is"),
        (AWS + "file_mounts:\n  /a: gs://b", "cluster.yml:3: file_mounts./a: gs:// is not supported"),
        (AWS + "file_mounts:\n  /a: {name: b, store: gcs}", "file_mounts./a.store: `gcs` is not supported"),
        (AWS + "file_mounts:\n  /a: {name: b, source: .}", "no bucket is made from local files"),
        (AWS + "envs: {B: }\nfile_mounts: {/a: s3://$B}", "uses $B, which is secret or has no value"),
    ],
)
def test_refusals(folder, text, expected):
    assert expected in folder.refuse(text)


def test_another_clouds_task_runs_where_it_is_sent(folder):
    text = "resources: {infra: gcp/us-central1, instance_type: n2-standard-8, accelerators: L4}\nnum_nodes: 2"
    spec = folder.load(text, provider="aws")
    assert (spec.regions, spec.instance_type, str(*spec.gpus)) == ((), (), "L4:1")
    assert "resources.instance_type: the instance_type belongs to another cloud" in folder.warnings
    assert folder.load(text, provider="local").job.nodes == 2
    static = folder.load(text, provider="static", hosts="a, b, c")
    assert (static.node_count, static.job.nodes) == (3, 2)
    assert folder.load(text, provider="local", nodes=3).job.nodes == "all"


def test_overridden_variables_reach_paths_and_fill_blanks(folder):
    spec = folder.load(FULL, env={"BUCKET": "mine", "WANDB_KEY": "k"}, autostop="off")
    assert (spec.file_mounts[1].source, spec.secrets, spec.autostop) == ("s3://mine/ckpt", ("HF_TOKEN",), Autostop())


def test_a_repeated_key_keeps_its_last_value(folder):
    assert folder.load(AWS + "envs:\n  A: 1\n  A: 2\n").env == {"A": "2"}
    assert "envs.A: is repeated, on lines 3 and 4; the last one counts" in folder.warnings


def test_a_git_workdir(folder):
    spec = folder.load(AWS + "workdir: {url: 'https://example.org/r.git', ref: 1.10}")
    assert spec.workdir == GitWorkdir("https://example.org/r.git", "1.10")


def test_secret_values_in_the_file_stay_out_of_the_spec(folder):
    spec = folder.load(
        """
        resources: {cloud: aws, image_id: "docker:registry.example/a"}
        envs: {SKYPILOT_DOCKER_USERNAME: me, SKYPILOT_DOCKER_PASSWORD: hunter2}
        secrets: {TOKEN: hunter3}
        """
    )
    assert (spec.docker.login, spec.secrets) == (DockerLogin(None, "me", "SKYPILOT_DOCKER_PASSWORD"), ("TOKEN",))
    assert folder.inputs.controls.secrets == {"SKYPILOT_DOCKER_PASSWORD": "hunter2", "TOKEN": "hunter3"}
    assert "hunter" not in repr((spec, folder.inputs, folder.warnings))


def test_conda_activate_works_without_sourcing_conda(folder):
    hook = folder.path / "miniconda3/etc/profile.d/conda.sh"
    hook.parent.mkdir(parents=True)
    hook.write_text('conda() { echo "conda got $*"; }')
    spec = folder.load(AWS + "run: conda activate train")
    environ = {"PATH": os.defpath, "HOME": str(folder.path)}
    assert subprocess.check_output(["bash", "-ec", spec.run], env=environ, text=True) == "conda got activate train\n"
    assert "run: uses conda, which we do not install" in folder.warnings


def test_a_path_that_exists_only_from_the_working_folder_is_found(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/My Task.sky.yaml").write_text(AWS + "workdir: .\nfile_mounts: {~/src: src}")
    inputs = read_inputs({"muster_file": "tasks/My Task.sky.yaml"}, tmp_path)
    spec = inputs.resolve()
    assert (spec.name, spec.workdir, spec.file_mounts[0].source) == ("my-task", f"{tmp_path}/tasks", f"{tmp_path}/src")
    assert "workdir: starts at the file's folder" in inputs.warnings[0]
