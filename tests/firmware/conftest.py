from contextlib import closing, suppress
from subprocess import CalledProcessError

import pytest

from tests.conftest import missing
from tests.firmware.pico import Pico, firmware_folder
from tests.firmware.site import BoardSite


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
