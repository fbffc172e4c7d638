"""The routes that show, try and change policies."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import Field

from wellhead.cloud.api import schemas
from wellhead.cloud.api.access import Role, needs, who
from wellhead.cloud.api.answers import answer
from wellhead.cloud.api.bodies import Body, File, micros
from wellhead.cloud.api.context import Context
from wellhead.cloud.api.replies import router
from wellhead.cloud.api.rows import check_stored
from wellhead.cloud.language.scope import digest
from wellhead.cloud.model.errors import ConflictError, RefusedError
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.model.posts import plain
from wellhead.cloud.views.drafts import review
from wellhead.cloud.views.drafts.trial import Trial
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

Time = Annotated[float | None, Field(ge=-1e15, le=1e15)]


class Draft(Body):
    text: str
    filename: str | None = None  # as errors should name it
    files: dict[str, File] = Field(default={})
    keep_files: bool = True  # tables whose files are left out stay as they are


class Push(Draft):
    keep_files: bool = False
    canary: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    canary_s: Annotated[float, Field(ge=0, le=86_400)] = 10
    expires_s: Annotated[float, Field(gt=0, le=1e9)] | None = None  # then it is removed
    base: int | None = None  # the version that the author started from


class TrialRequest(Draft):
    inputs: dict[str, str] = Field(default={})
    params: dict[str, Any] = Field(default={})
    since: Time = None
    until: Time = None
    device: str | None = None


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


def policy_routes(context: Context) -> APIRouter:
    service = context.service
    routes = router("policies", "/policies")
    aggregator = service.aggregator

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
            admitted = aggregator.admit(
                policy, body.text, body.files, body.filename, body.keep_files
            )
            canary = (body.canary, body.canary_s) if body.canary else None
            return aggregator.deploy(admitted, who(request), now, canary, body.expires_s)

        pushed = await service.change(change, policy)
        deployment = aggregator.state.deployments.get(policy)  # by now it has chosen its canaries
        return pushed | {"canary": deployment and aggregator.canaries.view(deployment)}

    @routes.delete("/{policy}", response_model=schemas.Removed, **needs(Role.AUTHOR))
    async def remove(policy: str, request: Request) -> Any:
        """Stop a policy everywhere. Its stored rows and its versions stay."""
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
        return await service.change(
            lambda now: aggregator.rollback(policy, to, who(request), now), policy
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


def draft_routes(context: Context) -> APIRouter:
    service = context.service
    routes = router("policies", "/policies")
    aggregator = service.aggregator
    one_trial = asyncio.Lock()  # each takes processor time from the devices' frames

    @routes.post(
        "/{policy}/check", response_model=schemas.Reviewed | schemas.Rejected, **needs(Role.AUTHOR)
    )
    async def check(policy: str, body: Draft) -> Any:
        """A draft's mistakes, or else what would run where, what differs and what would reset."""
        draft = body.text, body.files, body.filename, body.keep_files
        return review.review(aggregator, policy, *draft)

    @routes.post("/{policy}/trial", response_model=schemas.Tried, **needs(Role.AUTHOR))
    async def trial(policy: str, body: TrialRequest) -> Any:
        """Run a draft over stored rows. It performs no action."""
        admitted = aggregator.admit(policy, body.text, body.files, body.filename, body.keep_files)
        draft = admitted.policy
        params = review.carried_params(aggregator, draft) | plain(body.params)
        inputs = review.choose_inputs(draft, review.running_policy(aggregator, policy), body.inputs)
        for stored in inputs.values():
            source, _, rule = stored.partition(".")
            await check_stored(context, source, rule)
        tags = {name: device.tags for name, device in aggregator.state.devices.items()}
        tables = review.table_rows(aggregator, admitted)
        since, until = micros(body.since), micros(body.until)
        found = Trial(draft, inputs, params, tables, tags, since, until, body.device)
        try:
            for name, value in params.items():
                draft.check_param(name, value)
            async with one_trial:
                return await asyncio.to_thread(found.run, context.history)
        except ValueError as error:
            raise RefusedError(error) from None

    return routes
