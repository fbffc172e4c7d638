"""The declared types of a device's streams, by which it judges its sensors. CPython only."""

from typing import Any

Spec = dict[str, Any]


def with_kinds(plan: Spec) -> Spec:
    """A copy in which a stream with declared types has `kinds`: {field: type}."""
    streams = dict(plan["streams"])
    for piece in plan["pieces"]:
        for stage in piece["stages"]:
            for _, node in stage["fields"] if stage["op"] == "set" else ():
                if node[0] == "cast" and node[2][0] in streams:
                    stream, field, kind = node[2]
                    kinds = streams[stream].get("kinds", {}) | {field: kind}
                    streams[stream] = streams[stream] | {"kinds": kinds}
    return plan | {"streams": streams}
