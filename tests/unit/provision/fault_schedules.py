"""A fault at each API call of each operation in turn, under seeded throttling, lag and paging.

Whatever happens: no disk that should stay is lost, no second head is ever in use, a failed launch keeps nothing
unless it says so, the same command converges afterwards, and `down` leaves nothing.

Each of FAULTS has a test file of its own, since the suite shares out its work by file.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError

from tests.unit.provision.bench import Killed

REGIONS = ["us-east-2", "us-west-2"]
SMALL = {"regions": REGIONS, "workers": {"cpu": {"nodes": 2}}}
LARGE = {"regions": REGIONS, "workers": {"cpu": {"nodes": 3}, "spot": {"nodes": 1, "spot": True}}, "ports": [80]}
WITH_ROLE = {**SMALL, "file_mounts": {"/in": "s3://data"}, "aws": {"placement_group": True}}


@dataclass(frozen=True)
class Operation:
    verb: str
    keys: dict
    before: tuple = ()  # the verbs and keys that lead up to it
    capacity: dict = field(default_factory=dict)
    running: int = 0  # at the end
    stopped: int = 0
    may_delete: frozenset = frozenset()  # names of nodes


OPERATIONS = {
    "launch": Operation("launch", WITH_ROLE, running=3),
    "failover": Operation("launch", SMALL, capacity={"us-east-2": 0, "us-west-2a": 2}, running=3),
    "grow": Operation("launch", LARGE, (("launch", SMALL), ("stop", SMALL)), running=5),
    "shrink": Operation(
        "launch",
        {**SMALL, "force": ["shrink"]},
        (("launch", LARGE),),
        running=3,
        may_delete=frozenset({"dev-cpu-3", "dev-spot-1"}),
    ),
    "stop": Operation("stop", LARGE, (("launch", LARGE),), stopped=4, may_delete=frozenset({"dev-spot-1"})),
    "down": Operation("down", WITH_ROLE, (("launch", WITH_ROLE),)),
}
FAULTS = ("failure", "lost reply", "kill", "rival")
# The fewest calls that each operation makes, and so the fewest schedules for each fault.
CALLS = {"launch": 38, "failover": 40, "grow": 19, "shrink": 6, "stop": 5, "down": 19}


class Schedule:
    def __init__(self, bench, operation, seed):
        self.bench, self.aws, self.operation = bench, bench.aws, operation
        self.random = random.Random(seed)
        # Oversleeping saves most of the polls, which are what a schedule costs.
        bench.context = replace(bench.context, sleep=lambda seconds: bench.aws.clock.sleep(max(seconds, 1.6)))
        self.aws.reset(self.random.getrandbits(32))
        self.aws.regions = list(REGIONS)
        self.aws.families = frozenset({"m6i"})
        self.aws.timing.pending = self.aws.timing.stopping = self.aws.timing.shutting_down = 0.1
        nodes = ()
        for verb, keys in operation.before:
            nodes = getattr(bench, verb)(**keys).cluster.nodes
        self.to_keep = {n.id for n in nodes if n.name not in operation.may_delete and operation.verb != "down"}
        self.at_start = bench.ids()
        self.aws.capacity.update(operation.capacity)
        self.aws.clock.advance(60)
        self.aws.calls.clear()

    def command(self):
        return getattr(self.bench, self.operation.verb)(**self.operation.keys)

    def rival(self, _call):
        keys = self.operation.keys if self.operation.verb == "launch" else self.operation.before[-1][1]
        try:
            nodes = self.bench.launch(**keys).cluster.nodes
        except MusterError:
            return
        if self.operation.verb == "launch":
            self.to_keep |= {node.id for node in nodes}

    def arm(self, fault, action, at):
        aws = self.aws
        aws.read_lag = self.random.choice([0, 0, 3])
        aws.throttling = self.random.random() < 0.3
        aws.page_size = self.random.choice([None, None, 3])
        if self.random.random() < 0.3:
            aws.fail("*", "RequestLimitExceeded", times=None, when=lambda _: self.random.random() < 0.2)
        after = self.random.random() < 0.5

        def kill(_call):
            aws.hook(kill, times=None)
            raise Killed

        def outage(_call):
            until = aws.clock.monotonic() + self.random.choice([3, 20])
            aws.lose_request(times=None, when=lambda call: call.time < until)

        if fault == "failure" and self.random.random() < 0.7:
            code = self.random.choice(["InternalError", "UnauthorizedOperation", "InvalidParameterValue"])
            return aws.fail(action, code, at=at)
        if fault == "lost reply":
            return aws.lose_reply(action, at=at, times=self.random.choice([1, 4]))
        return aws.hook({"kill": kill, "failure": outage, "rival": self.rival}[fault], action, at=at, after=after)

    def run(self, fault, action, at):
        """Returns whether the fault struck."""
        armed, outcome = self.arm(fault, action, at), None
        try:
            self.command()
        except (Killed, MusterError) as error:
            outcome = error
        self.aws.faults.clear()
        self.check_safety()
        if isinstance(outcome, MusterError) and fault != "rival" and "billed" not in str(outcome):
            assert self.bench.ids("pending", "running", "stopping", "stopped") <= self.at_start, outcome
        if outcome is None and fault != "rival" and self.operation.verb != "down":
            self.check_goal()
        if self.random.random() < 0.6:
            self.aws.clock.advance(self.random.choice([0, 10]) if self.operation.verb == "launch" else 10)
            self.command()
            self.check_safety()
            self.check_goal()
        self.bench.down(regions=REGIONS)
        assert self.aws.leftovers() == []
        return armed.fired > 0

    def check_safety(self):
        assert self.to_keep <= self.bench.ids("pending", "running", "stopping", "stopped"), "a disk was lost"
        assert len([head for head in self.bench.heads() if not head.tags["muster-tentative"]]) <= 1

    def check_goal(self):
        states = Counter(each.state for each in self.aws.instances("pending", "running", "stopping", "stopped"))
        assert states == Counter(running=self.operation.running, stopped=self.operation.stopped)
        assert len(self.bench.heads()) == (self.operation.verb != "down")


def strike_each_call(bench, name, fault):
    Schedule(bench, OPERATIONS[name], name).command()
    # Threads reorder calls, so a call is known by its action and its number among those.
    calls = [(action, n + 1) for action, count in sorted(Counter(bench.aws.actions()).items()) for n in range(count)]
    struck, failures = 0, []
    for action, at in calls:
        try:
            struck += Schedule(bench, OPERATIONS[name], f"{name} {fault} {action} {at}").run(fault, action, at)
        except (AssertionError, MusterError) as error:
            failures.append(f"At {action} {at}: {error!r}")
    assert not failures, "\n".join(failures)
    assert struck >= CALLS[name]
