from contextlib import closing

import pytest

from tests.firmware.pico import Pico, firmware_folder
from tests.firmware.site import BoardSite


def pytest_collection_finish():
    """Build now, where no test's time limit applies."""
    firmware_folder()


@pytest.fixture
def pico():
    """A plain Pico with nothing but MicroPython."""
    with Pico() as board:
        yield board


@pytest.fixture
def site(tmp_path):
    with closing(BoardSite(tmp_path)) as made:
        yield made
