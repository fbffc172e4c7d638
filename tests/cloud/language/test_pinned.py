"""State is saved under stages' ids and results are sent under digests, so neither may change."""

import re
import tomllib
from pathlib import Path

import pytest

from wellhead.cloud.language import compile_policy
from wellhead.cloud.language.plugins import Plugins
from wellhead.cloud.runtime.cutting import cut

PINS = tomllib.loads(Path(__file__).with_name("pinned.toml").read_text(encoding="utf-8"))["pin"]


def ids(*plans):
    pieces = [piece for plan in plans if plan for piece in plan["pieces"]]
    stages = {stage["id"] for piece in pieces for stage in piece["stages"] if "id" in stage}
    return sorted(stages | set(re.findall(r"'memory', '(\w+)'", repr(pieces))))


@pytest.mark.parametrize("pin", PINS, ids=lambda pin: pin["policy"])
def test_ids_and_digests_are_those_of_the_release(pin):
    policy = compile_policy(pin["policy"], plugins=Plugins(stages={"own": print}))
    assert policy.digest == pin["digest"]
    assert ids(policy.device_plan, policy.aggregator_plan) == pin["ids"]
    if "on_cluster" in pin:
        assert ids(cut(policy).cluster_plan) == pin["on_cluster"]
