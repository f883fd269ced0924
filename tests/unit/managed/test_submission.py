"""What is decided and stored when a job is handed to its controller."""

import random
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, Node
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.plugin_utils._managed import bundle, memory, specs, table
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.model import RETIRED, cluster_name
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.requests import Requests
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.store import Store
from ansible_collections.muster.cluster.plugins.plugin_utils._node.requirements import Requirements
from ansible_collections.muster.cluster.plugins.plugin_utils._node.sync.scan import OWN_IGNORE_FILE, Selection, scan
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

from tests.managed_stand_ins import submit

FORMATS = Path(__file__).parents[2] / "fixtures" / "formats"


def hand_over(folder: Path, **keys):
    """The spec as the controller will read it."""
    store, spec = Store(folder / "managed"), parse_spec({"name": "train", "run": "x", **keys}, folder)
    (store.root / "incoming").mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=store.root / "incoming", delete=False) as archive:
        mapping = bundle.pack(spec, archive, folder, Context(run_process, state_dir=folder / "state"))
    arguments = {"spec": mapping, "upload": Path(archive.name).name, "secrets": {}, "resources": "", "name_limit": 63}
    first, again = (Requests(store).submit("key", "train", **arguments) for _ in range(2))
    assert (first["created"], again["created"], again["job"]["id"]) == (True, False, 1)
    return parse_spec(store.load(1).spec)


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_cluster_names_always_fit_and_never_collide() -> None:
    chance = random.Random(3)
    for _ in range(2000):
        name = "".join(chance.choices("aB9-_ é*", k=chance.randrange(200)))
        limit, job_id = chance.randrange(24, 64), chance.randrange(1, 2 ** chance.randrange(1, 63) + 1)
        made = cluster_name(name, job_id, "3fa2", limit)
        assert len(made + RETIRED) <= limit
        assert re.fullmatch("[a-z][a-z0-9-]*-3fa2", made)
        assert parse_spec({"name": made}).name == made != cluster_name(name, job_id + 1, "3fa2", limit)


def test_local_inputs_are_copied_as_they_are_at_submission(tmp_path: Path) -> None:
    write(tmp_path, {"project/run.sh": "a", "project/.gitignore": "junk", "project/junk": "", "data": "rows"})
    write(tmp_path, {"requirements.txt": "-r more/base.txt\n-c pins.txt", "more/base.txt": "six", "pins.txt": "six<2"})
    (tmp_path / "project/run.sh").chmod(0o755)
    (tmp_path / "project/link").symlink_to("run.sh")
    spec = hand_over(
        tmp_path,
        workdir="project",
        file_mounts={"~/data": "data", "~/bucket": "s3://bucket/a"},
        requirements="requirements.txt",
        outputs={"./results": "out", "s3://bucket/b": "model"},
    )
    job_folder, workdir = tmp_path / "managed/jobs/1", Path(spec.workdir)
    assert sorted(path.name for path in workdir.iterdir()) == [".gitignore", "link", "run.sh"]
    assert (workdir / "link").is_symlink()
    assert (workdir / "run.sh").stat().st_mode & 0o111
    sources = {mount.target: mount.source for mount in spec.file_mounts}
    assert Path(sources["~/data"]).relative_to(job_folder).name == "data"
    assert (Path(sources["~/data"]).read_text(), sources["~/bucket"]) == ("rows", "s3://bucket/a")
    folded = Requirements()
    folded.add_file(Path(spec.requirements))
    assert folded == Requirements(["six"], ["six<2"])
    assert {output.target for output in spec.outputs} == {f"{job_folder}/kept/outputs/1-results", "s3://bucket/b"}


def test_a_git_workdir_is_fixed_at_submission_with_all_that_is_committed(tmp_path: Path) -> None:
    write(tmp_path / "repo", {".gitignore": "weights", "weights": "1"})
    for words in (["init", "-q"], ["add", "-f", "."], ["commit", "-qm", "All"]):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=tmp_path / "repo", check=True)
    spec = hand_over(tmp_path, workdir={"url": str(tmp_path / "repo")})
    assert "weights" in scan(Selection(spec.workdir, [OWN_IGNORE_FILE, ".gitignore"]), tmp_path / "state").manifest


def test_the_default_controller_is_small_on_demand_and_reached_as_the_job_is() -> None:
    job = {"name": "a", "provider": "aws", "spot": True, "gpus": "A10G", "regions": ["eu-west-1"], "nodes": 4}
    spec = specs.controller_spec({}, parse_spec({**job, "ssh": {"jump": "bastion"}, "aws": {"vpc": "ml"}}))
    assert (spec.node_count, spec.spot, spec.gpus, spec.regions) == (1, None, (), ("eu-west-1",))
    assert (spec.ssh.jump, spec.aws.vpc, spec.autostop.down) == ("bastion", "ml", False)


@pytest.mark.parametrize(
    ("given", "job", "saying"),
    [
        ({"spot": True, "autostop": "off"}, "aws", "cannot be a spot instance"),
        ({"nodes": 2}, "local", "cannot have more than one node"),
        ({"provider": "local"}, "static", "static hosts cannot be replaced"),
        ({}, "scp", "has no credentials"),
    ],
)
def test_what_cannot_work_is_refused(given: dict, job: str, saying: str) -> None:
    spec = parse_spec({"name": "a", "provider": job})
    with pytest.raises(MusterError, match=saying):
        specs.check_job(spec, specs.controller_spec(given, spec))


def test_a_controller_in_the_cloud_gets_in_with_its_own_means() -> None:
    ssh = {"private_key_file": "/key", "jump": "bastion", "allow_from": ["198.51.100.0/24"]}
    job = parse_spec({"name": "a", "provider": "aws", "ssh": ssh, "aws": {"profile": "mine"}, "autostop": "1m"})
    head = Node("i-1", "muster-jobs", "head", 0, "running", internal_ip="10.0.0.5")
    placed = specs.as_launched_by(job, ClusterInfo("muster-jobs", "aws", "up", nodes=(head,)))
    assert (placed.ssh.private_key_file, placed.ssh.jump, placed.aws.profile) == (None, None, None)
    assert (placed.ssh.internal_ips, placed.ssh.allow_from) == (True, ("198.51.100.0/24", "10.0.0.5/32"))
    assert placed.autostop == specs.SAFETY_NET


def test_the_newest_few_come_with_every_unfinished_job(tmp_path: Path) -> None:
    store = Store(tmp_path)
    for job in [store.load(submit(store)) for _ in range(5)][1:]:
        job.status, job.settled = "succeeded", True
        store.save(job)
    assert [job["id"] for job in Requests(store).list_jobs(2)["jobs"]] == [5, 4, 1]


@pytest.mark.parametrize(("tail", "expected"), [(0, b""), (2, b"b\nc\n"), (3, b"a\nb\nc\n"), (9, b"a\nb\nc\n")])
def test_the_tail_of_a_log(tmp_path: Path, tail: int, expected: bytes) -> None:
    requests = Requests(Store(tmp_path))
    requests.store.folder(submit(requests.store)).append("job", b"a\nb\nc\n")
    requests.log(1, "job", tail=tail)
    assert requests.payload == expected


def test_the_first_database_format_opens_and_a_newer_one_is_refused(tmp_path: Path) -> None:
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as database:
        database.executescript((FORMATS / "managed-jobs-1.sql").read_text())
        shown = table.format_jobs(Requests(Store(tmp_path)).list_jobs()["jobs"], full=True).split("\n")[1]
        assert re.search(r"1h 12m +1h 4m +2 \(3 attempts\) +\$0.09 +succeeded .* train-1-3fa2 +us-east-1b", shown)
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(MusterError, match=r"has format 2.*Upgrade"):
        Store(tmp_path)


def test_the_first_cache_format_opens_and_a_newer_one_is_refused(tmp_path: Path) -> None:
    context, text = Context(run_process, state_dir=tmp_path), (FORMATS / "managed-cache-1.json").read_text()
    write(tmp_path, {"managed/aws.json": text})
    known = memory.recall(context, None)
    assert parse_spec(known.controller).provider == "aws"
    assert "2 (3 attempts)" in table.format_jobs(known.jobs, full=False)
    write(tmp_path, {"managed/aws.json": text.replace('"format": 1', '"format": 2')})
    with pytest.raises(MusterError, match="newer"):
        memory.recall(context, "aws")
