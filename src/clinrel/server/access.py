"""Access control: the `Host` header, cross-site requests and the API key."""

from secrets import compare_digest

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from clinrel.server.options import ServerOptions
from clinrel.utils.messages import format_message


class HostCheckMiddleware:
    """Starlette's `TrustedHostMiddleware` cannot accept every IP address, which a server on 0.0.0.0 needs."""

    def __init__(self, app: ASGIApp, options: ServerOptions) -> None:
        self._app, self._options = app, options
        self._message = format_message("the Host header is not allowed; add it with `allowed_hosts`")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and not self._options.is_allowed_host(Headers(scope=scope).get("host", "")):
            app = JSONResponse({"detail": self._message}, 400)
        await app(scope, receive, send)


def authorize_request(request: Request, api_key: str | None) -> None:
    """Raise unless `request` may run the model."""
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise HTTPException(403, "requests from pages of another origin are not allowed")
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if api_key and not (scheme.lower() == "bearer" and compare_digest(token.strip().encode(), api_key.encode())):
        message = 'the API key is missing or incorrect; send it as "Authorization: Bearer KEY"'
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
