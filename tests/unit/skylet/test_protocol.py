"""The types that both sides share, the table that ties them to skylet's code, and the archive that carries both."""

import errno
import importlib
import io
import json
import pkgutil
import subprocess
import zipfile
from collections.abc import Mapping
from contextlib import closing
from typing import ForwardRef, get_args

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._skylet.client import NodeError
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.core import Empty, ErrorKind, decode
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.core import Verb as ClientVerb
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.jobs import JOB_LIST, JobStatus
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import STATUS
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.ray import RayState
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.steps import StepName, StepsWaitResult
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import package
from skylet import protocol
from skylet.base import providers
from skylet.base.call import VERB_OF
from skylet.base.config import Config
from skylet.base.layout import Layout, write_json
from skylet.features.jobs import notices
from skylet.protocol.core import MARKER, Verb
from skylet.protocol.steps import StepType
from skylet.verbs import rpc, stored_spec, table

from tests.job_nodes import FolderNode

MODULES = [importlib.import_module(f"skylet.protocol.{each.name}") for each in pkgutil.iter_modules(protocol.__path__)]


def declared(kind):
    """Without the tasks that a head asks of its workers, which are no calls."""
    constants = {name: value for module in MODULES for name, value in vars(module).items()}
    return {value.name: value for name, value in constants.items() if isinstance(value, kind) and "_TASK" not in name}


def unread_annotations(hint):
    if isinstance(hint, ForwardRef):
        return [hint]
    is_record = isinstance(hint, type) and issubclass(hint, Mapping)
    inner = getattr(hint, "__annotations__", {}).values() if is_record and not get_args(hint) else get_args(hint)
    return [found for each in inner for found in unread_annotations(each)]


def test_each_verb_has_a_handler_that_was_checked_against_it():
    assert {name: VERB_OF.get(table.load(table.VERBS, name)) for name in table.VERBS} == declared(Verb)


def test_each_step_has_a_type_and_a_class_and_each_program_exists():
    assert set(declared(StepType)) == set(table.STEPS) == set(StepName)
    assert all(callable(table.load(each, name)) for each in (table.STEPS, table.PROGRAMS) for name in each)


def test_no_annotation_is_left_as_text_where_decoding_would_miss_its_enums():
    kinds = [kind for verb in declared(Verb).values() for kind in (verb.request, verb.result)]
    assert [found for kind in kinds for found in unread_annotations(kind)] == []


def test_decoding_finds_nested_enums_and_keeps_what_another_release_sends():
    sent = {"current": None, "ran": [{"name": "ray"}, {"name": "newer"}], "failure": {"step": "setup"}, "extra": 1}
    decoded = decode(StepsWaitResult, sent)
    assert decoded["ran"][0]["name"] is StepName.RAY and decoded["failure"]["step"] is StepName.SETUP
    assert json.dumps(decoded) == json.dumps(sent)


def test_an_enum_prints_as_its_value():
    assert (f"{JobStatus.LOST}", f"{JobStatus.LOST:>5}", type(str(JobStatus.LOST))) == ("lost", " lost", str)


def test_states_and_kinds_of_error_arrive_as_members(tmp_path):
    with closing(FolderNode(tmp_path)) as node:
        assert node.client.call(STATUS)["ray"]["state"] is RayState.OFF
        assert node.run("exit 3")[0].status is JobStatus.FAILED
        with pytest.raises(NodeError) as missing:
            node.client.call(JOB_LIST, {"id": 7})
        with pytest.raises(NodeError) as unknown:
            node.client.call(ClientVerb("of_a_later_release", Empty, Empty))
    assert missing.value.kind is ErrorKind.NO_JOB and unknown.value.kind is ErrorKind.UNKNOWN


@pytest.mark.parametrize(("number", "kind"), [(errno.ENOSPC, "disk_full"), (errno.EIO, "system")])
def test_a_full_disk_has_a_kind_of_its_own(tmp_path, monkeypatch, number, kind):
    def refuse(*_):
        raise OSError(number, "in the language of the host")

    monkeypatch.setattr(stored_spec, "write_json", refuse)
    sink = io.BytesIO()
    rpc.serve(Layout(tmp_path), io.BytesIO(b'{"verb": "spec_write", "args": {}}\n'), sink)
    assert json.loads(sink.getvalue().removeprefix(MARKER))["kind"] == kind


@pytest.mark.isolated
def test_an_installation_that_finds_no_room_has_that_kind_too(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path], check=True)
    try:
        with pytest.raises(NodeError, match="cannot install skylet") as refused:
            FolderNode(tmp_path)
    finally:
        subprocess.run(["umount", tmp_path], check=True)
    assert refused.value.kind is ErrorKind.DISK_FULL


def test_what_running_processes_of_the_first_release_look_for_is_still_there():
    programs = ["worker.sh", "worker.py", "supervise.py", "site/sitecustomize.py", "site/_muster_job.py"]
    assert {f"skylet/jobs/programs/{name}" for name in programs} <= set(names_in_archive())
    started = {"daemon", "errand", "execute", "handover", "job", "ray", "save-outputs", "shell", "shutdown", "steps"}
    assert started <= set(table.PROGRAMS)


def names_in_archive():
    return zipfile.ZipFile(io.BytesIO(package.archive())).namelist()


def test_the_archive_has_the_protocol_and_each_providers_part():
    expected = {f"skylet/protocol/{module.__name__.rpartition('.')[2]}.py" for module in MODULES}
    assert {*expected, "_providers/aws/on_node.py"} <= set(names_in_archive())


@pytest.mark.parametrize(
    ("provider", "rented"),
    [("aws", True), ("scp", True), ("new", True), ("local", False), ("static", False), (None, False)],
)
def test_a_machine_is_rented_unless_its_provider_says_otherwise(provider, rented):
    assert Config(provider=provider).is_rented is rented


@pytest.mark.parametrize("spot", [True, False])
def test_a_new_cloud_gets_spot_notices_from_one_file_of_its_own(tmp_path, monkeypatch, spot):
    name = f"cloud_{spot}"
    (tmp_path / name).mkdir()
    (tmp_path / name / "on_node.py").write_text('ON_NODE = {"spot_check": lambda: lambda: "machine-1"}')
    monkeypatch.setattr(providers, "FOLDER", tmp_path)
    write_json(Layout(tmp_path).config, {"provider": name, "spot": spot})
    check = notices.spot_check(Layout(tmp_path))
    assert (check and check()) == ("machine-1" if spot else None)
