"""Hosting any ASGI application: binding, access control, and the form of a refusal.

On loopback, the danger is a web page that makes the user's browser call the server, so the Host and
Origin headers are checked. Beyond loopback, or wherever a token is set, the token is checked. A
local page that edits the user's data has both checks.
"""

import errno
import hmac
import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import lru_cache
from pathlib import PurePath
from typing import Any, Self

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from boxwood.api.frontend import ServerError, UsageError, stopping_gracefully
from boxwood.server.connections import Server

TOKEN_VARIABLE = "BOXWOOD_TOKEN"

_MIN_TOKEN_LENGTH = 16
_NO_TOKEN_HOST_ERROR = (
    "Without a token, this server answers only to localhost. "
    f"To reach it under another name, start it with {TOKEN_VARIABLE} set."
)
_LOCAL_HOST_ERROR = "This page answers only to localhost. From another machine, use an SSH tunnel."
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    """The one form of every refusal: `{"error": MESSAGE}`."""
    return JSONResponse({"error": message}, status, headers)


def new_application(**options: Any) -> FastAPI:
    """A FastAPI application that uses no network itself, and refuses with `error_response`."""
    return FastAPI(
        docs_url=None,  # FastAPI's own viewers load their scripts from the internet
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={
            HTTPException: _refuse,
            RequestValidationError: _refuse_bad_request,
            ClientDisconnect: _refuse_broken_request,
            Exception: _report_crash,
        },
        **options,
    )


async def _refuse(_: Request, error: HTTPException) -> Response:
    return error_response(error.status_code, error.detail, error.headers)


async def _refuse_bad_request(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return error_response(400, f"{first['loc'][-1]} is not valid: {first['msg']}.")


async def _refuse_broken_request(_: Request, error: ClientDisconnect) -> Response:
    return error_response(400, "The request was broken off.")


async def _report_crash(_: Request, error: Exception) -> Response:
    """Starlette raises the error again, so Uvicorn logs it and closes the connection."""
    message = f"The server failed with {type(error).__name__}. Its log has the details."
    return error_response(500, message, {"Connection": "close"})


def page_route(
    name: str, contents: bytes, headers: Mapping[str, str]
) -> Callable[[Request], Awaitable[Response]]:
    """The route that answers with one fixed file."""

    async def page(_: Request) -> Response:
        return Response(contents, 200, headers, _MEDIA_TYPES.get(PurePath(name).suffix))

    return page


@lru_cache(maxsize=16)  # it is asked of every request's Host
def is_loopback(host: str) -> bool:
    """Whether a name or an IP address can only mean this machine. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Listener:
    """A listening socket, and the server that runs on it. Connections wait until `run`."""

    def __init__(self, host: str, port: int, token: str | None = None) -> None:
        given = _checked_token(token)
        self._socket = _listen(host, port)
        address, port = self._socket.getsockname()[:2]
        self._is_token_generated = given is None and not is_loopback(address)
        self.token = secrets.token_urlsafe(24) if self._is_token_generated else given
        self.url = _url(address, port)
        self._server: Server | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def describe(self) -> str:
        """How to reach the server. A token is shown only if the user has no other way to it."""
        if self._is_token_generated:
            # A browser does not send a URL's fragment, so the token reaches no proxy's log.
            return (
                f"Open {self.url}/#token={self.token}\n"
                f'Requests need the header "Authorization: Bearer {self.token}". '
                f"Set {TOKEN_VARIABLE} to keep one token across restarts."
            )
        if self.token:
            return f'Open {self.url}/\nRequests need the header "Authorization: Bearer TOKEN".'
        return f"Open {self.url}/"

    def run(
        self,
        app: ASGIApp,
        public_paths: Collection[str],
        on_ready: Callable[[], object],
        *,
        is_local_page: bool = False,
    ) -> None:
        """Serve until `stop` or a stop signal, and then finish the requests in flight.

        Slow clients are dropped after a few seconds, and a second signal drops all of them.

        Args:
            public_paths: The paths that need no token, such as a health check.
            is_local_page: Check Host and Origin as well as the token, and let a GET carry the
                token as `?token=`, since an <img> cannot send a header.
        """
        guarded = AccessControl(app, self.token, public_paths, is_local_page)
        self._server = Server(guarded, on_ready)
        with stopping_gracefully(self._server.handle_exit):
            self._server.run([self._socket])

    def stop(self) -> None:
        """Ask a running server to stop. It may be called from any thread."""
        if self._server:
            self._server.should_exit = True


def _checked_token(token: str | None) -> str | None:
    source = "token" if token else TOKEN_VARIABLE
    token = token or os.environ.get(TOKEN_VARIABLE)
    if token and not (len(token) >= _MIN_TOKEN_LENGTH and re.fullmatch(r"[!-~]+", token)):
        raise UsageError(
            f"{source} must be {_MIN_TOKEN_LENGTH} or more ASCII characters, without spaces. "
            'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
        )
    return token or None


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UsageError(f"port must be from 0 to 65535; got {port}.")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)  # IPv4 first
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError) as error:
        raise ServerError(
            f"The host {host!r} is not known. Give an address of this machine, such as 127.0.0.1."
        ) from error
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ServerError(
                f"Port {port} is in use on {host}. Stop the program that has it, "
                "or choose another with --port."
            ) from error
        raise ServerError(
            f"Cannot listen on port {port} of {host} ({os.strerror(error.errno or 0)}). "
            "Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it, each answer's body waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(address: str, port: int) -> str:
    if ipaddress.ip_address(address).is_unspecified:
        return f"http://{socket.gethostname()}:{port}"
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


class AccessControl:
    """ASGI middleware that requires the token or, if there is none, a caller on this machine."""

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        public_paths: Collection[str],
        is_local_page: bool = False,
    ) -> None:
        self._app, self._token, self._public_paths = app, token, public_paths
        self._is_local_page = is_local_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(scope) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._token is None:
            return _check_host_and_origin(headers, _NO_TOKEN_HOST_ERROR)
        if self._is_local_page and (refusal := _check_host_and_origin(headers, _LOCAL_HOST_ERROR)):
            return refusal
        if scope["path"] in self._public_paths:
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            is_in_query = self._is_local_page and scope["method"] == "GET"
            given = QueryParams(scope["query_string"]).get("token", "") if is_in_query else ""
        return _check_token(given, self._token)


def _check_token(given: str, token: str) -> Response | None:
    if hmac.compare_digest(given.strip().encode(), token.encode()):
        return None
    message = 'The token is missing or wrong. Send it as "Authorization: Bearer TOKEN".'
    return error_response(401, message, {"WWW-Authenticate": "Bearer"})


def _check_host_and_origin(headers: Headers, host_error: str) -> Response | None:
    """Host stops DNS rebinding, and Origin stops another site's forms and scripts."""
    host = headers.get("host", "")
    name = re.sub(r":\d+$", "", host).strip("[]")  # any port, since a tunnel may change it
    if not is_loopback(name):
        return error_response(403, host_error)
    if headers.get("origin") not in (None, f"http://{host}"):
        return error_response(403, "A page from another origin may not use this server.")
    return None
