"""Checks a settings file against its dataclass with Pydantic, and words the first mistake.

Import it only when there is something to check: a Pi may lack Pydantic, and it loads slowly.
"""

import json
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from wellhead.cloud.model.errors import RefusedError, UnknownNameError

Settings = TypeVar("Settings")
_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text, in quotes",
    tuple: 'a list of text, such as ["a", "b"]',
    dict: 'a table whose entries look like NAME = "text"',
}


def validated(kind: type[Settings], found: dict[str, Any]) -> Settings:
    # Strict checks take a list for a tuple and a table for a dataclass only from JSON.
    # TOML's dates become a value that fits no setting.
    text = json.dumps(found, default=lambda date: [None])
    try:
        return TypeAdapter(kind).validate_json(text, strict=True, extra="forbid")
    except ValidationError as error:
        raise _mistake(kind, list(error.errors()[0]["loc"])) from None


def _mistake(kind: Any, place: list[Any], section: str = "") -> RefusedError:
    name, *inside = place
    where = f" in [{section}]" if section else ""
    field = kind.__dataclass_fields__.get(name)
    if field is None:
        return UnknownNameError(f"setting{where}", name, kind.__dataclass_fields__)
    declared, *others = get_args(field.type) or [field.type]
    if get_origin(field.type) is dict and is_dataclass(others[0]):
        if len(inside) > 1:
            return _mistake(others[0], inside[1:], f'{name}."{inside[0]}"')
        wanted = f'a table whose entries look like [{name}."NAME"], with the name in quotes'
    elif is_dataclass(declared):
        if inside:
            return _mistake(declared, inside, name)
        wanted = f"a section: write [{name}]"
    else:
        wanted = _WORDS.get(get_origin(field.type) or declared) or _WORDS[declared]
        if "le" in field.metadata:
            wanted += " from {ge} to {le}".format(**field.metadata)
    return RefusedError(f"`{name}`{where} must be {wanted}")
