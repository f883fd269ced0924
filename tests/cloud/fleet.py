"""Keeps a real host up for every running instance, and applies what hosts do to themselves."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from tests.cloud import user_data
from tests.cloud.aws.api import Aws
from tests.cloud.aws.resources import Instance
from tests.cloud.hosts.host import Host
from tests.cloud.hosts.network import Opening, Wiring

INTERVAL = 0.1


class Fleet:
    def __init__(self, aws: Aws, new_host: Callable[..., Host], docker_script: Callable[[str], str]) -> None:
        self.hosts: dict[Instance, Host] = {}
        self.docker = False
        self.on_first_boot = ""
        self._aws, self._new_host, self._docker_script = aws, new_host, docker_script
        self._busy: dict[Instance, Future] = {}
        self._errors: list[BaseException] = []
        self._reboots: dict[Instance, int] = {}
        self._pool = ThreadPoolExecutor(32)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_in_step, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._pool.shutdown()
        if self._errors:
            raise self._errors[0]

    def _keep_in_step(self) -> None:
        while not self._closing.wait(INTERVAL):
            self.is_in_step()

    def is_in_step(self) -> bool:
        """Starts whatever is due, in the background."""
        with self._aws.lock:
            self._aws.settle()
            for instance in {*self._aws.all(Instance), *self.hosts} - self._busy.keys():
                if work := self._work_for(instance):
                    self._busy[instance] = self._pool.submit(work)
            for instance, future in list(self._busy.items()):
                if future.done():
                    self._errors += filter(None, [future.exception()])
                    del self._busy[instance]
                    return False
            return not self._busy

    def _work_for(self, instance: Instance) -> Callable[[], None] | None:
        host = self.hosts.get(instance)
        is_forgotten = self._aws.resources.get(instance.id) is not instance
        if is_forgotten or instance.state in ("shutting-down", "terminated"):
            return functools.partial(self._destroy, instance) if host or instance.powered else None
        if instance.state != "running":
            return functools.partial(self._stop, instance) if instance.powered else None
        wiring = self._wiring(instance)
        if not instance.powered:
            instance.powered = True
            return functools.partial(self._start, instance, wiring)
        if host and self._reboots.get(instance, 0) < instance.reboots:
            self._reboots[instance] = instance.reboots
            return functools.partial(host.reboot, wait=False)
        if host and not instance.console and host.is_booted:
            key = host.path("/etc/ssh/ssh_host_ed25519_key.pub").read_text()
            instance.console = f"-----BEGIN SSH HOST KEY KEYS-----\n{key}-----END SSH HOST KEY KEYS-----\n"
        if host and any(getattr(host.wiring, name) != value for name, value in wiring.items()):
            return functools.partial(host.rewire, **wiring)
        return None

    def _wiring(self, instance: Instance) -> dict[str, object]:
        """The fields of Wiring that the cloud decides. A public address works only behind an internet gateway."""
        way_out = self._aws.moto.way_out(instance.region, instance.subnet)
        public_ip = instance.public_ip if way_out == "igw" else None
        rules = [rule for group in instance.group_ids for rule in self._aws.resources[group].rules if not rule.egress]
        return {
            "private_ip": instance.private_ip,
            "public_ip": public_ip,
            "network": instance.subnet.vpc_id,
            "groups": tuple(instance.group_ids),
            "openings": tuple(Opening(rule.peer, rule.protocol, rule.from_port, rule.to_port) for rule in rules),
            "direct": False,
            "internet": bool(public_ip) or way_out == "nat",
        }

    def _start(self, instance: Instance, wiring: dict[str, object]) -> None:
        host = self.hosts.get(instance) or self._install(instance, Wiring(**wiring))
        with self._aws.lock:
            self.hosts[instance] = host
        host.rewire(**wiring)
        host.start(wait=False)

    def _install(self, instance: Instance, wiring: Wiring) -> Host:
        config, user = user_data.read_user_data(instance.user_data), instance.image.user
        with self._aws.lock:
            key_pair = self._aws.moto.public_keys(instance.region, instance.request.get("KeyName"))
        docker = self._docker_script(user) if self.docker or instance.image.docker else ""
        return self._new_host(
            f"ip-{instance.private_ip.replace('.', '-')}",
            wiring,
            user=user,
            first_boot=f"{docker}\n{self.on_first_boot}",
            before_services=user_data.BEGIN,
            after_services=user_data.boot_script(config, user, key_pair, self._aws.timing.key_refused),
            on_poweroff=functools.partial(self._aws.power_off, instance.id),
        )

    def _stop(self, instance: Instance) -> None:
        if host := self.hosts.get(instance):
            host.stop()
        instance.powered = False

    def _destroy(self, instance: Instance) -> None:
        if host := self.hosts.get(instance):
            # A preempted instance gets no orderly shutdown that a test could rely on.
            host.stop(crash=instance.reason != "Client.UserInitiatedShutdown")
            host.destroy()
        with self._aws.lock:
            self.hosts.pop(instance, None)
            instance.powered = False
