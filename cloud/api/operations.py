"""The routes of operations: `why`, a backup, and the browsers' login at the broker."""

import asyncio
import os
import time
from collections.abc import Iterator
from typing import IO, Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse

from wellhead.cloud.api import schemas
from wellhead.cloud.api.access import Role, needs
from wellhead.cloud.api.bodies import Milliseconds, micros
from wellhead.cloud.api.context import Context
from wellhead.cloud.api.replies import gives, router
from wellhead.cloud.api.rows import check_stored
from wellhead.cloud.model.errors import RefusedError, UnavailableError
from wellhead.cloud.storage.history import Stored
from wellhead.cloud.views.policies import policy_view
from wellhead.cloud.views.why.inquiry import Inquiry
from wellhead.cloud.views.why.results import trace_result
from wellhead.cloud.views.why.wording import time_text

_POLL_S = 0.1
_MAX_INQUIRIES = 32
_TURN_S = 10
_PRIVATE = {"Cache-Control": "no-store"}


def operation_routes(context: Context) -> APIRouter:
    routes = router("operations", "/api")
    desk = _Desk(context)
    backing_up = asyncio.Lock()

    @routes.get(
        "/policies/{policy}/rules/{rule}/why", response_model=schemas.Why, **needs(Role.VIEW)
    )
    async def why(
        policy: str,
        rule: str,
        device: str | None = None,
        wait_s: Annotated[float, Query(ge=0, le=75)] = 2,
        at: Milliseconds = None,
    ) -> Any:
        """Why the rule is silent on a device, after watching it for up to `wait_s`.

        With `at`, where its stored row at or before that time came from.
        """
        device = device or await _only_device(context, policy)
        if (at_us := micros(at)) is not None:
            return await desk.trace(policy, rule, device, at_us)
        return await desk.inquire(policy, rule, device, round(wait_s * 1000))

    @routes.get("/backup", **gives("application/zip"), **needs(Role.ADMIN))
    async def backup() -> StreamingResponse:
        """A ZIP file for `wellhead restore`. It holds every secret of the aggregator."""
        if backing_up.locked():
            raise UnavailableError("a backup is being made")
        async with backing_up:
            try:
                file = await asyncio.to_thread(context.backup)
            except OSError as error:
                raise UnavailableError(f"cannot make a backup: {error}") from None
        name = time.strftime("wellhead-%Y%m%d-%H%M%S.zip")
        headers = {
            "Content-Disposition": f'attachment; filename="{name}"',
            "Content-Length": str(file.seek(0, os.SEEK_END)),
        }
        return StreamingResponse(_pieces(file), 200, headers | _PRIVATE, "application/zip")

    @routes.get("/broker/viewer", response_model=dict[str, str], **needs(Role.VIEW))
    async def viewer(request: Request) -> Any:
        """The broker's WebSocket, and a login that reads live detail and ends with this token."""
        if context.viewer is None:
            raise HTTPException(404, "only the broker of `serve --listen` has a viewer's login")
        login = context.viewer(request.state.caller, request.state.is_revoked)
        return JSONResponse(login, headers=_PRIVATE)

    return routes


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while piece := file.read(1 << 20):
            yield piece


async def _only_device(context: Context, policy: str) -> str:
    placed = context.pacer.each(policy_view(context.service.aggregator, policy)["devices"])
    states = {each["device"]: each["state"] async for each in placed}
    names = [name for name, state in states.items() if state != "not selected"] or list(states)
    if len(names) != 1:
        some = f", such as {', '.join(names[:4])}" if names else ""
        raise RefusedError(f"say which device with --device{some}")
    return names[0]


class _Desk:
    """A device watches one rule at a time, so inquiries about it take turns."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._service = service = context.service
        self._open: dict[str, Inquiry] = {}
        self._callers = 0
        service.aggregator.downlink.on_answer = self._hear

    def _hear(self, device: str, message: dict[str, Any]) -> None:
        if device in self._open:
            self._open[device].hear(message)

    async def _stored(self, policy: str, rule: str, device: str, t: int | None) -> Stored | None:
        history = self._context.history
        if t is None and not self._is_of_cluster(policy, rule):
            history = history.local  # so a silent device can be asked with the database away
        return await asyncio.to_thread(history.newest, policy, rule, device, t)

    def _is_of_cluster(self, policy: str, rule: str) -> bool:
        deployment = self._service.aggregator.state.deployments.get(policy)
        return bool(deployment and deployment.policy and rule in deployment.policy.cluster_rules)

    async def inquire(self, policy: str, rule: str, device: str, wait_ms: int) -> dict[str, Any]:
        if self._callers >= _MAX_INQUIRIES:
            raise UnavailableError("too many rules are being watched; ask again in a moment")
        self._callers += 1
        try:
            stored = await self._stored(policy, rule, device, None)
            deadline = time.monotonic() + _TURN_S
            while device in self._open:
                if time.monotonic() > deadline:
                    raise UnavailableError(f"others are asking about {device}; ask again")
                await asyncio.sleep(_POLL_S)
            return await self._watch(policy, rule, device, stored, wait_ms)
        finally:
            self._callers -= 1

    async def _watch(
        self, policy: str, rule: str, device: str, stored: Stored | None, wait_ms: int
    ) -> dict[str, Any]:
        service = self._service
        inquiry = Inquiry(service.aggregator, policy, rule, device, stored, service.now(), wait_ms)
        self._open[device] = inquiry
        try:
            while (answer := inquiry.poll(service.now())) is None:
                if service.stopping.is_set():
                    raise UnavailableError("the aggregator is stopping")
                await asyncio.sleep(_POLL_S)
                inquiry.stored = await self._stored(policy, rule, device, None)
            return answer
        finally:
            del self._open[device]
            inquiry.close(service.now())

    async def trace(self, policy: str, rule: str, device: str, t: int) -> dict[str, Any]:
        aggregator = self._service.aggregator
        await check_stored(self._context, policy, rule)
        stored = await self._stored(policy, rule, device, t)
        name = f"{policy}.{rule}"
        if stored is None:
            raise HTTPException(404, f"{name} has no row for {device} up to {time_text(t)}")
        result = trace_result(aggregator, policy, rule, device, stored)
        return {
            "sentence": f"The row of {name} for {device}, {result['text']}.",
            "cause": "result",
            "policy": policy,
            "rule": rule,
            "device": device,
            "stages": [],
            "result": result,
        }
