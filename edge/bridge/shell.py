"""Runs a bridge: joins a session to each port that may have a board, and to the broker."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from wellhead.edge.bridge.config import Board
from wellhead.edge.bridge.ports import Finder, Port, PortError
from wellhead.edge.bridge.session import Connect, Disconnect, Effect, Publish, Say, Session, Write
from wellhead.edge.pi.bell import Bell
from wellhead.edge.pi.link import Link
from wellhead.protocol import topics

_LOOK_MS = 500
_ASKING_MS = 10_000  # opening its port restarts many an ESP32
_REST_MS = 20_000  # for which a port with none of our boards is left to other programs
_BAUD_MS = 1500
_UNSENT_BYTES = 1 << 20


@dataclass
class _Attached:
    port: Port
    session: Session
    wanted_ms: int  # when it was opened, or last had a board
    link: Link | None = None


def _now_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class Shell:
    """`ports` are as for a Finder. `tell` gets lines for a person."""

    def __init__(
        self, boards: dict[str, Board], ports: list[str], tell: Callable[[str], None]
    ) -> None:
        self._boards, self._finder, self._tell = boards, Finder(ports), tell
        self._bell = Bell()
        self._stopping = False
        self._attached: dict[str, _Attached] = {}
        self._resting_ms: dict[str, int] = {}
        self._said: dict[str, str] = {}  # the last line about each port
        self._look_ms = 0

    def stop(self) -> None:
        """Make `run` return. Safe in a signal handler, and from another thread."""
        self._stopping = True
        self._bell.ring()

    def run(self, alive: Callable[[], None] = lambda: None) -> None:
        """`alive` is called on each turn."""
        self._tell("looking for " + ", ".join(self._boards))
        try:
            while not self._stopping:
                wait_ms = self.turn(_now_ms())
                alive()
                self._bell.wait(wait_ms / 1000)
        finally:
            self.close()

    def turn(self, now_ms: int) -> int:
        """Returns how long the next can wait."""
        if now_ms >= self._look_ms:
            self._look_ms = now_ms + _LOOK_MS
            self._look(now_ms)
        for name in list(self._attached):
            self._serve(name, now_ms)
        return min([_LOOK_MS, *(its.session.wait_ms(now_ms) for its in self._attached.values())])

    def close(self) -> None:
        for name in list(self._attached):
            self._detach(name, "the bridge has stopped")

    def _missing(self) -> list[Board]:
        found = [its.session.board for its in self._attached.values()]
        return [board for board in self._boards.values() if board not in found]

    def _look(self, now_ms: int) -> None:
        missing, named = self._missing(), self._finder.named
        bauds = sorted({board.baud for board in missing})
        for name, its in list(self._attached.items()):
            if its.session.board:
                its.wanted_ms = now_ms
            elif not missing or (name not in named and now_ms - its.wanted_ms > _ASKING_MS):
                self._detach(name, "")
                self._resting_ms[name] = now_ms + _REST_MS
            else:
                its.port.set_baud(bauds[(now_ms - its.wanted_ms) // _BAUD_MS % len(bauds)])
        if not missing:
            return
        names = named + self._finder.others()
        if names:
            self._said.pop("", None)
        else:
            self._say("", self._finder.why_none())
        # A port that has been unplugged is asked as soon as it is back.
        self._resting_ms = {
            n: ms for n, ms in self._resting_ms.items() if n in names and ms > now_ms
        }
        for name in names:
            is_open = os.path.realpath(name) in map(os.path.realpath, self._attached)
            if not is_open and name not in self._resting_ms:
                try:
                    port = Port(name, bauds[0], self._bell.ring)
                except PortError as error:
                    self._say(name, str(error))
                    continue
                if name in named:
                    self._finder.remember(name)
                session = Session(name, self._boards, now_ms, self._finder.is_ours(name))
                self._attached[name] = _Attached(port, session, now_ms)

    def _serve(self, name: str, now_ms: int) -> None:
        its = self._attached[name]
        session, is_lost = its.session, its.port.is_lost
        if its.link:
            for kind, _, detail in its.link.take():
                hear = session.deliver if kind == "message" else session.broker
                self._carry_out(name, hear(detail, now_ms))
        if its.link:
            session.lose(sum(its.link.take_dropped().values()) + its.link.take_oversize())
        self._carry_out(name, session.read(its.port.take(), now_ms))
        if is_lost:
            self._detach(name, f"{name} has been unplugged")
        elif session.board and not its.link:  # it is the second of two with one name
            session.close("")
            self._detach(name, "")
            self._resting_ms[name] = now_ms + _REST_MS

    def _carry_out(self, name: str, effects: list[Effect]) -> None:
        its = self._attached[name]
        for effect in effects:
            match effect:
                case Write(data):
                    its.port.write(data)
                case Say(line, is_news):
                    self._say(name, line, is_news)
                case Connect(board, will):
                    its.link = self._connect(name, board, will)
                case Publish(topic, payload):
                    link = its.link
                    has_room = link and link.unsent_bytes() < _UNSENT_BYTES
                    if not (link and has_room and link.publish(topic, payload)):
                        its.session.lose(1)
                case Disconnect() if its.link:
                    its.link.close()
                    its.link = None

    def _connect(self, name: str, board: Board, will: bytes) -> Link | None:
        device = board.config.device
        for other, its in self._attached.items():
            if its.link and its.session.board is board and not its.port.is_lost:
                self._say(name, f"{other} and {name} both have `{device}`. Flash one as another")
                return None
        self._finder.remember(name)
        self._say(name, f"{device}: found on {name}", is_news=True)
        return Link(board.config, [topics.down(device)], (topics.up(device), will), self._bell.ring)

    def _detach(self, name: str, why: str) -> None:
        self._carry_out(name, self._attached[name].session.close(why))
        self._attached.pop(name).port.close()

    def _say(self, name: str, line: str, is_news: bool = False) -> None:
        """A port that is tried again and again is complained of once."""
        if is_news or line != self._said.get(name):
            self._said[name] = line
            self._tell(line)
