"""One serial port, as a bridge sees it. It does no I/O, and time is an argument.

A shell calls `read`, `broker`, `deliver` and `poll` as things happen, and carries out the effects
that each returns, in their order.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from wellhead.edge.agent.publisher import allowed
from wellhead.edge.bridge.config import Board
from wellhead.edge.bridge.wire import Assembler, Packet, Reader, Sender
from wellhead.protocol import packets, topics
from wellhead.protocol.envelope import Refused, unseal

_ASK_MS = 1000
_PING_MS = 2000
_SILENCE_MS = 15_000  # a board that compiles a plan says nothing for seconds
_NOISE_MS = 60_000
_TEXT_LINES = 200  # in ten seconds
_RESTART = b"\x03\x04"  # at Python's prompt: clear the line, and run main.py again
_RESTART_MS = 30_000
_CONNECTING = "it is still connecting"


@dataclass(frozen=True)
class Write:
    data: bytes


@dataclass(frozen=True)
class Connect:
    """Log in as this board, subscribe to its topic, and tell `broker` how that goes."""

    board: Board
    will: bytes


@dataclass(frozen=True)
class Publish:
    topic: str
    payload: bytes


@dataclass(frozen=True)
class Disconnect:
    pass


@dataclass(frozen=True)
class Say:
    line: str
    is_news: bool = True  # else it is a complaint about the port, which need not be repeated


Effect = Write | Connect | Publish | Disconnect | Say


class Session:
    def __init__(
        self, port: str, boards: Mapping[str, Board], now_ms: int, is_ours: bool = True
    ) -> None:
        """Unless the port `is_ours`, it is only asked who is there until one of `boards` is."""
        self._port, self._boards, self._is_ours = port, boards, is_ours
        self._reader, self._assembler, self._sender = Reader(), Assembler(), Sender()
        self._effects: list[Effect] = []
        self.board: Board | None = None
        self._will = b""
        self._trouble: str | None = None  # why there is no broker
        self._connections = 0
        self._state_is_due = False
        self._lost = 0  # messages that the board has yet to hear of
        self._said: set[str] = set()  # since the board or the broker was last found
        self._heard_ms = self._due_ms = self._restart_ms = self._noise_ms = self._text_ms = now_ms
        self._ping_ms = self._text_lines = 0

    def read(self, data: bytes, now_ms: int) -> list[Effect]:
        """Bytes have come from the port."""
        for packet in self._reader.feed(data):
            if isinstance(packet, str):
                self._show(packet, now_ms)
            elif packet.kind >= packets.WHO:
                self._echoed(now_ms)
            elif packet.kind == packets.HELLO:
                self._greet(packet.body, now_ms)
            elif self.board:
                self._heard_ms = now_ms
                if packet.kind == packets.GOT:
                    self._sender.answered(packet.number)
                    self._assembler.count_to(int.from_bytes(packet.body))
                else:
                    self._carry(packet, self.board.config.device)
        return self.poll(now_ms)

    def broker(self, trouble: str | None, now_ms: int) -> list[Effect]:
        """The connection that `Connect` asked for is up and subscribed, or else why not."""
        if self.board:
            config = self.board.config
            broker = f"{config.host}:{config.port}"
            if trouble is None:
                self._connections += 1
                self._said.clear()
                self._effects.append(Say(f"{config.device}: connected to {broker}"))
            else:
                line = f"{config.device}: no broker at {broker}: {trouble}. Trying again"
                if line in self._said:  # each cause is told once in an outage
                    return self.poll(now_ms)
                self._complain(line)
            self._trouble, self._state_is_due = trouble, True
            self._lost += self._sender.clear()
            self._assembler.restart()
        return self.poll(now_ms)

    def deliver(self, payload: bytes, now_ms: int) -> list[Effect]:
        """A message has come on the board's topic."""
        if self.board and (self._trouble or not self._sender.add(payload)):
            self._lost += 1
        return self.poll(now_ms)

    def lose(self, count: int) -> None:
        """The shell had no room for so many messages."""
        self._lost += count

    def poll(self, now_ms: int) -> list[Effect]:
        if now_ms - self._heard_ms > _SILENCE_MS:
            if self.board:
                self._leave(f"it has stopped answering on {self._port}")
            elif self._is_ours and not self._said:
                self._complain(
                    f"nothing answers on {self._port}. Was the board flashed with "
                    '[link] via = "serial"? On a UART, check the wires'
                )
        if self.board:
            self._send(now_ms, self.board.baud)
        elif now_ms >= self._due_ms:
            self._write(packets.pack_line(packets.WHO), now_ms + _ASK_MS)
        if self._reader.damaged and self.board and now_ms >= self._noise_ms:
            count, self._reader.damaged, self._noise_ms = (
                self._reader.damaged,
                0,
                now_ms + _NOISE_MS,
            )
            self._effects.append(Say(f"{self._port}: noise; damaged stretches skipped: {count}"))
        effects, self._effects = self._effects, []
        return effects

    def wait_ms(self, now_ms: int) -> int:
        """How long `poll` can wait if nothing happens."""
        return max(0, self._due_ms - now_ms)

    def close(self, why: str) -> list[Effect]:
        """The port is gone, or the bridge is about to let go of it."""
        if self.board:
            self._effects.append(Write(packets.pack_line(packets.BYE)))
            self._leave(why)
        effects, self._effects = self._effects, []
        return effects

    def _send(self, now_ms: int, baud: int) -> None:
        sender = self._sender
        if sender.line:
            if now_ms < self._due_ms:
                return
        elif self._state_is_due or not sender.start_message_line():
            if not (self._state_is_due or now_ms >= self._ping_ms):
                self._due_ms = self._ping_ms
                return
            sender.start(packets.STATE, self._state())
        self._ping_ms = now_ms + _PING_MS
        # Time for the line, and for what the board has begun to send.
        self._write(sender.line, now_ms + 300 + 16_000_000 // baud)

    def _state(self) -> bytes:
        self._lost += self._assembler.lost
        lost = min(self._lost, 0xFFFF)
        self._lost -= lost
        self._assembler.lost, self._state_is_due = 0, False
        trouble = f"the bridge has no broker: {self._trouble}" if self._trouble else ""
        head = self._will[-4:] + struct.pack(">HH", self._connections % 0x10000, lost)
        return (head + trouble.encode("ascii", "replace"))[: packets.DOWN_BYTES]

    def _write(self, data: bytes, due_ms: int) -> None:
        self._effects.append(Write(data))
        self._due_ms = due_ms

    def _greet(self, body: bytes, now_ms: int) -> None:
        if len(body) < 6 or body[0] != packets.VERSION:
            self._refuse("has the agent of another release. Flash it with this one")
            return
        _, size_limit, length = struct.unpack_from(">BIB", body)
        name, will = body[6 : 6 + length].decode(errors="replace"), body[6 + length :]
        if will != self._will:
            board = self._boards.get(name)
            if board is None:
                ours = " or ".join(f"`{name}`" for name in self._boards)
                self._refuse(f"is `{name}`, not {ours}. Give its file, or another --port")
                return
            try:
                unseal(board.config.key, topics.up(name), will)
            except Refused:
                self._refuse(f"is `{name}`, but not with the key in {board.file}. Flash it again")
                return
            self._leave("it has restarted")
            self.board, self._will, self._is_ours = board, will, True
            self._trouble, self._said = _CONNECTING, set()
            self._effects.append(Connect(board, will))
            self._ping_ms = now_ms + _PING_MS  # the broker will most likely answer before that
        self._heard_ms, self._state_is_due = now_ms, self._trouble != _CONNECTING
        self._sender.restart(size_limit)
        self._assembler.restart()

    def _refuse(self, why: str) -> None:
        self._leave("another board has taken its place")
        self._complain(f"the board on {self._port} {why}")

    def _leave(self, why: str) -> None:
        if self.board:
            name = self.board.config.device
            self._effects += [Publish(topics.up(name), self._will), Disconnect()]
            self._effects.append(Say(f"{name}: {why}"))
            self._sender.clear()
            self.board, self._will, self._lost = None, b"", 0
            self._said = {why}

    def _echoed(self, now_ms: int) -> None:
        """Python's prompt repeats what it is sent. Nobody can be using it, as we hold the port."""
        self._leave("its agent has stopped")
        if not self._is_ours:  # its main.py could be anything
            self._complain(
                f"the board on {self._port} is at Python's prompt. If it is one of these, "
                "reset it or name it with --port"
            )
        elif now_ms >= self._restart_ms:
            self._restart_ms = now_ms + _RESTART_MS
            self._complain(f"the board on {self._port} is at Python's prompt. Restarting it")
            self._write(_RESTART, now_ms + _ASK_MS)

    def _carry(self, packet: Packet, name: str) -> None:
        message = self._assembler.add(packet)
        if message is None:
            return
        topic = message[0].decode(errors="replace")
        ours = topics.up(name), topics.blocks(name)
        if self._trouble or not (topic in ours or allowed(topic)):
            self._lost += 1
        else:
            self._effects.append(Publish(topic, message[1]))

    def _show(self, text: str, now_ms: int) -> None:
        if not self._is_ours:
            return
        if now_ms >= self._text_ms:
            self._text_ms, self._text_lines = now_ms + 10_000, 0
        self._text_lines += 1
        name = self.board.config.device if self.board else self._port
        if self._text_lines <= _TEXT_LINES:
            self._effects.append(Say(f"{name} says: {text.removeprefix(name + ': ')}"))
        elif self._text_lines == _TEXT_LINES + 1:
            self._effects.append(Say(f"{name} says too much; skipping its console for a while"))

    def _complain(self, line: str) -> None:
        if line not in self._said and len(self._said) < 20:
            self._said.add(line)
            self._effects.append(Say(line, is_news=False))
