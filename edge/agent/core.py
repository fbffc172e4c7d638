"""The agent: a device's state machine. It does no I/O, and time is an argument.

A shell calls `connect`, `disconnect` and `receive` as things happen, and then, in a loop:

    agent.poll(tick_ms)
    changes = agent.changes()
    if changes and disk.commit(changes):
        agent.committed()
    for topic, payload in agent.messages():
        send(topic, b"".join(payload))
    sleep(agent.wait_ms())

Ticks are milliseconds since the agent was made, and never wrap.
"""

from wellhead.edge.agent import heap, saves
from wellhead.edge.agent.clock import Clock
from wellhead.edge.agent.framer import Framer
from wellhead.edge.agent.inbox import Inbox
from wellhead.edge.agent.outbox import Outbox
from wellhead.edge.agent.payload import Payload
from wellhead.edge.agent.plans import Plans
from wellhead.edge.agent.publisher import Publisher
from wellhead.edge.agent.sampler import Sampler
from wellhead.protocol import topics
from wellhead.protocol.envelope import Refused, seal
from wellhead.protocol.plan import LOWERED
from wellhead.protocol.platform import NARROW

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.driver import Driver
    from wellhead.edge.agent.settings import Settings

LONG_BYTES = 256  # more than an ack or a lease takes, so most likely a plan
_UNANSWERED_MS = 1000
_HEARTBEAT_SPACING_MS = 20
_LINGER_MS = 40  # with a frame's 200, results still leave within 250
_STALE_US = 2_000_000


class Agent:
    def __init__(
        self,
        settings: "Settings",
        drivers: "dict[str, Driver]",
        boot: int,
        wall_us: int,
        saved: "dict[str, bytes] | None" = None,
        outputs: "dict[str, Any] | None" = None,
    ) -> None:
        """`boot` is random, below 2**63. `saved` is all that earlier `changes` left on disk.

        `outputs` is {name: (an Output, its limits)}.
        """
        self.settings = settings
        self.boot = boot
        self.up_topic = topics.up(settings.device)
        self.down_topic = topics.down(settings.device)
        self.counters: dict[str, int] = {}
        records = self._decode(saved or {})
        stopped_us = records.get("clock", {}).get("progress")
        # A Pi without a battery wakes up in the past, and saved state must not.
        wall_us = max(wall_us, stopped_us or 0)
        self.clock = Clock(wall_us)
        self.outbox = Outbox(settings, boot, self.count)
        self.publisher = Publisher(settings.publish_bytes, self.count)
        self.plans = Plans(self)
        self.policies = self.plans.policies
        self.framer = Framer(
            self.policies, self.outbox, settings.frame_results, wall_us, self.count
        )
        shortcut = None
        if not settings.board:
            from wellhead.edge.agent.raw import shortcut_into

            shortcut = shortcut_into(self.framer)
        self.sampler = Sampler(settings.device, drivers, wall_us, self.framer.lose, shortcut)
        self._online = self.answered = False
        self._beat_ms = -_UNANSWERED_MS  # of the last heartbeat
        self.has_news = False
        self._faults: list[str] = []
        self._frame_due_ms: int | None = None
        self.flush_us: int | None = None
        self._states_due_ms = 0
        self.inbox = Inbox(self)
        self.actuators: Any = None
        if outputs:
            from wellhead.edge.agent.actuators import Actuators

            self.actuators = Actuators(outputs, self)
        self._load(records, stopped_us)
        heap.pack(False)

    def _decode(self, saved: "dict[str, bytes]") -> "dict[str, Any]":
        records = {}
        for name, data in saved.items():
            try:
                records[name] = saves.decode(name, data)
            except saves.NewerFormat:
                raise
            except ValueError:
                self.count("damaged_files")
        return records

    def _load(self, records: "dict[str, Any]", stopped_us: "int | None") -> None:
        self.outbox.load([records[name]["frame"] for name in records if name.startswith("frame-")])
        for name in sorted(records):
            if name.startswith("plan-"):
                values, state = records.get("values" + name[4:]), records.get("state" + name[4:])
                self.plans.load(records[name], values, state)
        if self.actuators:
            self.actuators.restore(records.get("clock", {}).get("outputs") or {})
        if self.policies:
            self.framer.lose("restart", stopped_us, self.clock.now_us)

    def count(self, name: str, amount: int = 1) -> None:
        if amount:
            self.counters[name] = self.counters.get(name, 0) + amount

    def close_frame(self) -> None:
        if self.framer.results:
            self.framer.cut()

    def will(self) -> bytes:
        """The payload of the MQTT will, for `up_topic`. Send it on a clean stop too."""
        return self.seal({"type": "will"}, self.up_topic)

    def connect(self) -> None:
        """The shell is connected, and subscribed to `down_topic`."""
        self._online = self.has_news = True
        self.answered = False
        self.outbox.start_again()
        self.count("connections")

    def disconnect(self) -> None:
        self._online = False
        self.publisher.disconnect()

    def stop(self) -> None:
        """Before a clean exit: makes `changes` and `messages` give all that is still open."""
        if self.actuators:
            self.actuators.stop()
        self.close_frame()
        self.publisher.advance(None)
        self._states_due_ms = 0

    def receive(self, topic: str, payload: bytes, tick_ms: int) -> None:
        self.clock.run_to(tick_ms)
        try:
            message = self.inbox.admit(topic, payload)
            (self.inbox.put_aside if self.settings.board else self.inbox.obey)(message)
        except Refused as refusal:
            self.count("refused_" + refusal.reason)
        except MemoryError:  # the aggregator sends it again
            heap.drop_pages()
            self.count("out_of_heap")

    def poll(self, tick_ms: int, unsent_bytes: int = 0) -> None:
        """Sample and run the rules up to now. `unsent_bytes` are still waiting for the socket."""
        clock, sampler, framer = self.clock, self.sampler, self.framer
        clock.run_to(tick_ms)
        policies = self.policies.values()
        for policy in policies:
            if policy.waiting and clock.tick_ms >= policy.retry_ms:
                self.plans.retry(policy)
                self.has_news = True
            if policy.leases and policy.expire(self.settings.device, clock.tick_ms):
                self.count("leases_expired")
                self.has_news = True
        self.publisher.unsent_bytes = unsent_bytes
        sampler.adjust(self.policies)
        if self._online:
            due_us = sampler.due_us()
            behind = due_us is not None and clock.now_us - due_us > _STALE_US
            self.publisher.obstacle = "publish_stale" if behind else None
        sampler.run_to(clock.now_us, self.settings.poll_samples)
        for policy in policies:
            policy.call("advance", sampler.progress_us)
        framer.progress_us = sampler.progress_us
        self.publisher.advance(sampler.progress_us)
        while self.inbox.waiting:  # only now: the samples that waited belong to the rules of before
            try:
                self.inbox.obey(self.inbox.waiting.pop(0))
            except Refused as refusal:
                self.count("refused_" + refusal.reason)
            sampler.adjust(self.policies)
        faults = [name for name in sampler.drivers if sampler.fault(name)]
        if faults != self._faults:
            self._faults, self.has_news = faults, True
        if self.actuators and self.actuators.poll():
            self.has_news = True
        if self.inbox.watch and self.inbox.watch.expired():
            self.inbox.watch = None
        self._cut_if_due()
        if self.outbox.lost_alarm:
            self.outbox.lost_alarm = False
            for policy in policies:
                policy.call("restate")

    def _cut_if_due(self) -> None:
        framer, tick_ms = self.framer, self.clock.tick_ms
        flowing = self._online and self.answered
        if not framer.pending():
            self._frame_due_ms = None
        elif self._frame_due_ms is None:
            flowing = flowing and len(self.outbox.frames) < 8
            settings = self.settings
            length_ms = settings.frame_ms if flowing else settings.offline_frame_ms
            self._frame_due_ms = tick_ms + length_ms
        due = self._frame_due_ms is not None and tick_ms >= self._frame_due_ms
        if self.flush_us is not None and framer.progress_us >= self.flush_us:
            due, self.flush_us = True, None
        idle = flowing and not self.outbox.frames and tick_ms >= self._heartbeat_due_ms()
        if due or idle or (framer.urgent and flowing):
            framer.cut()
            self._frame_due_ms = None

    def changes(self) -> "dict[str, list[bytes] | None]":
        """Records to write, in pieces, and with None to delete. A Pi must commit all or none."""
        tick_ms, changes = self.clock.tick_ms, self.plans.unsaved
        if self.settings.board:
            if tick_ms >= self._states_due_ms:
                before = len(changes)
                self.plans.save_states()
                if len(changes) > before:
                    self._states_due_ms = tick_ms + self.settings.flash_ms
            return changes
        if not (changes or self.outbox.uncommitted() or tick_ms >= self._states_due_ms):
            return {}
        # The state must be that of the end of the last frame, or a restart would repeat results.
        self.close_frame()
        self.plans.save_states()
        self._states_due_ms = tick_ms + self.settings.heartbeat_ms
        changes = dict(changes)
        changes.update(self.outbox.changes())
        if changes:
            outputs = self.actuators and self.actuators.snapshot()
            record = {"progress": self.framer.progress_us, "outputs": outputs}
            changes["clock"] = saves.encode(record)
        return changes

    def committed(self) -> None:
        """The changes that `changes` has just returned are on disk."""
        self.plans.unsaved.clear()
        self.outbox.committed()

    def messages(self) -> "list[tuple[str, Payload]]":
        """What to publish now, and on which topics."""
        if not self._online:
            return []
        ours, self.inbox.answers = self.inbox.answers, []
        tick_ms = self.clock.tick_ms
        if tick_ms >= self._heartbeat_due_ms():
            self._beat_ms, self.has_news = tick_ms, False
            ours.append(self.heartbeat())
        if self.answered:
            ours += self.outbox.to_send(tick_ms)
        sealed = [(self.up_topic, Payload(self.seal(message, self.up_topic))) for message in ours]
        return sealed + self.publisher.take()

    def seal(self, message: "dict[str, Any]", topic: str) -> bytes:
        message["boot"], message["tick"] = self.boot, self.clock.tick_ms
        return seal(self.settings.key, topic, message)

    def _heartbeat_due_ms(self) -> int:
        if self.has_news:
            return self._beat_ms + _HEARTBEAT_SPACING_MS
        every_ms = self.settings.heartbeat_ms
        if not self.answered:
            every_ms = min(every_ms, _UNANSWERED_MS)
        for policy in self.policies.values():
            for _, length_ms in policy.lease_times() if policy.leases else ():
                every_ms = min(every_ms, max(length_ms // 4, _HEARTBEAT_SPACING_MS))
        return self._beat_ms + every_ms

    def heartbeat(self) -> "dict[str, Any]":
        settings = self.settings
        streams = {}
        for name, driver in self.sampler.drivers.items():
            stream = {key: getattr(driver, key) for key in ("fields", "units", "rate", "top_rate")}
            if self.sampler.fault(name):
                stream["fault"] = self.sampler.fault(name)
            if driver.counters:
                stream["counters"] = driver.counters
            streams[name] = stream
        heartbeat = {
            "type": "heartbeat",
            "every": settings.heartbeat_ms,
            "streams": streams,
            "plans": {p.name: p.status() for p in self.policies.values() if p.removed_ms is None},
            "generation": self.plans.generation,
            "counters": self.counters,
            "backlog": len(self.outbox.frames),
            "limit": settings.message_bytes,
            "engine": "micropython" if settings.board else "python",
            "word": settings.word_bytes,
            "free": settings.free_bytes(),
            "outputs": self.actuators.status() if self.actuators else {},
        }
        if settings.board:
            heartbeat["plan_format"], heartbeat["float_bits"] = LOWERED, 32 if NARROW else 64
        return heartbeat

    def wait_ms(self) -> int:
        """How long the shell may sleep if nothing arrives. No stream is read twice in 5 ms."""
        clock = self.clock
        if self.inbox.waiting or self.sampler.progress_us < clock.now_us:
            return 0
        # Once a frame is open, samples need only be read before it is cut.
        linger_ms = _LINGER_MS if self._frame_due_ms is None else self.settings.frame_ms
        times = [self.sampler.wake_us(linger_ms * 1000), self.publisher.due_us(), self.flush_us]
        ticks = [self._frame_due_ms, clock.tick_ms + 1000]
        if self.actuators:
            ticks += self.actuators.due_ms()
        if self._online:
            ticks += [self._heartbeat_due_ms(), self.outbox.resend_ms]
        for policy in self.policies.values():
            times.append(policy.call("due"))
            if policy.leases:
                ticks += [start + length for start, length in policy.lease_times()]
        waits = [-((clock.now_us - t) // 1000) for t in times if t is not None]
        return max(5, min(waits + [tick - clock.tick_ms for tick in ticks if tick is not None]))
