"""Many real agents in one thread, each woken when it asks to be. Times are Unix milliseconds."""

import heapq
from collections.abc import Callable

from wellhead.edge.agent.core import Agent
from wellhead.edge.agent.driver import Driver
from wellhead.edge.agent.settings import Settings
from wellhead.simulator.virtual.disk import DeviceDisk

Send = Callable[[str, bytes], None]

_IDLE_WAIT_MS = 1000  # what an agent asks for when nothing is due sooner


class Device:
    """The shell of one agent, as `edge.pi.shell` is on a Pi."""

    def __init__(
        self,
        settings: Settings,
        make_drivers: Callable[[], dict[str, Driver]],
        send: Send,
        boot: int,
        now_ms: int,
    ) -> None:
        self.settings = settings
        self.disk = DeviceDisk()
        self.connected = False
        self._make_drivers = make_drivers
        self._send = send
        self.start(boot, now_ms)

    def start(self, boot: int, now_ms: int, clock_error_ms: int = 0) -> None:
        """Also a crash and a restart: only the disk is kept."""
        self._started_ms = now_ms
        wall_us = (now_ms + clock_error_ms) * 1000
        drivers, saved = self._make_drivers(), dict(self.disk.records)
        self.agent = Agent(self.settings, drivers, boot, wall_us, saved)
        if self.connected:
            self.agent.connect()

    def set_connected(self, connected: bool) -> None:
        self.connected = connected
        if connected:
            self.agent.connect()
        else:
            self.agent.disconnect()

    def receive(self, topic: str, payload: bytes, now_ms: int) -> None:
        if self.connected:
            self.agent.receive(topic, payload, now_ms - self._started_ms)

    def take_turn(self, now_ms: int) -> int:
        """Returns when the next one is due."""
        self.agent.poll(now_ms - self._started_ms)
        self._commit_and_send()
        return now_ms + self._wait_ms()

    def stop(self) -> None:
        self.agent.stop()
        self._commit_and_send()
        if self.connected:
            self._send(self.agent.up_topic, self.agent.will())

    def _commit_and_send(self) -> None:
        agent = self.agent
        if changes := agent.changes():
            try:
                self.disk.commit(changes)
            except OSError as error:
                agent.count("disk_errors")
                agent.disk_fault = str(error) or repr(error)
            else:
                agent.disk_fault = None
                agent.committed()
        for topic, payload in agent.messages():
            self._send(topic, b"".join(payload))

    def _wait_ms(self) -> int:
        """An idle agent is let sleep for up to a quarter of a heartbeat, not just a second.

        That is what lets a test play a month of sparse events.
        """
        agent = self.agent
        wait_ms, longest_ms = agent.wait_ms(), self.settings.heartbeat_ms // 4
        if wait_ms < _IDLE_WAIT_MS or longest_ms < 2 * _IDLE_WAIT_MS or agent.outbox.frames:
            return max(wait_ms, 1)
        if any(policy.leases for policy in agent.policies.values()) or not agent.clock.is_set:
            return wait_ms
        times = [agent.sampler.due_us(), agent.publisher.due_us()]
        times += [policy.call("due") for policy in agent.policies.values()]
        waits = [(t - agent.clock.now_us) // 1000 for t in times if t is not None]
        return max(wait_ms, min([longest_ms, *waits]))


class Crowd:
    def __init__(self) -> None:
        self.devices: dict[str, Device] = {}
        self._due_ms: dict[str, int] = {}
        self._turns: list[tuple[int, str]] = []

    def add(self, device: Device, now_ms: int) -> None:
        self.devices[device.settings.device] = device
        self.wake(device.settings.device, now_ms)

    def wake(self, name: str, at_ms: int) -> None:
        if at_ms < self._due_ms.get(name, at_ms + 1):
            self._due_ms[name] = at_ms
            heapq.heappush(self._turns, (at_ms, name))

    def set_connected(self, name: str, connected: bool, now_ms: int) -> None:
        self.devices[name].set_connected(connected)
        self.wake(name, now_ms)

    def receive(self, topic: str, payload: bytes, now_ms: int) -> None:
        name = topic.rpartition("/")[2]
        if name in self.devices:
            self.devices[name].receive(topic, payload, now_ms)
            self.wake(name, now_ms)

    def due_ms(self) -> int | None:
        while self._turns and self._due_ms.get(self._turns[0][1]) != self._turns[0][0]:
            heapq.heappop(self._turns)
        return self._turns[0][0] if self._turns else None

    def take_turn(self, now_ms: int) -> bool:
        """Of the device that has waited longest. False if none is due."""
        due_ms = self.due_ms()
        if due_ms is None or due_ms > now_ms:
            return False
        name = heapq.heappop(self._turns)[1]
        del self._due_ms[name]
        self.wake(name, self.devices[name].take_turn(now_ms))
        return True
