"""The routes for tokens and for signing in."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Request
from pydantic import Field
from typing_extensions import TypedDict

from wellhead.cloud.api import schemas
from wellhead.cloud.api.access import Role, needs, who
from wellhead.cloud.api.bodies import Body
from wellhead.cloud.api.context import Context
from wellhead.cloud.api.replies import router
from wellhead.cloud.model.errors import ConflictError

_DAY_S = 86_400
Life = Annotated[int | None, Field(ge=1, le=3650 * _DAY_S)]


class NewToken(Body):
    name: str
    role: Literal["view", "operate", "tune", "author", "admin"]
    expires_s: Life = None


class NewCode(NewToken):
    expires_s: Life = 30 * _DAY_S  # phones get lost


class Code(Body):
    code: str


class Revoked(TypedDict):
    revoked: list[str]


class SignInCode(TypedDict):
    code: str
    path: str
    name: str
    role: str
    expires_at: int


def token_routes(context: Context) -> APIRouter:
    service, tokens = context.service, context.tokens
    routes = router("access")

    async def note(by: str, action: str, summary: str) -> None:
        await service.change(lambda now: service.aggregator.commands.note(by, action, summary, now))

    @routes.get("/api/me", response_model=schemas.Token, **needs(Role.VIEW))
    async def me(request: Request) -> Any:
        """Whose token this is, and its role."""
        return request.state.caller.view()

    @routes.delete("/api/me", **needs(Role.VIEW))
    async def sign_out(request: Request) -> Revoked:
        """Revoke the token that this request carries."""
        caller = request.state.caller
        if caller.id is None:
            raise ConflictError("to replace the admin's token, delete admin.token and restart")
        tokens.revoke(caller.id)
        await note(caller.name, "sign out", f"Signed out (token {caller.id})")
        return {"revoked": [caller.id]}

    @routes.get("/api/tokens", response_model=list[schemas.Token], **needs(Role.ADMIN))
    async def list_tokens() -> Any:
        """Every token that works, except the data folder's own."""
        return (caller.view() for caller in tokens.issued())

    @routes.post(
        "/api/tokens", status_code=201, response_model=schemas.IssuedToken, **needs(Role.ADMIN)
    )
    async def issue(body: NewToken, request: Request) -> Any:
        """Make a token. It is given out only here."""
        role = Role[body.role.upper()]
        token, caller = tokens.issue(body.name, role, body.expires_s, who(request))
        summary = f"Gave {body.name} a token with the role {body.role} ({caller.id})"
        await note(who(request), "issue token", summary)
        return caller.view() | {"token": token}

    @routes.delete("/api/tokens/{token}", **needs(Role.ADMIN))
    async def revoke(token: str, request: Request) -> Revoked:
        """Revoke a token by its id, or every token of a name. Its open streams end."""
        gone = tokens.revoke(token)
        named = ", ".join(f"{each.name} ({each.id})" for each in gone[:20])
        summary = f"Revoked the token of {named}" if gone else f"Withdrew the code for {token}"
        await note(who(request), "revoke token", summary)
        return {"revoked": [str(each.id) for each in gone]}

    @routes.post("/api/signin-codes", status_code=201, **needs(Role.ADMIN))
    async def invite(body: NewCode, request: Request) -> SignInCode:
        """Make a code that one browser can exchange for a token, within ten minutes."""
        role = Role[body.role.upper()]
        code, made = tokens.invite(body.name, role, body.expires_s, request.state.caller)
        await note(who(request), "invite", f"Made a sign-in code for {body.name} as {body.role}")
        # A fragment is not sent with the page's request, so no proxy's log holds the code.
        return {
            "code": code,
            "path": f"/#signin={code}",
            "name": body.name,
            "role": body.role,
            "expires_at": made.expires_at,
        }

    @routes.post("/signin", response_model=schemas.IssuedToken)
    async def sign_in(body: Code) -> Any:
        """Exchange a sign-in code for a token."""
        issued = tokens.redeem(body.code)
        if issued is None:
            raise HTTPException(401, "this sign-in code is wrong, used or too old; ask for another")
        token, caller = issued
        await note(caller.name, "sign in", f"Signed in as {caller.role.label} (token {caller.id})")
        return caller.view() | {"token": token}

    return routes
