"""Who may do what on the broker that `serve --listen` starts, in Mosquitto's own formats."""

import hashlib
import hmac
import re
import secrets
import tomllib
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

from wellhead.cloud.model.broker import BrokerAddress
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.storage.files import write_private
from wellhead.cloud.storage.folder import DataFolder
from wellhead.protocol import rows, topics

# Mosquitto 2.0's own number. Stretching adds nothing to a random 192-bit password.
_ROUNDS = 101
PEER = "wellhead-peer"  # the user name of the other aggregators
_JOIN = """\
# For the wellhead.toml of another aggregator, which also needs ca.crt as its SSL_CERT_FILE.
# This login may read and write every topic. Delete the file and restart to get a new one.
broker = "{url}"
"""

Branch = tuple[str, str]  # a topic filter before a device's name, and the rest of that level


@dataclass(frozen=True)
class Login:
    username: str
    password: str = field(repr=False)

    @classmethod
    def random(cls, username: str) -> "Login":
        return cls(username, secrets.token_hex(24))

    @classmethod
    def of_device(cls, device: str, key: bytes, root_key: bytes) -> "Login":
        """The password follows from the key, so it is stored nowhere and ends with the key.

        The user name is also the client id. Its secret ending stops a client of another listener
        from taking that id, which would disconnect the device.
        """
        ending = hmac.digest(root_key, b"username:" + device.encode(), "sha256").hex()[:16]
        password = hmac.digest(key, b"broker password", "sha256").hex()[:48]
        return cls(re.sub(r"[^\w\-]", "_", device, flags=re.ASCII) + "." + ending, password)

    def hashed(self) -> str:
        """Its line in a password file."""
        salt = secrets.token_bytes(12)
        digest = hashlib.pbkdf2_hmac("sha512", self.password.encode(), salt, _ROUNDS)
        encoded = "$".join(b64encode(part).decode() for part in (salt, digest))
        return f"{self.username}:$7${_ROUNDS}${encoded}\n"


def broker_folder(folder: DataFolder) -> Path:
    return folder.path / "broker"


def join_file(folder: DataFolder) -> Path:
    return broker_folder(folder) / "join.toml"


def invite_peers(folder: DataFolder, address: BrokerAddress) -> Login:
    """Writes down how other aggregators reach the broker. Their password is kept."""
    path, login = join_file(folder), Login.random(PEER)
    if path.exists():
        try:
            kept = BrokerAddress.parse(tomllib.loads(path.read_text())["broker"]).password
        except (ValueError, KeyError, TypeError, RefusedError):
            kept = None
        if not kept or not kept.isalnum():
            raise RefusedError(f"{path} is damaged; delete it to get a new login")
        login = Login(PEER, kept)
    url = str(address).replace("://", f"://{PEER}:{login.password}@")
    write_private(path, _JOIN.format(url=url).encode())
    return login


def enrolled_fields(folder: DataFolder, device: str, key: bytes) -> dict[str, str]:
    """What a device's file needs besides its key, if the folder is served with `--listen`."""
    address = folder.addresses().get("listen")
    if not address:
        return {}
    login = Login.of_device(device, key, folder.root_key())
    return {
        "broker": address,
        "username": login.username,
        "password": login.password,
        "ca": (broker_folder(folder) / "ca.crt").read_text(),
    }


def own_branch(parts: list[str]) -> Branch | None:
    """Of a policy's topic, given as [text, field, text, …], the part that is one device's."""
    marks = ["\0" if field == "device" else "+" for field in parts[1::2]]
    text = "".join(chain.from_iterable(zip_longest(parts[::2], marks, fillvalue="")))
    before, found, after = text.partition("\0")
    *levels, start = before.split("/")
    end = after.partition("/")[0]
    before = "/".join([*("+" if "+" in level else level for level in levels), start])
    # Mosquitto has no wildcard for a part of a level, and `%` begins its own fields.
    is_plain = (before + end).isprintable() and "%" not in before + end
    return (before, end) if found and is_plain and "+" not in start + end else None


def access_list(
    usernames: Mapping[str, str], prefixes: Iterable[str], branches: Iterable[Branch], guests: str
) -> str:
    """For devices, by name. Under each prefix, the level named after a device is its alone, as
    is each of `branches` with its name filled in.

    Mosquitto tries a user's own lines before the patterns, so each device needs one line of
    `deny`, not one for every other device.
    """
    levels = [p if p.endswith("/") or not p else p + "/" for p in dict.fromkeys(prefixes)]
    named = tuple(filter(None, levels))
    # A wildcard in a device's own level would let one device write under another's name.
    wild = tuple(level + "+" for level in named)
    deeper = (b for b in sorted(branches) if b[0].startswith(named) and not b[0].startswith(wild))
    owned = dict.fromkeys([*((level, "") for level in named), *deeper])
    own, denied = [], [f"pattern deny {topics.PREFIX}#"]
    for device, username in usernames.items():
        own += [f"user {username}", f"topic write {topics.up(device)}"]
        own += [f"topic write {topics.blocks(device)}", f"topic read {topics.down(device)}"]
        for before, after in owned:
            branch = rows.topic([before, "device", after + "/#"], 0, {"device": device})
            if not branch.startswith(topics.PREFIX):
                own.append(f"topic write {branch}")
                denied.append(f"pattern deny {branch}")
    shared = [f"pattern write {level}#" for level in levels]
    # Guests first: their lines with no `user` are for anonymous clients, and none is let in.
    return "\n".join([guests, *own, *denied, *shared]) + "\n"
