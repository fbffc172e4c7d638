"""One Modbus connection or serial line. Its streams and outputs take turns, and writes go first."""

import itertools
import logging
import queue
import select
import threading
import time
from concurrent.futures import Future
from functools import cache
from typing import Any, NamedTuple

from pymodbus import FramerType, ModbusException
from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException

_EXCEPTIONS = {1: "no such function", 2: "no such address", 3: "a bad value", 4: "it has failed"}
_GATEWAY_EXCEPTIONS = (10, 11)


class Endpoint(NamedTuple):
    host: str | None
    port: Any  # a number, or with no host a serial port
    rtu: bool
    baud: int = 0
    parity: str = "N"
    stop_bits: int = 1


class Refusal(OSError):
    """The unit is there, and answers with an exception."""


class Line:
    def __init__(self, endpoint: Endpoint) -> None:
        # It logs each failure with a dump of frames. The driver reports them, once.
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
        self._endpoint = host, port, rtu, baud, parity, stop_bits = endpoint
        self._name = f"{host}:{port}" if host else port
        self._client: Any
        if host:
            framer = FramerType.RTU if rtu else FramerType.SOCKET
            self._client = ModbusTcpClient(host, port=port, framer=framer, retries=0)
        else:
            self._client = ModbusSerialClient(
                port, baudrate=baud, parity=parity, stopbits=stop_bits, retries=0
            )
        # Bounded by its users, each of which waits for its answer.
        self._waiting: queue.PriorityQueue[Any] = queue.PriorityQueue()
        self._numbers = itertools.count()
        self._unanswered: set[int] = set()
        self._answering: set[int] = set()
        threading.Thread(target=self._serve, daemon=True).start()

    def ask(self, unit: int, timeout_s: float, call: str, *given: Any, **more: Any) -> Future[Any]:
        """Make one of pymodbus's calls. The future gives the reply, or raises OSError."""

        def request() -> Any:
            return getattr(self._client, call)(*given, device_id=unit, **more)

        future: Future[Any] = Future()
        reads = call.startswith("read")
        self._waiting.put((reads, next(self._numbers), future, unit, timeout_s, request))
        return future

    def _serve(self) -> None:
        while True:
            reads, _, future, unit, timeout_s, request = self._waiting.get()
            future.set_running_or_notify_cancel()
            try:
                future.set_result(self._exchange(unit, timeout_s, request, reads))
            except Exception as error:
                future.set_exception(error)

    def _connect(self) -> bool:
        """True if a TCP connection is used again, and so may have been dropped unnoticed."""
        client, host = self._client, self._endpoint.host
        # Between requests, all that can be waiting is the end of the connection or a stale reply.
        if host and client.socket and select.select([client.socket], [], [], 0)[0]:
            client.close()
        reused = bool(host and client.socket)
        if not client.connect():
            advice = "" if host else ": is it there, free, and ours to open?"
            raise ConnectionError(f"cannot connect to {self._name}{advice}")
        return reused

    def _exchange(self, unit: int, timeout_s: float, request: Any, reads: bool) -> Any:
        client, rtu = self._client, self._endpoint.rtu
        client.comm_params.timeout_connect = timeout_s
        client.transaction.comm_params.timeout_connect = timeout_s
        reused = self._connect()
        try:
            if unit in self._unanswered:
                # An RTU reply does not say what it answers, and an old one may yet come. So the
                # first is thrown away, and whatever follows it.
                request()
                time.sleep(timeout_s)
                client.close()
                self._unanswered.discard(unit)
            reply = request()
        except (ModbusException, OSError) as error:
            client.close()
            # A firewall forgets a connection without a word. A write is not repeated for that,
            # as a newer value may be waiting; otherwise it can be, since it sets a whole value.
            forgotten = reads and not rtu and unit in self._answering
            self._answering.discard(unit)
            if reused and (forgotten or isinstance(error, ConnectionException | ConnectionError)):
                return self._exchange(unit, timeout_s, request, reads)
            if rtu:
                self._unanswered.add(unit)
            raise TimeoutError(f"no reply from unit {unit} at {self._name}") from None
        self._answering.add(unit)
        if reply.isError():
            code = reply.exception_code
            if code in _GATEWAY_EXCEPTIONS:
                raise TimeoutError(f"{self._name} cannot reach unit {unit}")
            raise Refusal(f"unit {unit} refuses: {_EXCEPTIONS.get(code, f'exception {code}')}")
        return reply


@cache
def line_to(endpoint: Endpoint) -> Line:
    """One for the whole process: a port opens only once, and a PLC takes few connections."""
    return Line(endpoint)
