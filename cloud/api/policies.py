"""The routes that show and change policies."""

import asyncio
from typing import Annotated, Any
from weakref import WeakValueDictionary

from fastapi import APIRouter, Request
from pydantic import Field

from wellhead.cloud.api import schemas
from wellhead.cloud.api.access import Role, needs, who
from wellhead.cloud.api.answers import answer
from wellhead.cloud.api.bodies import Body
from wellhead.cloud.api.context import Context
from wellhead.cloud.api.drafts import Draft, Drafts
from wellhead.cloud.api.replies import router
from wellhead.cloud.language.scope import digest
from wellhead.cloud.model.errors import ConflictError
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.views.policies import (
    ParamView,
    PolicySummary,
    PolicyView,
    VersionView,
    param_views,
    policy_summaries,
    policy_view,
    version_view,
)


class Push(Draft):
    keep_files: bool = False
    canary: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    canary_s: Annotated[float, Field(ge=0, le=86_400)] = 10
    expires_s: Annotated[float, Field(gt=0, le=1e9)] | None = None  # then it is removed
    base: int | None = None  # the version that the author started from


class Rollback(Body):
    to: int | None = None


class Settings(Body):
    values: dict[str, Any] = Field(default={})
    unset: list[str] = Field(default=[])
    device: str | None = None


class Question(Body):
    args: dict[str, Any] = Field(default={})
    part: bool = False  # to be joined with other aggregators'


class VersionText(VersionView):
    text: str


class Lineage(VersionView):
    id: str
    earlier: int | None
    is_rollback: bool


Answer = list[schemas.Row] | schemas.PartialAnswer | schemas.AnswerPart


def policy_routes(context: Context, drafts: Drafts) -> APIRouter:
    service = context.service
    routes = router("policies", "/policies")
    aggregator = service.aggregator
    changing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def turn(policy: str) -> asyncio.Lock:
        """Changes take effect in the order in which they came, however long each compiles."""
        return changing.setdefault(policy, asyncio.Lock())

    @routes.get("", response_model=list[PolicySummary], **needs(Role.VIEW))
    async def policies() -> Any:
        """Each policy, with its devices counted by state."""
        return policy_summaries(aggregator)

    @routes.get("/{policy}", **needs(Role.VIEW))
    async def show(policy: str) -> PolicyView:
        """One policy, with its text and its state on each device."""
        return policy_view(aggregator, policy)

    @routes.put("/{policy}", response_model=schemas.Pushed, **needs(Role.AUTHOR))
    async def push(policy: str, body: Push, request: Request) -> Any:
        """Start or replace a policy. The reply lists the state that this resets."""

        def change(now: Moment) -> dict[str, Any]:
            versions = aggregator.state.versions.get(policy)
            if versions and body.base not in (None, versions.newest.number):
                raise ConflictError(
                    f"{versions.newest.by} has pushed version {versions.newest.number} since "
                    f"version {body.base}; look at it before you replace it"
                )
            canary = (body.canary, body.canary_s) if body.canary else None
            return aggregator.deploy(admitted, who(request), now, canary, body.expires_s)

        async with turn(policy):
            admitted = await drafts.admit(policy, body)
            pushed = await service.change(change, policy)
        deployment = aggregator.state.deployments.get(policy)  # by now it has chosen its canaries
        return pushed | {"canary": deployment and aggregator.canaries.view(deployment)}

    @routes.delete("/{policy}", response_model=schemas.Removed, **needs(Role.AUTHOR))
    async def remove(policy: str, request: Request) -> Any:
        """Stop a policy everywhere. Its stored rows and its versions stay."""
        async with turn(policy):
            return await service.change(lambda now: aggregator.remove(policy, who(request), now))

    @routes.get("/{policy}/versions", **needs(Role.VIEW))
    async def versions(policy: str) -> list[VersionView]:
        """The versions that are kept, newest first."""
        kept = aggregator.state.history(policy).kept
        return [version_view(aggregator, policy, each) for each in reversed(kept)]

    @routes.get("/{policy}/versions/{number}", **needs(Role.VIEW))
    async def version(policy: str, number: int) -> VersionText:
        """One version, with its text."""
        found = aggregator.state.history(policy).find(number)
        return {**version_view(aggregator, policy, found), "text": found.text}

    @routes.get("/{policy}/lineage", **needs(Role.VIEW))
    async def lineage(policy: str) -> list[Lineage]:
        """The versions again, each with an `id` that is the same at every aggregator."""
        return [
            {
                **version_view(aggregator, policy, each),
                "id": digest(each.text, each.tables, length=12),
                "earlier": each.earlier,
                "is_rollback": each.note.startswith("back to"),
            }
            for each in reversed(aggregator.state.history(policy).kept)
        ]

    @routes.post("/{policy}/rollback", response_model=schemas.RolledBack, **needs(Role.AUTHOR))
    async def rollback(policy: str, request: Request, body: Rollback | None = None) -> Any:
        """Push an earlier version's text and files again, as a new version."""
        to = body.to if body else None
        async with turn(policy):
            earlier = await service.sliced(lambda: aggregator.admit_earlier(policy, to))
            return await service.change(
                lambda now: aggregator.rollback(*earlier, who(request), now), policy
            )

    @routes.get("/{policy}/params", **needs(Role.VIEW))
    async def params(policy: str) -> list[ParamView]:
        """Each param's bounds, its value for the fleet, and the devices that have their own."""
        return param_views(aggregator, policy)

    @routes.patch("/{policy}/params", **needs(Role.TUNE))
    async def set_params(policy: str, body: Settings, request: Request) -> list[ParamView]:
        """Change params for the fleet or for one device, with all state kept."""
        await service.change(
            lambda now: aggregator.commands.set_params(
                policy, body.values, body.unset, body.device, who(request), now
            )
        )
        return param_views(aggregator, policy)

    @routes.post("/{policy}/queries/{query}", response_model=Answer, **needs(Role.OPERATE))
    async def ask(policy: str, query: str, body: Question | None = None) -> Any:
        """Ask one of the policy's queries. Rows that cover only some shards come with a warning."""
        body = body or Question()
        return await answer(context, policy, query, body.args, body.part)

    return routes
