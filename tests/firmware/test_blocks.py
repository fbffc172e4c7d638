"""What a Pico's real firmware packs is what subscribers read."""

import json
from itertools import pairwise

import pytest

from wellhead.protocol import topics

STREAM = '[streams.vibration]\ndriver = "adc"\npin = 26\nrate = 10000'


def test_a_fast_signal_reaches_subscribers_whole(site):
    pico = site.add_board("press", STREAM)
    pico.adc_samples(26, list(range(4096)))
    packed, arrays = site.broker.capture(topics.ALL_BLOCKS), site.broker.capture("live/press")
    site.push("p", 'detail = vibration |> publish "live/{device}" every 50ms')
    site.run_until(lambda: len(packed) >= 20)
    packed.clear()
    arrays.clear()
    site.run(2000)

    rows = [row for array in arrays for row in json.loads(array.payload)]
    assert len(rows) == pytest.approx(20_000, abs=1500)  # a collection delays a block or two
    assert len(packed) == pytest.approx(len(arrays), abs=1)
    assert {round(b["ts"] - a["ts"], 2) for a, b in pairwise(rows)} == {0.1}
    levels = sorted({row["value"] for row in rows})
    counts = {value: count for count, value in enumerate(levels)}
    assert len(levels) == 4096
    assert {(counts[b["value"]] - counts[a["value"]]) % 4096 for a, b in pairwise(rows)} == {1}
    assert site.device("press")["refused"] == {}
