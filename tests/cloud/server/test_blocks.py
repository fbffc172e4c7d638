"""The connection for packed blocks tells of its troubles."""

from types import SimpleNamespace

from tests.cloud.aggregator.site import Site
from wellhead.cloud.model.broker import BrokerAddress
from wellhead.cloud.server.blocks import BlockLink


def test_it_warns_only_while_the_devices_own_connection_is_up_and_counts_drops(tmp_path):
    site = Site(tmp_path / "data")
    service = SimpleNamespace(
        aggregator=site.aggregator,
        link=SimpleNamespace(connected=False),
        now=lambda: site.now,
        sender=str,
    )
    blocks = BlockLink(service, BrokerAddress("127.0.0.1", 1))  # never dialled

    def warnings_after(ms):
        site.wait(ms)
        blocks.look()
        return blocks.warnings()

    assert warnings_after(20_000) == []
    service.link.connected = True
    assert warnings_after(9000) == []
    assert "wellhead/blocks/+" in warnings_after(2000)[0]

    blocks._link.send([("live/a", b"[]")])
    blocks.look()
    blocks.look()
    assert site.counters["packed blocks not sent: no broker"] == 1
    site.close()
