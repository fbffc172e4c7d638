"""What request bodies and query strings have in common."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, ConfigDict

Milliseconds = Annotated[float | None, Query(ge=-1e15, le=1e15, description="Unix milliseconds")]


class Body(BaseModel):
    """A misspelt key is an error: ignoring `canary` or `device` would change the whole fleet."""

    model_config = ConfigDict(extra="forbid")


def micros(ms: float | None) -> int | None:
    return None if ms is None else round(ms * 1000)
