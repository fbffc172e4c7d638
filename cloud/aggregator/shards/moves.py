"""How far this aggregator has come in handing shards to another, or in taking them."""

from typing import Any

from wellhead.cloud.aggregator.shards.bundles import ShardBundle
from wellhead.cloud.aggregator.shards.posts import PostsInTransit


class ShardMoves:
    def __init__(self) -> None:
        self.has_begun = False  # from then on, only handovers change the shards
        self.held: frozenset[int] = frozenset()  # the fleet's clock stands still for these
        self.offered_to, self.offered_us = "", 0
        self.bundle: ShardBundle | None = None
        self.serial = 0  # of the last bundle made here
        self.adopted: dict[str, int] = {}  # the last serial from each source
        # Devices of other aggregators that log in at this one's Mosquitto: salt and mask.
        self.lodgers: dict[str, list[bytes]] = {}
        self.posts = PostsInTransit()

    def snapshot(self) -> dict[str, Any]:
        return {
            "begun": self.has_begun,
            "held": sorted(self.held),
            "offered": [self.offered_to, self.offered_us],
            "parcel": self.bundle,
            "serials": [self.serial, self.adopted],
            "lodgers": self.lodgers,
            "crossing": self.posts.snapshot(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.has_begun, self.held = saved["begun"], frozenset(saved["held"])
        self.bundle = saved["parcel"] and ShardBundle(*saved["parcel"])
        self.offered_to, self.offered_us = saved["offered"]
        self.serial, self.adopted = saved["serials"]
        self.lodgers = saved["lodgers"]
        self.posts.restore(saved["crossing"])
