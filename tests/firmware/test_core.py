"""The emulator's translated code against rp2040js's own interpreter.

`emulator/compare.mjs` runs both and fails at the first difference in registers, flags, memory,
cycles, time or stack depth. Set WELLHEAD_SEED to try other instructions.
"""

import json
import subprocess
from pathlib import Path

from tests.firmware.pico import SEED, firmware_folder


def compare(check):
    script = Path(__file__).parent / "emulator/compare.mjs"
    command = ["node", script, firmware_folder(), check, str(SEED)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"seed {SEED}: {done.stderr}"
    return json.loads(done.stdout)


def test_every_kind_of_instruction_does_the_same():
    ran = compare("instructions")
    assert ran["translated"] == ran["programs"] > 1900


def test_random_programs_with_loops_do_the_same():
    ran = compare("programs")
    assert ran["translated"] >= 0.95 * ran["programs"] > 0


def test_the_firmware_does_the_same_with_interrupts_files_and_replaced_viper_code():
    ran = compare("firmware")
    assert "OK0 1878.342 1999000 1878.342 3998000 1878.342  True" in ran["output"]
    assert ran["interpreted"] < ran["cycles"] / 2
