"""Boards' packed blocks, checked and turned into the JSON arrays that their plans publish.

Nothing here is logged, and a block is no sign of life: it may overtake the device's frames.
"""

from collections import Counter
from collections.abc import Iterator

from wellhead.cloud.aggregator.downlink import Downlink, Message
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.control.devices import Device, Session
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.moment import Moment
from wellhead.protocol import blocks, envelope, rows
from wellhead.protocol.envelope import Refused

MAX_AGE_MS = 10_000
MAX_ROWS_A_SECOND = 100_000  # about a fifth of a core, so that most is left for frames
_MAX_BLOCKS_A_TICK = 256


class _Shares:
    """Each second's rows, shared equally among the devices that are sending."""

    def __init__(self) -> None:
        self._second = 0
        self._taken: Counter[str] = Counter()
        self._total = 0
        self._senders_before = 0

    def take(self, device: str, count: int, now: Moment) -> bool:
        second = now.steady_ms // 1000
        if second != self._second:
            self._senders_before = len(self._taken) if second == self._second + 1 else 0
            self._second, self._taken, self._total = second, Counter(), 0
        taken = self._taken.setdefault(device, 0)
        share = MAX_ROWS_A_SECOND // max(len(self._taken), self._senders_before)
        if taken >= share or self._total >= MAX_ROWS_A_SECOND:
            return False
        self._taken[device] += count
        self._total += count
        return True


class Unpacker:
    def __init__(self, state: State, downlink: Downlink, config: Config) -> None:
        self._state = state
        self._downlink = downlink
        self._config = config
        self._shares = _Shares()

    def receive(self, topic: str, payload: bytes, now: Moment) -> list[Message]:
        """What to publish. Every aggregator hears every block, and only the owner answers."""
        name = topic.rpartition("/")[2]
        if not self._state.owns(name):
            return []
        device = self._state.devices.get(name)
        try:
            if device is None:
                raise Refused("not enrolled", topic)
            block = self._checked(device, topic, payload, now)
        except Refused as refusal:
            self._state.counters[f"packed blocks refused: {refusal.reason}"] += 1
            if device is not None:
                self._downlink.last_seen(name).count_refusal(f"block: {refusal.reason}")
            return []
        self._state.counters["packed blocks"] += 1
        return [(block.topic, block.to_json(name))]

    def _checked(self, device: Device, topic: str, payload: bytes, now: Moment) -> blocks.Block:
        session = self._downlink.sessions.get(device.name)
        if not device.is_admitted:
            raise Refused("revoked" if device.revoked else "key in review", topic)
        if session is None:
            raise Refused("offline", "no heartbeat or frame has said what the device's time is")
        block = blocks.read_block(envelope.unseal(session.key, topic, payload, blocks.MAX_BYTES))
        self._check_fresh(device.name, session, block, now)
        _check_new(session, block.tick, payload[-envelope.SIGNATURE_BYTES :])
        if block.topic not in self._topics(device) or not self._config.allows_topic(block.topic):
            raise Refused("topic not allowed", "none of the device's plans publishes there")
        if not self._shares.take(device.name, len(block.samples), now):
            raise Refused("too many rows", "the device has had its share of this second")
        return block

    def _check_fresh(self, name: str, session: Session, block: blocks.Block, now: Moment) -> None:
        last_seen = self._downlink.last_seen(name)
        if block.boot != last_seen.boot:
            raise Refused("superseded", "it is from another start of the device")
        if block.tick < last_seen.ticks[block.boot] + now.steady_ms - session.heard_ms - MAX_AGE_MS:
            raise Refused("stale", "it is too old to be live")

    def _topics(self, device: Device) -> Iterator[str]:
        """A block's rows share one topic, so no field but `device` can be in it."""
        for name, digests in device.holds.items():
            deployment = self._state.deployments.get(name)
            for digest in digests:
                policy = deployment.versions.get(digest) if deployment else None
                for output in (
                    policy.device_plan["outputs"] if policy and policy.device_plan else ()
                ):
                    is_batched = output["kind"] == "publish" and output.get("every_us")
                    if is_batched and set(output["topic"][1::2]) <= {"device"}:
                        yield rows.topic(output["topic"], 0, {"device": device.name})


def _check_new(session: Session, tick: int, signature: bytes) -> None:
    """A board seals several blocks in one millisecond, so the tick alone cannot tell."""
    if tick > session.block_tick:
        session.block_tick, session.block_signatures = tick, set()
    if tick < session.block_tick or signature in session.block_signatures:
        raise Refused("repeated", "it has been heard, or a newer one has")
    if len(session.block_signatures) >= _MAX_BLOCKS_A_TICK:
        raise Refused("too many rows", "too many blocks have one tick")
    session.block_signatures.add(signature)
