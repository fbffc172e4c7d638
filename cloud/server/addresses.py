"""What `--listen ADDRESS` means: where the broker binds, and the name by which devices call it."""

import re
import socket
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address

from wellhead.cloud.model.errors import RefusedError

_ADDRESS = re.compile(r"(?:mqtts://)?(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9_.\-]*))(?::(\d{1,5}))?")
_GET_ADDRESS = 0x8915  # SIOCGIFADDR
_VIRTUAL = ("docker", "br-", "veth", "virbr", "tun", "tap")


@dataclass(frozen=True)
class Listen:
    bind: str  # an IP address
    port: int | None
    names: list[str]  # for the certificate. Devices' files get the first.

    @classmethod
    def parse(cls, text: str, advertise: str | None = None) -> "Listen":
        host, port = _split("--listen", text)
        bind = resolve(host or "0.0.0.0")
        if ip_address(bind).is_unspecified:
            own = socket.gethostname().encode("idna").decode()
            names = [*_own_addresses(), own, own.partition(".")[0] + ".local", "127.0.0.1"]
        elif ip_address(bind).is_loopback and host not in (bind, "localhost"):
            raise RefusedError(
                f"here `{host}` means {bind}, which no other machine can reach; "
                f"write --listen 0.0.0.0 --advertise {host}"
            )
        else:
            names = [host, bind]
        if advertise:
            name, other_port = _split("--advertise", advertise)
            if other_port or not name:
                raise RefusedError("--advertise takes a host's name or address, with no port")
            names.insert(0, name)
        return cls(bind, port, list(dict.fromkeys(names)))


def resolve(host: str) -> str:
    """An address of the host, IPv4 if it has one."""
    with suppress(ValueError):
        return str(ip_address(host))
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise RefusedError(f"cannot listen on `{host}`: no address has that name") from None
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def _split(option: str, text: str) -> tuple[str, int | None]:
    with suppress(ValueError):
        return str(ip_address(text)), None
    found = _ADDRESS.fullmatch(text)
    host = (found[1] or found[2]) if found else ""
    if not found or host.isdigit() or not 0 < int(found[3] or 1) <= 65535:
        raise RefusedError(
            f"{option} takes this machine's address, such as 192.168.1.10, 192.168.1.10:8883 or "
            f"0.0.0.0 for all of them, not `{text}`"
        )
    return host, int(found[3]) if found[3] else None


def _own_addresses() -> list[str]:
    """Of this machine's network interfaces, real ones first. Elsewhere than Linux, none."""
    found: list[str] = []
    if sys.platform == "linux":
        import fcntl

        names = sorted((n for _, n in socket.if_nameindex()), key=lambda n: n.startswith(_VIRTUAL))
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            for name in names:
                with suppress(OSError):  # it has no address
                    reply = fcntl.ioctl(probe, _GET_ADDRESS, struct.pack("40s", name.encode()))
                    found.append(socket.inet_ntoa(reply[20:24]))
    return [address for address in found if not ip_address(address).is_loopback]
