"""The routes that show an aggregator's shards, and the steps that hand them to another."""

from base64 import b64encode
from hashlib import sha256
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import Base64Bytes, Field

from wellhead.cloud.aggregator.admission import admit_device
from wellhead.cloud.aggregator.service import EVERY
from wellhead.cloud.aggregator.shards.bundles import MAX_BYTES
from wellhead.cloud.api import schemas
from wellhead.cloud.api.access import Role, needs, who
from wellhead.cloud.api.bodies import Body
from wellhead.cloud.api.context import Context
from wellhead.cloud.api.replies import router
from wellhead.cloud.model.errors import ConflictError, RefusedError
from wellhead.cloud.model.shards import parse_shards


class Shards(Body):
    shards: str


class Release(Shards):
    to: Annotated[str, Field(pattern="^[0-9a-f]{12}$")]
    marks: dict[str, tuple[str, int]]


class Piece(Body):
    offset: Annotated[int, Field(ge=0)]
    piece: Base64Bytes


class Upload(Body):
    sha256: str  # of the pieces together


class Delivered(Body):
    serial: int


class Lodger(Body):
    key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def shard_routes(context: Context) -> APIRouter:
    service = context.service
    routes = router("shards")
    handover = context.handover

    @routes.get("/shards", response_model=schemas.Ownership, **needs(Role.VIEW))
    async def shards() -> Any:
        """The shards that this aggregator owns, and those of the others that it hears."""
        return handover.view() | {
            "store": bool(service.aggregator.config.store),
            "store_id": context.history.store_id,
            "runs_broker": handover.keeps_logins,
            "joined": context.is_joined,
            "others": context.others(),
        }

    @routes.put("/logins/{device}", response_model=schemas.Login, **needs(Role.ADMIN))
    async def give_login(device: str, body: Lodger, request: Request) -> Any:
        """Let a device of another aggregator log in at the Mosquitto that this one runs."""
        admit_device(device, {})
        key = bytes.fromhex(body.key)
        await service.change(lambda now: handover.lodge(device, key, who(request), now))
        return context.device_login(device, key)

    @routes.delete("/logins/{device}", **needs(Role.ADMIN))
    async def end_login(device: str, request: Request) -> schemas.Named:
        """Take that login away."""
        admit_device(device, {})
        await service.change(lambda now: handover.lodge(device, None, who(request), now))
        return {"device": device}

    routes.include_router(_step_routes(context))
    return routes


def _step_routes(context: Context) -> APIRouter:
    """Only `wellhead handover` calls these, so they are no part of the published API."""
    service = context.service
    routes = APIRouter(prefix="/handover", include_in_schema=False)
    handover = context.handover
    pieces = bytearray()

    def uploaded(upload: Upload) -> bytes:
        data = bytes(pieces)
        pieces.clear()
        if sha256(data).hexdigest() != upload.sha256:
            raise ConflictError("a restart or another handover came between its pieces; repeat it")
        return data

    @routes.post("/pieces", **needs(Role.ADMIN))
    async def add_piece(body: Piece) -> Any:
        if body.offset + len(body.piece) > MAX_BYTES:
            raise RefusedError(f"a handover's bundle may take {MAX_BYTES >> 20} MiB")
        pieces[body.offset :] = body.piece
        return {}

    @routes.post("/describe", **needs(Role.ADMIN))
    async def describe(body: Shards) -> Any:
        await service.caught_up(EVERY)
        return b64encode(handover.describe(parse_shards(body.shards))).decode()

    @routes.post("/hold", **needs(Role.ADMIN))
    async def hold(body: Upload, request: Request) -> Any:
        return await service.change(
            lambda now: handover.hold(uploaded(body), who(request), now), EVERY
        )

    @routes.post("/marks", **needs(Role.ADMIN))
    async def marks() -> Any:
        await service.caught_up(EVERY)
        return handover.marks(service.now())

    @routes.post("/call_off", **needs(Role.ADMIN))
    async def call_off() -> Any:
        return await service.change(handover.call_off)

    @routes.post("/release", **needs(Role.ADMIN))
    async def release(body: Release, request: Request) -> Any:
        shards = parse_shards(body.shards)
        return await service.change(
            lambda now: handover.release(shards, body.to, body.marks, who(request), now), EVERY
        )

    @routes.post("/bundle", **needs(Role.ADMIN))
    async def bundle() -> Any:
        # As a change: it must not leave before its release is on disk.
        return b64encode(await service.change(lambda now: handover.bundle())).decode()

    @routes.post("/adopt", **needs(Role.ADMIN))
    async def adopt(body: Upload, request: Request) -> Any:
        return await service.change(
            lambda now: handover.adopt(uploaded(body), who(request), now), EVERY
        )

    @routes.post("/delivered", **needs(Role.ADMIN))
    async def delivered(body: Delivered) -> Any:
        return await service.change(lambda now: handover.delivered(body.serial, now))

    @routes.post("/take_back", **needs(Role.ADMIN))
    async def take_back(request: Request) -> Any:
        return await service.change(lambda now: handover.take_back(who(request), now), EVERY)

    return routes
