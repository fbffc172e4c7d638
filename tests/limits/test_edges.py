"""Each stated limit is exact: an input at it is taken, and one more is refused."""

import pytest

from tests.limits.excess import REFUSALS, frame, nested, rule
from wellhead.cloud.aggregator.admission import admit_device
from wellhead.cloud.aggregator.outside.payloads import read_records
from wellhead.cloud.language import compile_policy
from wellhead.cloud.model.posts import read_events
from wellhead.protocol import cbor, cbor_board, envelope
from wellhead.protocol.columns import SAME

RULE = "\nout = s |> store"


def message(size):
    short = len(envelope.seal(bytes(32), "t", {"type": "x", "pad": bytes(1 << 16)})) - (1 << 16)
    return envelope.seal(bytes(32), "t", {"type": "x", "pad": bytes(size - short)})


EDGES = {
    "policy": (2_000_000, lambda n: compile_policy("#" * (n - len(RULE)) + RULE)),
    "name": (1000, lambda n: rule(f"filter {'v' * n} > 0")),
    "number": (1000, lambda n: rule(f"filter v > 0.{'1' * (n - 2)}")),
    "brackets": (200, lambda n: rule(f"filter {'(' * n}v{')' * n}")),
    "levels": (50, lambda n: rule(f"filter {'not ' * (n - 1)}v")),
    "stages": (150, lambda n: rule(" |> ".join(["filter v > 0"] * (n - 1)))),
    "windows": (10_000, lambda n: rule(f"window {n}s every 1s {{n: count()}}")),
    "message": (4 << 20, lambda n: envelope.unseal(bytes(32), "t", message(n))),
    "cbor": (64, lambda n: cbor.loads(b"\x81" * n + b"\0")),
    "cbor on a board": (64, lambda n: cbor_board.loads(b"\x81" * n + b"\0")),
    "results": (65_536, lambda n: frame([SAME, 1], rows=n)),
    "gaps": (1000, lambda n: frame([SAME, 1], rows=1, gaps=[{"reason": "x", "to": 0}] * n)),
    "posted events": (10_000, lambda n: read_events([{}] * n, 0)),
    "posted nesting": (16, lambda n: read_events({"v": nested(n - 1)}, 0)),
    "outside events": (10_000, lambda n: read_records(b"[" + b"{}," * (n - 1) + b"{}]")),
    "tags": (
        4096,
        lambda n: admit_device("a", {"t": "ü" + "x" * (n - len('{"t": "ü"}'.encode()))}),
    ),
    "steps": (
        24,
        lambda n: rule(f"match {' then '.join(f'a{i}(v)' for i in range(n))} within 1s {{x: 1}}"),
    ),
    "matched events": (1000, lambda n: rule(f"match {n} a(v) within 1s {{x: 1}}")),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_limit_is_where_it_is_said_to_be(name):
    limit, offer = EDGES[name]
    offer(limit)
    with pytest.raises((*REFUSALS, ValueError)):
        offer(limit + 1)
