"""These tests run on the 32-bit, float32 interpreter: `make test-board`."""

import pytest

from tests.board.lockstep import Board
from tests.conftest import ROOT, missing


@pytest.fixture(scope="session")
def micropython32():
    path = ROOT / ".tools" / "micropython32"
    return str(path) if path.exists() else missing("run tools/build-interpreter 32bit")


@pytest.fixture
def board(micropython32, tmp_path):
    """With about the heap of a Pico W."""
    with Board(micropython32, tmp_path, 180) as board:
        yield board


@pytest.fixture
def roomy_board(micropython32, tmp_path):
    """Its image keeps the source's names, so a test can reach inside it."""
    with Board(micropython32, tmp_path, 400) as board:
        yield board
