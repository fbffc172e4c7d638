"""Checks the actions: `store`, `publish`, `post` and `actuate`."""

import re

from wellhead.cloud.language.declarations import check_url
from wellhead.cloud.language.registry import stage
from wellhead.cloud.language.stages.check import Check
from wellhead.cloud.language.tree import Node

DEFAULT_KEEP_MS = 30 * 86_400_000
MAX_TOPIC_CHARS = 512


@stage("store", '"store" latest? keep?')
def _store(check: Check) -> None:
    keep = check.node.clause("keep")
    check.step.action = {
        "kind": "store",
        "key": list(check.shape.key),
        "latest": check.node.clause("latest") is not None,
        "keep_ms": check.scope.fixed_ms(keep[0], "`keep`") if keep else DEFAULT_KEEP_MS,
    }


def template(check: Check, node: Node) -> list[str]:
    """Text with `{field}`s in it, as [text, field, text, …]."""
    parts = re.split(r"\{([^{}]+)\}", check.scope.text(node))
    if any("{" in text or "}" in text for text in parts[::2]):
        raise check.scope.error(node, "a brace here has no partner, or no field's name inside")
    for name in parts[1::2]:
        check.context.require(node, name, check.shape)
        check.step.uses.read(*{name} - {"ts"})
    return parts


@stage("publish", '"publish" _text every?')
def _publish(check: Check) -> None:
    node = check.node[0]
    parts = template(check, node)
    fixed = "".join(parts[::2])
    if parts == [""] or len(fixed) > MAX_TOPIC_CHARS or not fixed.isprintable():
        cause = f"a topic needs 1 to {MAX_TOPIC_CHARS} printable characters"
        raise check.scope.error(node, cause)
    if "+" in fixed or "#" in fixed or parts[0].startswith("$"):
        raise check.scope.error(
            node, "a topic to publish on cannot hold `+` or `#`, or start with `$`"
        )
    if parts[0].startswith("wellhead/") or parts == ["wellhead"]:
        hint = "topics under `live/` are open from the start"
        raise check.scope.error(node, "topics under `wellhead/` are the system's own", hint)
    every = check.node.clause("every")
    every_us = check.scope.fixed_ms(every[0], "`every`") * 1000 if every else None
    check.step.action = {"kind": "publish", "topic": parts, "every_us": every_us}


@stage("post", '"post" _text')
def _post(check: Check) -> None:
    node = check.node[0]
    check_url(check.scope, node, check.scope.text(node))
    check.step.action = {"kind": "post", "url": template(check, node)}


@stage("actuate", '"actuate" NAME "=" expr')
def _actuate(check: Check) -> None:
    check.spec["value"] = check.lower(check.node[1])
    check.step.action = {"kind": "actuate", "name": check.node[0].value}
