"""The data folder: where its files are, who holds it, and its secrets."""

import errno
import hmac
import json
import os
import secrets
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from wellhead.cloud.model.config import TEMPLATE, Config
from wellhead.cloud.model.errors import ConflictError, RefusedError, check_format
from wellhead.cloud.storage.files import write_private
from wellhead.cloud.storage.reserve import Reserve

FORMAT = 1
# Below the ports that systems hand to outgoing connections, so ours is still free tomorrow.
_BROKER_PORTS = range(20_000, 32_000)


class DataFolder:
    def __init__(self, path: Path | None = None) -> None:
        """The folder given, else WELLHEAD_DATA, else the user's own."""
        home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
        chosen = path or os.environ.get("WELLHEAD_DATA") or Path(home, "wellhead")
        self.path = Path(chosen).expanduser().absolute()
        self.store = self.path / "store.sqlite"
        self.log = self.path / "log"
        self.token_file = self.path / "admin.token"
        self.tokens = self.path / "tokens.json"  # of format 1
        self.reserve = Reserve(self.path)
        self._config = self.path / "wellhead.toml"
        self._key_file = self.path / "devices.key"
        self._addresses = self.path / "addresses.json"
        self._lock = self.path / "lock"

    @contextmanager
    def hold(self, wait_s: float = 0) -> Iterator[None]:
        """Be the folder's only writer, and set it up if it is new."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite's lock works on every system, and ends with the process however that ends.
            lock = sqlite3.connect(self._lock, timeout=wait_s, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise RefusedError(f"cannot use {self.path} as a data folder: {cause}") from None
        with closing(lock):
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise RefusedError(f"cannot lock {self._lock}: {error}") from None
                raise ConflictError(
                    f"another aggregator is using {self.path}; stop it, or give this one its own "
                    "folder with --data or WELLHEAD_DATA"
                ) from None
            if self.reserve.is_needed:
                self.reserve.release()
            try:
                self._set_up()
                yield
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                raise RefusedError(f"the disk of {self.path} is full; make some room") from None

    def is_held(self) -> bool:
        if not self._lock.exists():
            return False
        try:
            with closing(sqlite3.connect(self._lock, timeout=0)) as lock:
                lock.execute("PRAGMA user_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def config(self) -> Config:
        config = Config.parse(self._config.read_bytes(), str(self._config))
        if config.has_secrets and self._config.stat().st_mode & 0o077:
            with suppress(OSError):  # it may be mounted read-only
                self._config.chmod(0o600)
        return config

    def admin_token(self) -> str:
        token = self.token_file.read_text().strip()
        if len(token) < 16:
            raise RefusedError(f"{self.token_file} is too short; delete it to get a new token")
        return token

    def root_key(self) -> bytes:
        """Device keys are derived from this, so none is ever in the log or the store."""
        try:
            key = bytes.fromhex(self._key_file.read_text())
        except (ValueError, FileNotFoundError):
            key = b""
        if len(key) != 32:
            raise RefusedError(f"{self._key_file} is missing or damaged; restore it from a backup")
        return key

    def identity(self) -> str:
        """Tells this aggregator from the others that share its broker, database or cluster."""
        return hmac.new(self.root_key(), b"identity", "sha256").hexdigest()[:12]

    def addresses(self) -> dict[str, Any]:
        """`broker_port` of the embedded broker, the `broker` last used, and the API's `url`."""
        try:
            found = json.loads(self._addresses.read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            found = None
        check_format(self._addresses, found.get("format") if type(found) is dict else None, FORMAT)
        return dict(found)

    def remember(self, **addresses: Any) -> None:
        merged = {"format": FORMAT} | self.addresses() | addresses
        write_private(self._addresses, json.dumps(merged, indent=2).encode() + b"\n")

    def broker_port(self, config: Config) -> int:
        """The embedded broker's port. It is chosen once, because enrolled files name it."""
        port = config.broker_port or self.addresses().get("broker_port")
        if not port:
            port = _unused_port()
            self.remember(broker_port=port)
        return int(port)

    def _set_up(self) -> None:
        # A newer folder is refused here, before anything in it is touched.
        if self.addresses().get("url"):
            self.remember(url=None)
        new_files = {self._config: TEMPLATE, self.token_file: new_token()}
        if not self.store.exists():  # a new key would lock every enrolled device out
            new_files[self._key_file] = secrets.token_hex(32) + "\n"
        for path, text in new_files.items():
            if not path.exists():
                write_private(path, text.encode())
        for path in (self.token_file, self._key_file):
            if path.exists() and path.stat().st_mode & 0o077:
                path.chmod(0o600)


def new_token() -> str:
    return f"wh_{secrets.token_urlsafe(32)}\n"


def _unused_port() -> int:
    for _ in range(100):
        port = secrets.choice(_BROKER_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise RefusedError("found no free port for the embedded broker; set `broker_port`")
