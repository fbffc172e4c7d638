"""Every `machine` and `network` call, against the published stubs of both ports."""

import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT, missing

SHELL = "wellhead.edge.micropython"


def check(port, folder, *targets):
    stubs = ROOT / ".tools" / f"stubs-{port}"
    if not stubs.is_dir():
        missing("the stubs are not in .tools: run make test-board")
    typeshed = folder / "typeshed"
    if not typeshed.exists():
        # The port's modules take the place of CPython's.
        shutil.copytree(stubs / "stdlib", typeshed / "stdlib")
        shutil.copytree(stubs / "stubs", typeshed / "stubs")
        (folder / "mypy.ini").write_text(
            f"[mypy]\ncustom_typeshed_dir = {typeshed}\nmypy_path = {ROOT / '.view'}:{stubs}\n"
            f"explicit_package_bases = true\nplatform = {port}\ncheck_untyped_defs = true\n"
            f"follow_imports = silent\nno_site_packages = true\ncache_dir = {folder / 'cache'}\n"
        )
    command = [sys.executable, "-m", "mypy", "--config-file", folder / "mypy.ini", *targets]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "(checked " in done.stdout or done.returncode == 0, done.stdout + done.stderr
    # The stubs have errors of their own.
    return [line for line in done.stdout.splitlines() if "error:" in line and ".pyi:" not in line]


@pytest.mark.parametrize("port", ["rp2", "esp32"])
def test_the_shell_and_its_drivers_call_only_what_the_port_has(port, tmp_path):
    errors = check(port, tmp_path, "--package", SHELL)
    assert not errors, "\n".join(errors)
    (wrong,) = check(port, tmp_path, "--command", "import machine; machine.WDT(timeout_ms=1)")
    assert 'Unexpected keyword argument "timeout_ms"' in wrong
