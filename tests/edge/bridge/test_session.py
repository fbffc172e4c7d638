"""A bridge's state machine and a board's link, joined by a wire on a fake clock."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from tests.edge.agent.bench import DEVICE, KEY
from tests.edge.bridge import echo_board
from tests.edge.bridge.echo_board import EchoBoard
from tests.edge.micropython.rig import device_file
from wellhead.edge.agent.payload import Payload
from wellhead.edge.bridge.config import read_boards
from wellhead.edge.bridge.session import Connect, Disconnect, Publish, Say, Session, Write
from wellhead.edge.pi.interpreter import stage_modules
from wellhead.protocol import packets, topics

UP = topics.up(DEVICE)


class Remote:
    """An EchoBoard on MicroPython."""

    def __init__(self, process):
        self._process, self.state = process, {"online": False}

    def step(self, tick_ms, data, is_busy):
        print(json.dumps([tick_ms, data.hex(), is_busy]), file=self._process.stdin, flush=True)
        output, self.state = json.loads(self._process.stdout.readline())
        return bytes.fromhex(output)


class Wire:
    def __init__(self, folder):
        self.boards = read_boards([device_file(folder, "mqtts://b", '[link]\nvia = "serial"')])
        self.board, self.now_ms = EchoBoard(), 0
        self.session = Session("tty", self.boards, 0)
        self.effects, self._down = [], b""
        self.damage, self.is_busy = lambda data: data, lambda: False

    def do(self, effects):
        self.effects += effects
        for effect in effects:
            if isinstance(effect, Write):
                self._down += effect.data
            elif isinstance(effect, Connect):
                self.do(self.session.broker(None, self.now_ms))

    def run(self, ms, until=lambda: False):
        end_ms = self.now_ms + ms
        while self.now_ms < end_ms and not until():
            self.now_ms += 20
            down, self._down = self.damage(self._down), b""
            up = self.damage(self.board.step(self.now_ms, down, self.is_busy()))
            self.do(self.session.read(up, self.now_ms))

    def deliver(self, *payloads):
        for payload in payloads:
            self.do(self.session.deliver(payload, self.now_ms))

    def published(self, topic="echo"):
        return [e.payload for e in self.effects if isinstance(e, Publish) and e.topic == topic]

    def all(self, kind):
        return [effect for effect in self.effects if isinstance(effect, kind)]

    @property
    def log(self):
        return "\n".join(effect.line for effect in self.all(Say))


@pytest.fixture
def wire(tmp_path, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # a board's heap is smaller than pytest's
    return Wire(tmp_path)


@pytest.fixture
def online(wire):
    wire.run(200)
    assert wire.board.state["online"]
    return wire


@pytest.fixture(params=["cpython", "micropython"])
def either(request, wire, tmp_path):
    if request.param == "cpython":
        yield wire
        return
    command = [request.getfixturevalue("micropython"), Path(echo_board.__file__)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env={"MICROPYPATH": stage_modules(tmp_path)}, **pipes
    ) as process:
        wire.board = Remote(process)
        yield wire


def noise(chance, rate):
    def damage(data):
        data = bytearray(data)
        while chance.random() < min(0.9, rate * (len(data) + 1)):
            at, junk = (
                chance.randrange(len(data) + 1),
                chance.randbytes(chance.choice([0, 1, 1, 40])),
            )
            text = chance.choice(
                [junk, junk, junk, b"\x03", b"\r\n", packets.MARK, b"OSError: 5\r\n"]
            )
            data[at : at + chance.choice([0, 1, 1, 30])] = text
        return bytes(data)

    return damage


def test_every_size_and_byte_passes_a_clean_wire(either):
    edges = (0, 173, 351, 1002, 2015, 3275, 8190)  # of packets each way, the inbox and the limit
    sent = [random.Random(size).randbytes(size + more) for size in edges for more in (0, 1, 2)]
    sent += [b"\x03" * 300, b"\xfb\x08\x7f" * 200, b"\n\xfb\x08\x7f\x03\0\0\1" * 200]
    either.run(200)
    either.deliver(*sent)
    either.run(20_000, until=lambda: len(either.published()) == len(sent))
    assert either.published() == sent and "noise" not in either.log
    assert not any(b"\x03" in write.data for write in either.all(Write))


@pytest.mark.parametrize("seed", range(3))
def test_noise_alters_nothing_loses_no_plan_and_what_it_loses_is_counted(either, seed):
    chance = random.Random(seed)
    either.run(200)
    either.damage, either.is_busy = noise(chance, 0.0004), lambda: either.now_ms % 3000 < 900
    sent = [chance.randbytes(chance.choice([30, 130, 700, 5000])) for _ in range(40)]
    either.deliver(*sent)
    either.run(200_000, until=lambda: either.board.state.get("received") == len(sent))
    either.damage = lambda data: data
    either.run(1000)
    either.deliver(b"last")
    either.run(5000)
    *heard, last = either.published()
    state = either.board.state
    assert last == b"last" and heard == [payload for payload in sent if payload in heard]
    assert (state["received"], state["connections"], state["unsent"]) == (41, 1, 0)
    assert 0 < state["lost_messages"] == len(sent) - len(heard) and state["damaged_lines"]
    assert "noise" in either.log


def test_the_board_knows_when_the_broker_is_away(online):
    for trouble in ["the connection was lost", "it cannot be reached"] * 3:
        online.do(online.session.broker(trouble, online.now_ms))
        online.run(3000)
        assert not online.board.state["online"]
    assert online.log.count("no broker at b:8883: it cannot be reached") == 1
    assert online.log.count("says: not connected") == 2
    online.do(online.session.broker(None, online.now_ms))
    online.run(100)
    assert online.board.state["online"] and len(online.all(Connect)) == 1


def test_an_outage_too_short_for_the_board_to_hear_of_is_still_a_new_connection(online):
    online.is_busy = lambda: True
    online.deliver(b"a line on its way")
    for trouble in ("lost", None):
        online.do(online.session.broker(trouble, online.now_ms))
    online.is_busy = lambda: False
    online.run(2000)
    assert online.board.state["online"] and online.board.state["connections"] == 2


@pytest.mark.parametrize("cut_ms, logins", [(8000, 1), (20_000, 2)])
def test_both_ends_notice_a_cut_wire_and_find_each_other_again(online, cut_ms, logins):
    online.deliver(bytes(3000))
    online.run(100)
    online.damage = lambda data: b""
    online.run(cut_ms)
    assert not online.board.state["online"]
    assert online.published(UP) == [online.board.will()] * (logins - 1)
    online.damage = lambda data: data
    online.run(3000)
    assert online.board.state["online"] and len(online.all(Connect)) == logins
    assert online.published() == [bytes(3000)] * (2 - logins)


def test_a_board_that_restarts_unseen_gets_a_connection_with_its_new_will(online):
    old, online.board = online.board, EchoBoard(boot=2)
    online.run(2500)
    assert [login.will for login in online.all(Connect)] == [old.will(), online.board.will()]
    assert online.published(UP) == [old.will()] and len(online.all(Disconnect)) == 1
    assert online.board.state["online"]


def test_a_bridge_that_stops_says_so_to_both_sides(online):
    online.do(online.session.close("stopped"))
    online.session = Session("tty", {}, online.now_ms + 1000)
    online.run(20)
    assert not online.board.state["online"] and online.published(UP) == [online.board.will()]


@pytest.mark.parametrize(
    "name, key, advice",
    [
        ("other", KEY, "on tty is `other`, not `press-1`"),
        (DEVICE, bytes(32), "not with the key in"),
    ],
)
def test_the_wrong_board_is_named_once_and_never_logged_in(wire, name, key, advice):
    wire.board = EchoBoard(name, key)
    wire.run(30_000)
    assert wire.log.count(advice) == 1 and "nothing answers" not in wire.log
    assert not wire.all(Connect) and not wire.board.state["online"]


def test_another_release_and_a_silent_port_are_explained(wire):
    wire.is_busy = lambda: True
    wire.run(40_000)
    wire.do(wire.session.read(packets.pack(packets.HELLO, 0, bytes([2] * 9)), wire.now_ms))
    assert wire.log.count("nothing answers on tty") == wire.log.count("another release") == 1


def test_a_board_publishes_only_where_its_agent_may(online):
    names = [UP, "wellhead/blocks/press-1", "küche/" + "x" * 900]
    wrong = [topics.down(DEVICE), topics.up("other"), "wellhead/blocks/other", "a/#", "$SYS/a", ""]
    online.board.messages = [(topic, Payload(b"1")) for topic in names + wrong]
    online.run(2500)
    assert [effect.topic for effect in online.all(Publish)] == names
    assert online.board.state["lost_messages"] == len(wrong)


def test_an_oversize_message_and_a_flood_are_counted_and_do_not_fill_the_wire(online):
    online.deliver(bytes(1 << 20), *[b"x"] * 99)
    online.run(4000)
    state = online.board.state
    assert (state["refused_oversize"], state["received"], state["lost_messages"]) == (1, 63, 36)


def test_a_slow_wire_is_never_overfilled_and_frames_go_before_arrays(wire):
    wire.board = EchoBoard(baud=9600)
    wire.run(2000)
    sizes = []
    wire.damage = lambda data: sizes.append(len(data)) or data
    wire.board.messages = [("live", Payload(bytes(1000)))] * 8
    wire.run(100)
    wire.board.messages = [(UP, Payload(b"alarm"))]
    wire.run(15_000)
    assert [effect.topic for effect in wire.all(Publish)] == ["live", UP] + ["live"] * 7
    assert sum(sizes[1:1000:2]) <= 256 + 10 * 960 and wire.board.state["connections"] == 1


def test_the_console_is_shown_but_cannot_flood_the_log(online):
    text = b'>>> \r\nTraceback:\r\n  File "a.py", line 1\r\n\x1b[2J\r\nno newline '
    online.do(online.session.read(text + packets.pack(packets.GOT, 0), online.now_ms))
    shown = ["Traceback:", '  File "a.py", line 1', "no newline"]
    assert "\n".join("press-1 says: " + line for line in shown) in online.log
    online.do(online.session.read(b"again\r\n" * 5000, online.now_ms))
    assert online.log.count("again") < 200 and "too much" in online.log and "\x1b" not in online.log


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_board_at_the_prompt_is_restarted_only_on_a_port_that_is_ours(wire, is_ours):
    session = Session("tty", wire.boards, 0, is_ours)
    (question,) = session.poll(0)
    effects = session.read(b">>> " + question.data, 10)
    assert (Write(b"\x03\x04") in effects) == is_ours
    assert any("at Python's prompt" in e.line for e in effects if isinstance(e, Say))
