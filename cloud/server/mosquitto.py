"""The Mosquitto of `serve --listen`: its settings, its process, and keeping its lists current."""

import asyncio
import logging
import os
import re
import shutil
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address
from typing import TYPE_CHECKING

import cbor2

from wellhead.cloud.control.devices import masked_key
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
from wellhead.cloud.storage.files import write_private
from wellhead.cloud.storage.folder import DataFolder
from wellhead.protocol.envelope import MAX_BYTES
from wellhead.protocol.topics import ALL_BLOCKS

if TYPE_CHECKING:
    from wellhead.cloud.aggregator.commit import Commit
    from wellhead.cloud.aggregator.service import Service

DEFAULT_PORT = 8883
INSTALL = "install it with `sudo apt install mosquitto`, or `brew install mosquitto` on macOS"
_WEBSOCKET_PORT = 8471
_PEERS_PORT = 8884
_START_S = 20
_RETRY_S = 1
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
allow_anonymous false
password_file run/viewer.passwords
acl_file run/viewer.acl
"""


def find_mosquitto() -> str | None:
    path = os.pathsep.join([os.environ.get("PATH", ""), *_ELSEWHERE])
    found = shutil.which("mosquitto", path=path)
    return found and os.path.abspath(found)


class Mosquitto:
    """Devices have a TLS listener, the aggregator one on loopback, and browsers a WebSocket.

    The WebSocket is plain, since no browser trusts our authority, so it binds where the API does.
    """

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
        self._own, self.viewer = Login.random("aggregator"), Login.random("viewer")
        self.viewer_login: dict[str, str] | None = None
        self._process: asyncio.subprocess.Process | None = None
        self._is_running = False
        self._devices: dict[tuple[str, bytes], tuple[str, str]] | None = None
        name = self._listen.names[0]
        self.address = str(BrokerAddress(name, self._port, tls=True))
        web_name = name if ip_address(self._web_bind).is_unspecified else web_host
        websocket = str(BrokerAddress(web_name, self._web_port)).replace("mqtt", "ws", 1)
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
        issue(self._path, self._listen.names)
        service.aggregator.handover.keeps_logins = True
        if self._has_peers:
            address = BrokerAddress(self._listen.names[0], self._peers_port, tls=True)
            self._peer = invite_peers(self._folder, address)
            self._folder.remember(peers_port=self._peers_port)
        self._guests = self._read_guests()
        self._write_lists()
        try:
            try:
                await self._start(websocket=True)
                self.viewer_login = {"url": str(self.config.broker_websocket), **vars(self.viewer)}
            except RefusedError as error:
                if "websocket" not in str(error).lower():
                    raise
                _log.warning("This Mosquitto has no WebSockets; browsers use the aggregator.")
                await self._start(websocket=False)
            self._folder.remember(listen_port=self._port, websocket_port=self._web_port)
            service.on_commit(self._follow)
            service.add_task(lambda: self._watch(websocket=self.viewer_login is not None))
            yield
        finally:
            await self._stop()

    def _read_guests(self) -> tuple[str, str]:
        """The user's own accounts, for other people's sensors and for Home Assistant."""
        paths = self._path / "guests.passwords", self._path / "guests.acl"
        passwords, access = (p.read_text("utf-8", "replace") if p.exists() else "" for p in paths)
        return passwords + "\n", access

    def _write(self, name: str, text: str) -> None:
        write_private(self._path / "run" / name, text.encode())

    def _write_lists(self) -> bool:
        """Returns whether the devices have changed."""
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
            return False
        usernames = {name: username for (name, _), (username, _) in devices.items()}
        prefixes = ("live/", *self.config.allow_topics)
        passwords = "".join(line for _, line in devices.values())
        self._write("devices.passwords", self._guests[0] + passwords)
        self._write("devices.acl", access_list(usernames, prefixes, self._guests[1]))
        self._devices = devices
        return True

    def _follow(self, commit: "Commit") -> None:
        """This runs before the API replies, so a login is ready when its key is given out."""
        if any(not entry.startswith(_ROUTINE, 1) for entry in commit.entries):
            self._reload()

    def _reload(self) -> None:
        try:
            changed = self._write_lists()
        except OSError as error:
            _log.error("Cannot update Mosquitto's lists (%s); trying again.", error)
            asyncio.get_running_loop().call_later(_RETRY_S, self._reload)
            return
        if changed:
            self._hang_up()

    def _hang_up(self) -> None:
        """Mosquitto reads its lists again, and disconnects whoever is no longer in them."""
        if self._process and self._is_running:
            with suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGHUP)

    def _write_settings(self, websocket: bool) -> None:
        settings = _SETTINGS.format(
            # Only root's Mosquitto changes its user, after which it could not read our files.
            user="root" if os.geteuid() == 0 else "mosquitto",
            packet_bytes=MAX_BYTES + 1024,
            queued_bytes=32 << 20,
            port=self._port,
            bind=self._listen.bind,
            own_port=self._own_port,
            loopback=LOOPBACK,
        )
        if websocket:
            # Without the domain, some builds ignore an IPv4 address and listen on all of IPv6.
            domain = "" if ":" in self._web_bind else "socket_domain ipv4"
            settings += _WEBSOCKET.format(port=self._web_port, bind=self._web_bind, domain=domain)
        rights = {self._own: ["readwrite #"], self.viewer: ["read live/#", f"read {ALL_BLOCKS}"]}
        if self._peer:
            user = self._peer.username
            settings += _PEERS.format(port=self._peers_port, bind=self._listen.bind, user=user)
            rights[self._peer] = ["readwrite #"]
        self._write("mosquitto.conf", settings)
        for login, granted in rights.items():
            self._write(f"{login.username}.passwords", login.hashed())
            lines = "".join(f"topic {right}\n" for right in granted)
            self._write(f"{login.username}.acl", f"user {login.username}\n{lines}")

    async def _start(self, websocket: bool) -> None:
        self._write_settings(websocket)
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
        listed = self._devices
        said: deque[str] = deque(maxlen=3)
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_S):
                async for line in self._lines():
                    if re.fullmatch(r"mosquitto version \S+ running", line):
                        self._is_running = True
                        if self._devices is not listed:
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

    async def _watch(self, websocket: bool) -> None:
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
                    await self._start(websocket)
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
