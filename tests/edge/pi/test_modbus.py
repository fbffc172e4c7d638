"""pymodbus's servers, over TCP and on a pty."""

import asyncio
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from pymodbus import FramerType
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.edge.agent.bench import planned
from tests.edge.pi.site import Cable
from tests.end_to_end.plant import free_port
from wellhead.edge.agent.codecs import modbus
from wellhead.edge.pi.modbus_line import Endpoint, Line

REGISTERS = [0x4366, 0x199A, 0x199A, 0x4366, 0x6643, 0x9A19, 0x9A19, 0x6643, 0x19, 0xFFC9, 0x8000]
FIELDS = """
fields.abcd = { address = 0, type = "float32" }
fields.cdab = { address = 2, type = "float32", order = "CDAB" }
fields.badc = { address = 4, type = "float32", order = "BADC" }
fields.dcba = { address = 6, type = "float32", order = "DCBA" }
fields.warm = { address = 8, type = "int16", scale = 0.1, missing = 0x8000 }
fields.cold = { address = 9, type = "int16", scale = 0.1, missing = 0x8000 }
fields.none = { address = 10, type = "int16", scale = 0.1, missing = -32768 }
fields.flag = { address = 8, bit = 3 }
fields.unit = { address = 0, area = "input" }
fields.coil = { address = 1, area = "coil" }
fields.door = { address = 0, area = "discrete" }
"""
VALUES = dict.fromkeys(["abcd", "cdab", "badc", "dcba"], 230.1) | {
    **{"warm": 2.5, "cold": -5.5, "none": None},
    **{"flag": True, "unit": 1, "coil": True, "door": False},
}


def unit(number):
    def block(values, kind):
        return [SimData(0, values=values, datatype=kind)]

    bits = [block([False, True] + [False] * 14, DataType.BITS) for _ in range(2)]
    words = [block(values, DataType.REGISTERS) for values in (list(REGISTERS), [number])]
    return SimDevice(number, (*bits, *words))


@contextmanager
def serving(kind, **where):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def start():
        server = kind([unit(1), unit(2)], **where)
        await server.serve_forever(background=True)
        return server

    server = asyncio.run_coroutine_threadsafe(start(), loop).result(10)
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result(10)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture(params=["tcp", "rtu over tcp", "rtu"])
def link(request, site):
    if "tcp" in request.param:
        port, framing = free_port(), request.param[:3]
        framer = FramerType.RTU if framing == "rtu" else FramerType.SOCKET
        with serving(ModbusTcpServer, address=("127.0.0.1", port), framer=framer):
            where = f'host = "127.0.0.1"\nport = {port}\nframing = "{framing}"'
            yield f'driver = "modbus"\n{where}\ntimeout = "5s"\n'
            site.close()
    else:
        ours = Cable(lambda data: theirs.write(data))
        theirs = Cable(ours.write)
        with ours, theirs, serving(ModbusSerialServer, port=theirs.port):
            yield f'driver = "modbus"\nport = "{ours.port}"\nbaud = 115200\ntimeout = "5s"\n'
            site.close()


def test_every_kind_of_field_and_two_units_on_one_line(site, link):
    other = f'[streams.t]\n{link}rate = 5\nunit = 2\narea = "input"\nfields = {{ n = 0, bad = 99 }}'
    site.start(f"[streams.s]\n{link}rate = 5{FIELDS}{other}", "r = s |> store\nq = t |> store")
    site.until(lambda: site.column("abcd") and site.column("n") and site.fault("t"))
    records = site.records(len(site.results))
    assert VALUES in records and {"n": 2, "bad": None} in records
    assert site.fault("t") == "`bad`: unit 2 refuses: no such address" and not site.fault()


def test_outputs_are_written_within_what_the_register_holds(site, link):
    tables = f"""[streams.s]\n{link}rate = 20
fields = {{ word = 10, pair = {{ address = 0, type = "float32" }}, on = {{ address = 0, area = "coil" }} }}
[outputs.word]\n{link}address = 10\nscale = 0.1\nsafe = 0
[outputs.pair]\n{link}address = 0\ntype = "float32"\nsafe = 0
[outputs.on]\n{link}address = 0\nsafe = false
"""  # noqa: E501
    site.start(tables, "r = s |> actuate word = 7000 |> actuate pair = 1.5 |> actuate on = true")
    site.send("plan", **planned("r = s |> store", "q"))
    site.until(lambda: {"word": 65535, "pair": 1.5, "on": True} in site.records(len(site.results)))
    site.send("remove", policy="p")
    site.until(lambda: site.records(len(site.results))[-1] == {"word": 0, "pair": 0, "on": False})


def test_a_server_that_comes_late_gives_null_and_a_fault_until_then(site):
    port = free_port()
    site.start(
        f'[streams.s]\ndriver = "modbus"\nhost = "127.0.0.1"\nport = {port}\nrate = 20\n'
        "fields.n = 8"
    )
    site.until(lambda: "cannot connect" in site.fault() and site.counters().get("restarts"))
    with serving(ModbusTcpServer, address=("127.0.0.1", port)):
        site.until(lambda: 25 in site.column("n") and not site.fault() and site.gaps)
    assert site.column("n")[:3] == [None] * 3 and site.gaps[0].reason == "sensor"


def test_a_late_reply_is_not_taken_for_the_next_one(site):
    held = []

    def answer(request):
        """Register n holds 100 + n. The reply about 0 comes only with the next request."""
        frame = bytes([1, 3, 2, 0, 100 + request[3]])
        held.append(frame + modbus._crc(frame))
        if request[3]:
            replies, held[:] = b"".join(held), []
            return replies

    with Cable(answer) as cable:
        site.start(
            f'[streams.s]\ndriver = "modbus"\nport = "{cable.port}"\nrate = 1\n'
            'timeout = "300ms"\nfields = { first = 0, second = 10 }'
        )
        site.until(lambda: any(site.column("second")))
        assert set(site.column("first")) == {None} and set(site.column("second")) - {None} == {110}


@contextmanager
def forgetful(port, how):
    """A way to the server at `port` that serves one request on each connection."""

    def serve(near):
        with near, socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
            far.sendall(near.recv(999))
            near.sendall(far.recv(999))
            if how != "closes":
                near.recv(999)
            if how == "ignores":
                near.recv(999)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[door.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as door:
        threading.Thread(target=accept, daemon=True).start()
        yield door.getsockname()[1]
        door.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("how", "rtu"), [("closes", False), ("closes", True), ("hangs up", False), ("ignores", False)]
)
def test_no_request_is_lost_to_a_connection_that_the_other_end_has_dropped(how, rtu):
    port, framer = free_port(), FramerType.RTU if rtu else FramerType.SOCKET
    server = serving(ModbusTcpServer, address=("127.0.0.1", port), framer=framer)
    with server, forgetful(port, how) as door:
        line, timeout_s = Line(Endpoint("127.0.0.1", door, rtu)), 0.5 if how == "ignores" else 5
        for value in (25, 26, 27):
            if value > 25 and how != "ignores":
                line.ask(1, timeout_s, "write_register", 8, value).result()
            reply = line.ask(1, timeout_s, "read_holding_registers", 8).result()
            assert reply.registers == [25 if how == "ignores" else value]


def test_a_write_does_not_queue_behind_reads():
    functions, release = [], threading.Event()

    def answer(request):
        functions.append(request[1])
        release.wait(10)
        frame = bytes([1, 3, 2, 0, 0])
        return request if request[1] == 6 else frame + modbus._crc(frame)

    with Cable(answer) as cable:
        line = Line(Endpoint(None, cable.port, True, 115200))
        asked = [line.ask(1, 5, "read_holding_registers", 0) for _ in range(4)]
        asked.append(line.ask(1, 5, "write_register", 0, 0))
        release.set()
        for each in asked:
            each.result()
    assert functions.index(6) <= 1
