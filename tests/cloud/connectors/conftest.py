from contextlib import closing

import pytest

from tests.cloud.aggregator.site import Site
from tests.cloud.connectors.rig import Live, Web
from tests.end_to_end.plant import Plant
from tests.postgres import postgres_server
from wellhead.cloud.model.config import Config


@pytest.fixture
def web():
    with closing(Web()) as server:
        yield server


@pytest.fixture
def other_web():
    with closing(Web()) as server:
        yield server


@pytest.fixture
def live(tmp_path):
    with closing(Live(tmp_path)) as aggregator:
        yield aggregator


@pytest.fixture
def plant(tmp_path):
    with closing(Plant(tmp_path / "plant")) as opened:
        yield opened


@pytest.fixture
def site(tmp_path):
    """With no sockets: its names are never looked up."""
    config = Config(
        allow_topics=("tele/", "zigbee2mqtt/"),
        read_topics=("shellies/#", "+/events/rpc", "owntracks/#", "spBv1.0/#"),
        allow_hosts=("hooks.example",),
        connections={"plant": "plant.db"},
        zone="Europe/Berlin",
    )
    with closing(Site(tmp_path, config)) as opened:
        yield opened


@pytest.fixture(scope="session")
def postgres():
    """The URL of a new server's superuser."""
    with postgres_server() as url:
        yield url
