"""Topic names. The device is one whole level, so an access list can confine it to its own."""

from hashlib import sha256

PREFIX = "wellhead/"
SHARDS = 64
ALL_UP = "wellhead/up/+/+"
ALL_BLOCKS = "wellhead/blocks/+"
MAX_DEVICE_BYTES = 64
MAX_LEVELS = 128  # EMQX's default. Mosquitto hangs up past 200.


def is_barred(character: str) -> bool:
    """Brokers hang up on a topic with a control character, a surrogate or a non-character."""
    code = ord(character)
    if code < 0xD800:
        return code < 32 or 127 <= code < 160
    return code < 0xE000 or 0xFDD0 <= code <= 0xFDEF or code & 0xFFFE == 0xFFFE


def check_device(device: str) -> None:
    """Raise ValueError unless this name can stand in a topic and a broker's password file."""
    if not 0 < len(device.encode()) <= MAX_DEVICE_BYTES:
        raise ValueError(f"a device's name must be 1 to {MAX_DEVICE_BYTES} bytes long")
    for character in device:
        if character in "/+#:" or is_barred(character):
            raise ValueError("a device's name cannot hold " + repr(character))


def shard(device: str) -> int:
    return sha256(device.encode()).digest()[0] % SHARDS


def up(device: str) -> str:
    return f"wellhead/up/{shard(device)}/{device}"


def down(device: str) -> str:
    return "wellhead/down/" + device


def blocks(device: str) -> str:
    """Where a board sends the fast signals that it publishes, packed."""
    return "wellhead/blocks/" + device


def shard_filter(number: int) -> str:
    """The subscription that hears every device of one shard."""
    return f"wellhead/up/{number}/+"


def sender(topic: str) -> "str | None":
    """The device whose uplink this is, or None for any other topic."""
    device = topic.split("/")[-1]
    return device if device and topic == up(device) else None
