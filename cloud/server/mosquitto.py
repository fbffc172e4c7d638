"""The Mosquitto of `serve --listen`: its settings, its process, and keeping its lists current."""

import asyncio
import logging
import os
import re
import shutil
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address
from typing import TYPE_CHECKING

import cbor2

from wellhead.cloud.control.devices import masked_key
from wellhead.cloud.control.tokens import Caller
from wellhead.cloud.model.broker import BrokerAddress
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import ConflictError, RefusedError
from wellhead.cloud.model.sockets import LOOPBACK, listen
from wellhead.cloud.server.addresses import Listen, resolve
from wellhead.cloud.server.logins import (
    Login,
    access_list,
    broker_folder,
    invite_peers,
    join_file,
)
from wellhead.cloud.server.viewers import READS, Viewers, viewers_access
from wellhead.cloud.storage.files import write_private
from wellhead.cloud.storage.folder import DataFolder
from wellhead.protocol.pieces import LARGEST_LIMIT_BYTES

if TYPE_CHECKING:
    from wellhead.cloud.aggregator.commit import Commit
    from wellhead.cloud.aggregator.service import Service

DEFAULT_PORT = 8883
INSTALL = "install it with `sudo apt install mosquitto`, or `brew install mosquitto` on macOS"
_WEBSOCKET_PORT = 8471
_PEERS_PORT = 8884
_START_S = 20
_RETRY_S = 1
_EXPIRY_S = 0.5
_LOCAL = (LOOPBACK, "::1")
_ELSEWHERE = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin")
# Entries of the log that never change a key. Each starts with its kind, after one byte.
_ROUTINE = tuple(
    cbor2.dumps(kind) for kind in ("frame", "tick", "post", "presence", "order", "segment")
)
# Linux then ends the broker when the aggregator ends, even by `kill -9`, which frees its port.
_TETHER = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 15); "
    "os.getppid() == int(sys.argv[1]) and os.execv(sys.argv[2], sys.argv[2:])"
)
_log = logging.getLogger("wellhead")

_SETTINGS = """\
# Written by `wellhead serve --listen` at each start. Changes are lost.
per_listener_settings true
user {user}
log_dest stderr
log_timestamp false
log_type error
log_type warning
log_type information
set_tcp_nodelay true
max_packet_size {packet_bytes}
max_queued_bytes {queued_bytes}
max_queued_messages {queued_messages}

listener {port} {bind}
certfile server.crt
keyfile server.key
allow_anonymous false
use_username_as_clientid true
password_file run/devices.passwords
acl_file run/devices.acl

listener {own_port} {loopback}
allow_anonymous false
password_file run/aggregator.passwords
acl_file run/aggregator.acl
"""
_PEERS = """
listener {port} {bind}
certfile server.crt
keyfile server.key
allow_anonymous false
password_file run/{user}.passwords
acl_file run/{user}.acl
"""
_WEBSOCKET = """
listener {port} {bind}
protocol websockets
{domain}
{tls}
allow_anonymous false
password_file run/viewer.passwords
acl_file run/viewer.acl
"""


def find_mosquitto() -> str | None:
    path = os.pathsep.join([os.environ.get("PATH", ""), *_ELSEWHERE])
    found = shutil.which("mosquitto", path=path)
    return found and os.path.abspath(found)


class Mosquitto:
    """Devices have a TLS listener, the aggregator one on loopback, and browsers a WebSocket."""

    def __init__(
        self, folder: DataFolder, config: Config, address: str, advertise: str | None, web_host: str
    ) -> None:
        if config.broker:
            raise RefusedError(
                "--listen starts a broker, so leave out --broker, and `broker` in wellhead.toml"
            )
        self._listen = Listen.parse(address, advertise)
        program = find_mosquitto()
        if program is None or os.name != "posix":
            advice = INSTALL if os.name == "posix" else "on Windows, run it yourself with --broker"
            raise RefusedError(f"--listen needs Mosquitto 2: {advice}")
        self._program = program
        self._folder = folder
        self._path = broker_folder(folder)
        self._web_bind = resolve(web_host)
        self._has_peers = config.shards is not None or join_file(folder).exists()
        self._peer: Login | None = None
        self._choose_ports()
        self._own, self._viewers = Login.random("aggregator"), Viewers()
        self.has_websocket = self._keys_are_due = True
        self._written: dict[str, str] = {}
        self._process: asyncio.subprocess.Process | None = None
        self._is_running = self._is_stale = False
        self._devices: dict[tuple[str, bytes], tuple[str, str]] | None = None
        name = self._listen.names[0]
        self.address = str(BrokerAddress(name, self._port, tls=True))
        self._web_name = name if ip_address(self._web_bind).is_unspecified else web_host
        web = BrokerAddress(self._web_name, self._web_port, tls=self._web_bind not in _LOCAL)
        websocket = str(web).replace("mqtt", "ws", 1)
        self.config = replace(
            config,
            broker=f"mqtt://{self._own.username}:{self._own.password}@{LOOPBACK}:{self._own_port}",
            broker_websocket=config.broker_websocket or websocket,
        )

    def _choose_ports(self) -> None:
        """Devices' files and proxies name most of them, so those are kept."""
        kept = self._folder.addresses()
        with ExitStack() as held:

            def take(host: str, port: int, or_any: bool) -> int:
                advice = "stop what uses it, or choose another with --listen ADDRESS:PORT"
                try:
                    taken = listen(host, port, "Mosquitto", advice)
                except ConflictError:
                    if not or_any:
                        raise
                    taken = listen(host, 0, "Mosquitto", advice)
                return int(held.enter_context(taken).getsockname()[1])

            named = self._listen.port or kept.get("listen_port")
            self._port = take(self._listen.bind, named or DEFAULT_PORT, or_any=not named)
            self._web_port = take(self._web_bind, kept.get("websocket_port", _WEBSOCKET_PORT), True)
            self._own_port = take(LOOPBACK, 0, False)
            if self._has_peers:
                named = kept.get("peers_port")
                self._peers_port = take(self._listen.bind, named or _PEERS_PORT, or_any=not named)

    @asynccontextmanager
    async def serving(self, service: "Service") -> AsyncIterator[None]:
        """Enter it before the service runs."""
        from wellhead.cloud.server.certificates import issue

        self._state, self._root_key = service.aggregator.state, self._folder.root_key()
        for path in self._path, self._path / "run":
            path.mkdir(mode=0o700, exist_ok=True)
        if self._state.devices and not (self._path / "ca.crt").exists():
            _log.warning(
                "Devices enrolled before the first --listen have no login at this broker. "
                "Give each one with `wellhead enroll NAME --replace --tag … --out FILE`."
            )
        issue(self._path, [*self._listen.names, self._web_name])
        service.aggregator.handover.keeps_logins = True
        if self._has_peers:
            address = BrokerAddress(self._listen.names[0], self._peers_port, tls=True)
            self._peer = invite_peers(self._folder, address)
            self._folder.remember(peers_port=self._peers_port)
        self._guests = self._read_guests()
        self._write_lists()
        try:
            try:
                await self._start()
            except RefusedError as error:
                if "websocket" not in str(error).lower():
                    raise
                _log.warning("This Mosquitto has no WebSockets; browsers use the aggregator.")
                self.has_websocket = False
                await self._start()
            self._folder.remember(listen_port=self._port, websocket_port=self._web_port)
            service.on_commit(self._follow)
            service.add_task(self._watch)
            service.add_task(self._end_expired_logins)
            yield
        finally:
            await self._stop()

    def viewer(self, caller: Caller, is_revoked: Callable[[], bool]) -> dict[str, str]:
        login = self._viewers.login(caller, is_revoked)
        self._reload()
        return {"url": str(self.config.broker_websocket), "reads": READS, **vars(login)}

    def _read_guests(self) -> tuple[str, str]:
        """The user's own accounts, for other people's sensors and for Home Assistant."""
        paths = self._path / "guests.passwords", self._path / "guests.acl"
        passwords, access = (p.read_text("utf-8", "replace") if p.exists() else "" for p in paths)
        return passwords + "\n", access

    def _write(self, name: str, text: str) -> None:
        if self._written.get(name) != text:
            write_private(self._path / "run" / name, text.encode())
            self._written[name], self._is_stale = text, True

    def _write_lists(self) -> None:
        self._write("viewer.passwords", self._viewers.passwords())
        self._write("viewer.acl", viewers_access(self._state))
        if self._keys_are_due:
            self._write_devices()
            self._keys_are_due = False

    def _write_devices(self) -> None:
        known, devices = self._devices or {}, {}
        own = {n: [d.salt, d.mask] for n, d in self._state.devices.items() if not d.revoked}
        for name, (salt, mask) in (self._state.moves.lodgers | own).items():
            entry = known.get((name, salt))
            if entry is None:
                key = masked_key(self._root_key, name, salt, mask)
                login = Login.of_device(name, key, self._root_key)
                entry = login.username, login.hashed()
            devices[name, salt] = entry
        if devices == self._devices:
            return
        usernames = {name: username for (name, _), (username, _) in devices.items()}
        prefixes = ("live/", *self.config.allow_topics)
        passwords = "".join(line for _, line in devices.values())
        self._write("devices.passwords", self._guests[0] + passwords)
        self._write("devices.acl", access_list(usernames, prefixes, self._guests[1]))
        self._devices = devices

    def _follow(self, commit: "Commit") -> None:
        """This runs before the API replies, so a login is ready when its key is given out."""
        may_change_keys = any(not entry.startswith(_ROUTINE, 1) for entry in commit.entries)
        if may_change_keys or commit.assignments:
            self._keys_are_due |= may_change_keys
            self._reload()

    async def _end_expired_logins(self) -> None:
        """It also tries again after a list could not be written."""
        while True:
            await asyncio.sleep(_EXPIRY_S)
            self._reload()

    def _reload(self) -> None:
        try:
            self._write_lists()
        except OSError as error:
            _log.error("Cannot update Mosquitto's lists (%s); trying again.", error)
        self._hang_up()

    def _hang_up(self) -> None:
        """Mosquitto reads its lists again, and disconnects whoever is no longer in them."""
        if self._process and self._is_running and self._is_stale:
            self._is_stale = False
            with suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGHUP)

    def _write_settings(self) -> None:
        settings = _SETTINGS.format(
            # Only root's Mosquitto changes its user, after which it could not read our files.
            user="root" if os.geteuid() == 0 else "mosquitto",
            packet_bytes=LARGEST_LIMIT_BYTES,
            queued_bytes=32 << 20,
            # At QoS 0 only this bounds a slow reader's queue, so it cannot be "no limit".
            queued_messages=20_000,
            port=self._port,
            bind=self._listen.bind,
            own_port=self._own_port,
            loopback=LOOPBACK,
        )
        if self.has_websocket:
            # Without the domain, some builds ignore an IPv4 address and listen on all of IPv6.
            domain = "" if ":" in self._web_bind else "socket_domain ipv4"
            stem = "browsers" if (self._path / "browsers.crt").exists() else "server"
            tls = "" if self._web_bind in _LOCAL else f"certfile {stem}.crt\nkeyfile {stem}.key"
            settings += _WEBSOCKET.format(
                port=self._web_port, bind=self._web_bind, domain=domain, tls=tls
            )
        if self._peer:
            user = self._peer.username
            settings += _PEERS.format(port=self._peers_port, bind=self._listen.bind, user=user)
        self._write("mosquitto.conf", settings)
        for login in filter(None, [self._own, self._peer]):
            self._write(f"{login.username}.passwords", login.hashed())
            self._write(f"{login.username}.acl", f"user {login.username}\ntopic readwrite #\n")

    async def _start(self) -> None:
        self._write_settings()
        self._is_stale = False
        command = [self._program, "-c", "run/mosquitto.conf"]
        if sys.platform == "linux":
            command = [sys.executable, "-I", "-S", "-c", _TETHER, str(os.getpid()), *command]
        self._process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self._path,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the aggregator, which stops the broker last
        )
        said: deque[str] = deque(maxlen=3)
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_S):
                async for line in self._lines():
                    if re.fullmatch(r"mosquitto version \S+ running", line):
                        self._is_running = True
                        self._hang_up()
                        return
                    said.append(line)
        await self._stop()
        raise RefusedError(
            f"{self._program} did not start (Wellhead needs Mosquitto 2). It said: "
            + (" ".join(said) or "nothing")
        )

    async def _lines(self) -> AsyncIterator[str]:
        assert self._process and self._process.stderr
        async for data in self._process.stderr:
            line = data.decode(errors="replace").strip()
            if "does not contain '%c'" not in line:  # our patterns are meant for every user
                yield line

    async def _watch(self) -> None:
        """Pass its errors on, each kind once, and start it again if it ends."""
        told: deque[str] = deque(maxlen=16)
        while True:
            async for line in self._lines():
                if "error" in line.lower() and line not in told:
                    told.append(line)
                    _log.warning("Mosquitto: %s", ascii(line)[1:-1])
            _log.warning("Mosquitto has stopped; starting it again.")
            await self._stop()
            while not self._is_running:
                await asyncio.sleep(_RETRY_S)
                try:
                    await self._start()
                except (RefusedError, OSError) as error:
                    if str(error) not in told:
                        told.append(str(error))
                        _log.error("%s", error)

    async def _stop(self) -> None:
        self._is_running = False
        process = self._process
        if process is None:
            return
        for number in signal.SIGTERM, signal.SIGKILL:
            with suppress(ProcessLookupError):
                process.send_signal(number)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), 5)
                break
