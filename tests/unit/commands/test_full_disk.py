"""This machine's logs, journal and caches: their bounds, and a disk that has no room for them."""

import os
import shutil
from types import SimpleNamespace

from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._clusters import cache
from ansible_collections.muster.cluster.plugins.plugin_utils._ansible.journal import Journal
from ansible_collections.muster.cluster.plugins.plugin_utils._commands import launch_logs, reporting, timeline
from ansible_collections.muster.cluster.plugins.plugin_utils._commands.request import Request
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.spans import Span

from tests.small_disk import fill, small_disk


def reporter_for(shown, warnings, log=None):
    reporter = reporting.CommandReporter(SimpleNamespace(progress=shown.append, output=len, warn=warnings.append))
    if log:
        reporter.open_log(log)
    return reporter


def test_on_a_full_disk_all_goes_on_with_one_warning(tmp_path):
    shown, warnings = [], []
    with small_disk(tmp_path, 4):
        journal = Journal(tmp_path)
        journal.reserve_room()
        fill(tmp_path)
        out = reporter_for(shown, warnings, launch_logs.new_launch_log(tmp_path, "train", "abcd"))
        out.progress("progress")
        cache.remember(Context(None, warn=out.warn, state_dir=tmp_path), cache.Entry({"name": "a", "provider": "aws"}))
        timeline.write_trace([Span("job", None, 0, 1)], launch_logs.trace_beside(out.log), out.warn_unwritable)
        journal.add_failure("a", "It failed.")
        journal.due_roles.save("b", [])
        assert (journal.setup_result().failures, journal.setup_result().probed) == ({"a": "It failed."}, {"b"})
    assert shown == ["progress"]
    assert len(warnings) == 1 and "No space left on device" in warnings[0]


def test_a_jobs_output_leaves_most_of_the_disk_to_the_results(tmp_path):
    warnings = []
    with small_disk(tmp_path, 8):
        out = reporter_for([], warnings, launch_logs.new_launch_log(tmp_path, "train", "abcd"))
        for _ in range(200):
            out.output("x" * 100_000)
        out.record("Job 1 succeeded.")
        assert shutil.disk_usage(tmp_path).free > 6 << 20
        assert "since the disk is nearly full" in out.log.read_text() and "succeeded" in out.log.read_text()
    assert len(warnings) == 1


def test_a_launch_log_has_a_bound_and_says_when_it_is_reached(tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "LOG_SIZE", 10_000)
    out = reporter_for([], [], launch_logs.new_launch_log(tmp_path, "train", "abcd"))
    for _ in range(100):
        out.output("x" * 1000)
    out.record("Job 1 succeeded.")
    *_, cut, last = out.log.read_text().splitlines()
    assert out.log.stat().st_size < 10_300 and "leaves out" in cut and last.endswith("succeeded.")


def test_the_launch_logs_of_all_clusters_have_bounds_that_cover_the_saved_job_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(launch_logs, "ALL_LOGS_SIZE", 2500)
    for number in range(4):
        log = launch_logs.new_launch_log(tmp_path, f"wf-{number}", f"{number:04}")
        log.with_suffix("").mkdir()
        (log.with_suffix("") / "job-1.log").write_bytes(bytes(1000))
    assert sorted(os.listdir(tmp_path / "logs")) == ["wf-1", "wf-2", "wf-3"]
    monkeypatch.setattr(launch_logs, "ALL_LOGS_KEPT", 2)
    launch_logs.new_launch_log(tmp_path, "wf-4", "0004")
    assert sorted(os.listdir(tmp_path / "logs")) == ["wf-3", "wf-4"]


def test_a_later_play_gets_the_input_as_it_was_read_and_leaves_no_secret_behind(tmp_path):
    (tmp_path / "c.yml").write_text("name: train\nrun: echo first\nsecrets: [KEY]\nnodes: 2\n")
    request = Request.from_variables({"muster_file": "c.yml", "muster_secrets": {"KEY": "hunter2"}}, tmp_path)
    Journal(tmp_path / "run").requests.save("managed_launch", request)
    (tmp_path / "c.yml").write_text("name: other\n")
    later, inputs = Journal(tmp_path / "run").requests.take("managed_launch").inputs, request.inputs
    assert (later.resolve(), later.controls) == (inputs.resolve(), inputs.controls)
    assert [path for path in (tmp_path / "run").rglob("*") if path.is_file()] == []
