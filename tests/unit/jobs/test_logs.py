import random
import tracemalloc
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Completed
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import job_logs
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeError
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.log_lines import LONGEST_LINE, LineSplitter
from skylet.base import logfile
from skylet.features.queue import logs

from tests.job_nodes import FolderNode


def test_lines_arrive_while_the_job_runs(head: FolderNode) -> None:
    job = head.submit("printf 'no end yet'; until test -e go; do sleep 0.05; done; echo; echo '{{ 1 + 1 }}'")
    lines = []

    def on_line(line: str) -> None:
        lines.append(line)
        (head.workdir / "go").touch()

    job_logs.follow(head.client, job.id, on_line, head.context)
    assert lines == ["no end yet", "{{ 1 + 1 }}"]


def test_following_resumes_after_a_dropped_connection_with_no_line_lost_or_repeated(head: FolderNode) -> None:
    job = head.submit("seq 400000")
    calls = []

    def cut_every_other_reply(command: str, stdin: bytes, timeout: float) -> Completed:
        calls.append(done := head.channel(command, stdin, timeout))
        return Completed(255, done.stdout[:-1], b"Connection reset") if len(calls) % 2 else done

    head.client.channel = cut_every_other_reply
    assert head.follow(job.id)[1] == [str(number) for number in range(1, 400001)]
    assert len(calls) >= 6


def test_writing_to_the_standard_error_device_does_not_empty_the_log(head: FolderNode) -> None:
    assert head.run("echo one; echo two > /dev/stderr; echo three")[1] == ["one", "two", "three"]


def test_tail_and_node(head: FolderNode) -> None:
    head.run("seq 5")
    assert head.follow(None, tail=2)[1] == ["4", "5"]
    assert head.follow(1, tail=1, node="test-head")[1] == head.follow(1, tail=1, node="0")[1] == ["5"]
    with pytest.raises(NodeError, match=r"It ran on test-head \(rank 0\)"):
        head.follow(1, node="1")


def test_binary_output_is_shown_harmlessly_and_downloaded_exactly(head: FolderNode, tmp_path: Path) -> None:
    noise = random.Random(1).randbytes(200_000) + b"\n\x1b]0;title\x07\x1b[31mred\x1b[0m\n10%\r50%\r100%\r\n"
    (head.workdir / "noise").write_bytes(noise)
    _, lines = head.run("cat noise")
    assert lines[-2:] == ["red", "100%"]
    assert not {character for line in lines for character in line if character < " "} - {"\t"}
    assert [path.read_bytes() for path in job_logs.download_logs(head.client, tmp_path / "logs", head.context)] == [
        noise
    ]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_log(head: FolderNode, tmp_path: Path) -> None:
    size = 64 << 20
    job = head.submit(f"head -c {size} /dev/zero | tr '\\0' x")
    shown = []
    tracemalloc.start()
    job_logs.follow(head.client, job.id, lambda text: shown.extend(map(len, text.split("\n"))), head.context)
    (path,) = job_logs.download_logs(head.client, tmp_path, head.context)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(shown) == path.stat().st_size == size
    assert peak < size / 2
    assert max(shown) <= LONGEST_LINE


def test_lines_do_not_depend_on_where_chunks_end() -> None:
    text = "één\n\n日本語\r\nlast\n".encode()
    for cut in range(len(text)):
        lines: list[str] = []
        splitter = LineSplitter(lines.append)
        splitter.feed(text[:cut])
        splitter.feed(text[cut:])
        assert lines == ["één", "", "日本語", "last"]


def test_the_tail_is_found_across_blocks(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(logfile, "BLOCK", 7)
    chance = random.Random(2)
    for _ in range(300):
        data, count = bytes(chance.choices(b"ab\n", k=chance.randrange(40))), chance.randrange(1, 12)
        (tmp_path / "log").write_bytes(data)
        assert data[logfile.start_of_tail(tmp_path / "log", count) :] == b"".join(data.splitlines(True)[-count:])


def test_ranks_never_split_each_others_lines(tmp_path: Path) -> None:
    first, second = logs.RankWriter(tmp_path, 0), logs.RankWriter(tmp_path, 1)
    first.write(b"hel")
    second.write(b"1%\r2%\rdone\nrest")
    first.write(b"lo\n")
    second.flush()
    assert logs.log_path(tmp_path).read_bytes() == b"(rank 1) done\n(rank 0) hello\n(rank 1) rest\n"
    assert logs.log_path(tmp_path, 1).read_bytes() == b"1%\r2%\rdone\nrest"
