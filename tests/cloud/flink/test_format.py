"""A shared folder and a bucket's saved state in format 1. Never make the samples again.

Two counters fed `tick |> by all |> window 4 {middle: median(value)} |> store`.
"""

from pathlib import Path

import cbor2
import pytest

from tests.cloud.flink.rig import Job
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.scale.flink.bucket import Bucket
from wellhead.cloud.scale.flink.folder import SharedFolder

SAMPLE = Path(__file__).with_name("v1")
SAVED = (SAMPLE / "bucket.cbor").read_bytes()  # halfway through the third window


def test_the_segments_and_setup_are_read():
    rows = Job(SharedFolder(SAMPLE), seed=1).run().stored("r")
    assert [row["middle"] for row in rows] == [0.5, 2.5, 4.5, 6.5]


def test_saved_state_goes_on_with_the_same_identities():
    bucket = Bucket(str(SAMPLE), "p", 0, 0)
    bucket.restore(SAVED)
    _, results = bucket.apply(Bucket.release(1_735_718_406_000_000))
    assert [(row.source, row.position, row.index, row.record) for row in results.rows] == [
        ("flink 0.0 81846aa40989ced6", 1_735_718_405_000_000, 0, {"middle": 4.5})
    ]


def test_newer_saved_state_is_refused():
    with pytest.raises(RefusedError, match="upgrade Wellhead"):
        Bucket(str(SAMPLE), "p", 0, 0).restore(cbor2.dumps(cbor2.loads(SAVED) | {"format": 2}))
