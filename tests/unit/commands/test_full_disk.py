"""This machine's logs, journal and caches: their bounds, and a disk that has no room for them."""

import os
import shutil

from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._clusters import cache
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import read_inputs
from ansible_collections.muster.cluster.plugins.plugin_utils._commands import output, timeline
from ansible_collections.muster.cluster.plugins.plugin_utils._commands.journal import Journal

from tests.small_disk import fill, small_disk


def test_on_a_full_disk_all_goes_on_with_one_warning(tmp_path):
    shown, warnings = [], []
    with small_disk(tmp_path, 4):
        out = output.Output(shown.append, warnings.append)
        journal = Journal(tmp_path, out.warn_unwritable)
        journal.reserve_room()
        fill(tmp_path)
        out.log = output.new_launch_log(tmp_path, "train", "abcd")
        out.say("progress")
        with journal.timed("job"):
            cache.remember(
                Context(None, warn=out.warn, state_dir=tmp_path), cache.Entry({"name": "a", "provider": "aws"})
            )
        timeline.write_trace(journal, output.trace_beside(out.log))
        journal.add("failures", node="a")
        journal.save("plan", [1])
        assert (journal.entries("failures"), journal.load("plan")) == ([{"node": "a"}], [1])
    assert shown == ["progress"]
    assert len(warnings) == 1 and "No space left on device" in warnings[0]


def test_a_jobs_output_leaves_most_of_the_disk_to_the_results(tmp_path):
    warnings = []
    with small_disk(tmp_path, 8):
        out = output.Output(len, warnings.append, output.new_launch_log(tmp_path, "train", "abcd"))
        for _ in range(200):
            out.say("x" * 100_000)
        out.record("Job 1 succeeded.")
        assert shutil.disk_usage(tmp_path).free > 6 << 20
        assert "since the disk is nearly full" in out.log.read_text() and "succeeded" in out.log.read_text()
    assert len(warnings) == 1


def test_a_launch_log_has_a_bound_and_says_when_it_is_reached(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "LOG_SIZE", 10_000)
    out = output.Output(len, len, output.new_launch_log(tmp_path, "train", "abcd"))
    for _ in range(100):
        out.say("x" * 1000)
    out.record("Job 1 succeeded.")
    *_, cut, last = out.log.read_text().splitlines()
    assert out.log.stat().st_size < 10_300 and "leaves out" in cut and last.endswith("succeeded.")


def test_the_launch_logs_of_all_clusters_have_bounds_that_cover_the_saved_job_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "ALL_LOGS_SIZE", 2500)
    for number in range(4):
        log = output.new_launch_log(tmp_path, f"wf-{number}", f"{number:04}")
        log.with_suffix("").mkdir()
        (log.with_suffix("") / "job-1.log").write_bytes(bytes(1000))
    assert sorted(os.listdir(tmp_path / "logs")) == ["wf-1", "wf-2", "wf-3"]
    monkeypatch.setattr(output, "ALL_LOGS_KEPT", 2)
    output.new_launch_log(tmp_path, "wf-4", "0004")
    assert sorted(os.listdir(tmp_path / "logs")) == ["wf-3", "wf-4"]


def test_a_later_play_gets_the_input_as_it_was_read_and_leaves_no_secret_behind(tmp_path):
    (tmp_path / "c.yml").write_text("name: train\nrun: echo first\nsecrets: [KEY]\nnodes: 2\n")
    inputs = read_inputs({"muster_file": "c.yml", "muster_secrets": {"KEY": "hunter2"}}, tmp_path)
    Journal(tmp_path / "run").save_inputs("finish", inputs)
    (tmp_path / "c.yml").write_text("name: other\n")
    later = Journal(tmp_path / "run").take_inputs("finish")
    assert (later.resolve(), later.controls) == (inputs.resolve(), inputs.controls)
    assert [path for path in (tmp_path / "run").rglob("*") if path.is_file()] == []
