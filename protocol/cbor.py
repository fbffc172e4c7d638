"""CBOR for plain data, by cbor2 on CPython and by our own small codec on boards.

Plain data is None, bool, int (64 bits), float, str, bytes, list, and dict with str or int keys.
Both directions raise ValueError for anything else, and `loads` for nesting past MAX_DEPTH.
"""

from wellhead.protocol.platform import ON_BOARD

if ON_BOARD:
    from wellhead.protocol.cbor_board import dump_pieces, dumps, loads
else:
    from wellhead.protocol.cbor_host import dump_pieces, dumps, loads

__all__ = ["dump_pieces", "dumps", "loads"]
