"""`keep` in PostgreSQL. A rule's rows go in the order of their serials, so a tail can be told."""

from collections.abc import Sequence

from wellhead.cloud.model.moment import Jump, surely_ago
from wellhead.cloud.storage.postgres_link import Connection
from wellhead.cloud.storage.retention import TAIL_MS

_ROWS_AN_EXPIRY = 50_000  # the rule's writers wait for it
_LAST_EXPIRED = """
SELECT coalesce(
    (SELECT serial - 1 FROM (
        SELECT serial, stored_us FROM wellhead._rows WHERE rule = %(rule)s AND serial > %(expired)s
        AND serial <= %(most)s ORDER BY serial) AS oldest
     WHERE stored_us > %(before)s ORDER BY serial LIMIT 1),
    %(most)s)
"""


def expire_rule(db: Connection, rule: int, now_us: int, jumps: Sequence[Jump]) -> bool:
    """One batch, inside a transaction. True if there is more."""
    [(latest_only, keep_ms, expired, last)] = db.execute(
        "SELECT latest_only, keep_ms, expired, last FROM wellhead._rules WHERE id = %s FOR UPDATE",
        [rule],
    )
    db.execute(
        "DELETE FROM wellhead._latest WHERE rule = %s AND stored_us <= %s",
        [rule, max(-1, surely_ago(now_us, keep_ms * 1000, jumps))],
    )
    history_ms = min(keep_ms, TAIL_MS) if latest_only else keep_ms
    before = max(-1, surely_ago(now_us, history_ms * 1000, jumps))
    most = min(last, expired + _ROWS_AN_EXPIRY)
    values = {"rule": rule, "expired": expired, "most": most, "before": before}
    [(through,)] = db.execute(_LAST_EXPIRED, values)
    if through > expired:
        db.execute(
            "DELETE FROM wellhead._rows WHERE rule = %s AND serial > %s AND serial <= %s",
            [rule, expired, through],
        )
        db.execute("UPDATE wellhead._rules SET expired = %s WHERE id = %s", [through, rule])
    return bool(through - expired == _ROWS_AN_EXPIRY)
