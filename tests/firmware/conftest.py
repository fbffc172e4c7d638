from contextlib import closing, suppress
from pathlib import Path
from subprocess import CalledProcessError

import pytest

from tests.conftest import missing
from tests.firmware.pico import Pico, firmware_folder
from tests.firmware.site import BoardSite

_FIRST = ("test_budget", "test_stack")


def pytest_collection_modifyitems(items):
    """Long tests go first, so that the workers end together. Other folders' tests stay put."""
    places = [at for at, item in enumerate(items) if item.path.parent == Path(__file__).parent]
    ours = sorted((items[at] for at in places), key=lambda item: item.path.stem not in _FIRST)
    for at, item in zip(places, ours, strict=True):
        items[at] = item


def pytest_collection_finish():
    """Build now, where no test's time limit applies."""
    with suppress(CalledProcessError):
        firmware_folder()


@pytest.fixture(scope="session", autouse=True)
def firmware():
    try:
        return firmware_folder()
    except CalledProcessError:
        missing("the firmware cannot be built; tools/build-firmware says why")


@pytest.fixture
def pico():
    """A plain Pico with nothing but MicroPython."""
    with Pico() as board:
        yield board


@pytest.fixture
def site(tmp_path):
    with closing(BoardSite(tmp_path)) as made:
        yield made
