import json
import math
import struct

import pytest

from wellhead.protocol import blocks, rows
from wellhead.protocol.envelope import Refused

START_US = 1_735_689_600_000_000


def float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def message(values=(1, 2), **changes):
    width = changes.get("width", 2)
    return {
        "type": "block",
        "boot": 1,
        "tick": 1,
        "topic": "live/a",
        "start": START_US,
        "period": 100,
        "field": "value",
        "scale": 1,
        "offset": 0,
        "width": width,
        "samples": b"".join(value.to_bytes(width, "little") for value in values),
    } | changes


@pytest.mark.parametrize("width", [2, 4])
def test_a_block_is_spelled_as_its_rows_would_be(width):
    values, device, field = [*range(1500), 256**width - 1], 'kü"che', "größe"
    block = blocks.read_block(message(values, width=width, period=37, field=field, offset=-9))
    each = [
        rows.to_json(START_US + 37 * i, {"device": device, field: value - 9})
        for i, value in enumerate(values)
    ]
    assert block.to_json(device).decode() == f"[{','.join(each)}]"


@pytest.mark.parametrize(
    ("sample", "scale", "offset", "text"),
    [
        (3, 0.1, 0, "0.3"),
        (2, 1.0, 0, "2.0"),
        (4095, 3.3 / 4095, 0, "3.3"),
        (1, 3.3 / 4095, 0, "0.0008058608"),
        (1000, 0.001, -1, "0.0"),
        (1001, 0.001, -1, "0.001"),
        (29315, 0.01, -273.15, "20.0"),
        (0, -0.5, -0.0, "0.0"),
    ],
)
def test_a_float_has_no_more_digits_than_a_board_knows(sample, scale, offset, text):
    block = blocks.read_block(message([sample], scale=float32(scale), offset=float32(offset)))
    assert block.to_json("a").decode().endswith(f'"value":{text}}}]')


def test_every_level_of_a_16_bit_converter_stays_distinct():
    form = {"scale": float32(3.3 / 65535), "offset": float32(-1.65)}
    values = [
        row["value"]
        for first in range(0, 65536, 4096)
        for row in json.loads(
            blocks.read_block(message(range(first, first + 4096), **form)).to_json("a")
        )
    ]
    assert values == sorted(set(values)) and (values[0], values[-1]) == (-1.65, 1.65)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"type": "frame"}, "unknown"),
        ({"samples": bytes(2 * blocks.MAX_ROWS + 2)}, "oversize"),
        *[({"samples": samples}, "malformed") for samples in (b"", b"abc", [1, 2])],
        *[({"width": width}, "malformed") for width in (1, 8)],
        *[({"period": period}, "malformed") for period in (0, -1, 0.5, 1 << 63)],
        *[({"start": start}, "malformed") for start in (-1, 1 << 63)],
        *[({"field": field}, "malformed") for field in ("", "ts", "device", "x" * 256)],
        *[({"scale": scale}, "malformed") for scale in (math.nan, math.inf, 1e39, "1", True)],
    ],
)
def test_a_bad_block_is_refused(changes, reason):
    with pytest.raises(Refused) as caught:
        blocks.read_block(message(**changes))
    assert caught.value.reason == reason


@pytest.mark.parametrize("key", message())
def test_every_key_is_needed(key):
    with pytest.raises(Refused, match=key):
        blocks.read_block({name: value for name, value in message().items() if name != key})
