"""The digest of active alarms is one number on every interpreter."""

import os
import subprocess
from pathlib import Path

from wellhead.protocol.alarms import digest

KEYS = [["press-1", 7], ["süd", None], ["a", True], ["a", 2.5], []]


def test_it_depends_on_the_keys_and_not_on_their_order():
    assert digest([]) == 0
    assert digest(KEYS) == digest(reversed(KEYS)) < 1 << 30
    assert len({digest(KEYS[:count]) for count in range(len(KEYS) + 1)}) == len(KEYS) + 1
    assert digest([["a", 7]]) == digest([["a", 7.0]]) != digest([["a7"]])


def test_micropython_agrees(micropython):
    program = f"from wellhead.protocol.alarms import digest\nprint(digest({KEYS!r}))"
    env = os.environ | {"MICROPYPATH": f"{Path(__file__).parents[2] / '.view'}:.frozen"}
    done = subprocess.run([micropython, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout + done.stderr == f"{digest(KEYS)}\n"
