"""`python -m tests.cloud [COMMAND...]`: a shell, or that command, on a control machine in a test cloud."""

import os
import signal
import subprocess
import sys

from tests.cloud import wheels
from tests.cloud.requirements import is_isolated

WELCOME = """\
This shell is inside a test cloud. It has an empty home and no route out, and everything ends when you leave.

  AWS       boto3 finds the stand-in, and each running instance is a real host:
            ansible-playbook playbooks/launch.yml -e muster_name=try -e muster_provider=aws -e muster_nodes=2
  Hosts     {addresses} take {user} with the key {key_file}
"""


def main(command: list[str]) -> int:
    if os.geteuid() != 0:
        print("The test cloud's hosts need root: run this with sudo.", file=sys.stderr)
        return 1
    if not is_isolated():
        wheels.fill_as_usual()
        isolate = str(wheels.REPOSITORY / "tests" / "isolate")
        os.execv(isolate, [isolate, sys.executable, "-m", "tests.cloud", *command])

    from tests.cloud.cloud import Cloud

    with Cloud() as cloud:
        environ = cloud.controller().environ | {"TERM": os.environ.get("TERM", "dumb"), "PS1": r"(test cloud) \W\$ "}
        if not command:
            hosts = cloud.add_hosts(2)
            addresses = " and ".join(host.address for host in hosts)
            print(WELCOME.format(addresses=addresses, user=hosts[0].user, key_file=cloud.key_file), flush=True)
        # Ctrl-C is for the command. A handler, unlike SIG_IGN, is not inherited by it.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.run(command or ["bash", "--norc"], env=environ).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
