"""The timers in the user data, run by a real shell on a made-up disk, with a `sleep` that only counts."""

import json
import shlex
import subprocess

import pytest

from tests.cloud.scp.bench import Bench as ScpBench

IDLE, GRACE = 60, 1800


@pytest.fixture
def boot(tmp_path):
    """Returns after how many seconds the node powers off, or None. `at` maps a second to what happens then."""

    def run(script, at=None):
        events = "".join(f"{second}) {action};; " for second, action in (at or {}).items())
        stand_ins = f"""now=0
            sleep() {{ now=$((now + $1)); case $now in {events}esac; }}
            poweroff() {{ echo $now; }}
        """
        for place in ("/root", "/home", "/etc", "/proc"):
            script[3] = script[3].replace(f" {place}", f" {tmp_path}{place}")
        (tmp_path / "etc").mkdir(exist_ok=True)
        (tmp_path / "etc/passwd").write_text(f"ml:x:1000:1000::{tmp_path}/data/ml:/bin/sh\n")
        done = subprocess.run(["sh", "-c", stand_ins + script[3], script[4]], cwd=tmp_path, capture_output=True)
        assert done.stderr == b""
        return int(done.stdout) if done.stdout else None

    return run


def timer(bench, aws, **autostop):
    bench.launch(autostop=autostop)
    return json.loads(aws.instances()[0].user_data.removeprefix(b"#cloud-config\n"))["bootcmd"][-1]


def start(variable):
    return f"mkdir -p proc/7; printf 'A=b\\0{variable}=198.51.100.7\\0' >proc/7/environ"


def test_a_node_that_no_launch_reaches_powers_off(bench, aws, boot):
    assert boot(timer(bench, aws, idle=f"{IDLE}s"), {10: start("LAST_SSH_CONNECTION")}) == GRACE + IDLE


def test_whatever_runs_over_ssh_starts_the_idle_time_again(bench, aws, boot):
    events = {GRACE: start("SSH_CONNECTION"), GRACE + 110: "rm -r proc/7"}
    assert boot(timer(bench, aws, idle=f"{IDLE}s"), events) == GRACE + 100 + GRACE + IDLE


@pytest.mark.parametrize("home", ["home/ubuntu", "root", "data/ml"])
@pytest.mark.parametrize("key", ["idle", "max_lifetime"])
def test_a_node_that_skylet_has_taken_over_is_left_alone_at_this_boot_and_the_next(bench, aws, boot, key, home):
    script = timer(bench, aws, **{key: f"{IDLE}s"}, down=True)
    assert boot(list(script), {IDLE: f"mkdir -p {home}/.muster/node; touch {home}/.muster/node/armed"}) is None
    assert boot(script) is None


def test_the_timer_cannot_delete_a_disk_that_may_hold_results(bench, aws):
    head = bench.launch(autostop={"idle": "1m", "down": True}, outputs={"./out": "out"}).cluster.head
    aws.power_off(head.id)
    aws.clock.advance(5)
    assert aws.instance(head.id).state == "stopped"


def test_an_scp_server_has_the_same_timers(boot):
    scp = ScpBench()
    scp.launch(autostop={"idle": f"{IDLE}s", "max_lifetime": "2h"}, scp={"head_credentials": True})
    script = scp.scp.leftovers("server")[0].request["initialScript"]["initialScriptContent"]
    words = shlex.split(script.partition("\nif ! id")[0])
    assert [boot(words[at : at + 5]) for at, word in enumerate(words) if word == "sh"] == [3600 + 900 + IDLE, 7200]
