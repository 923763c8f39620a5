"""The studio's web application: its page, its routes, its refusals and its security headers."""

from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boxwood.api.frontend import (
    BoxwoodError,
    ConflictError,
    NotFoundError,
    OutputError,
    PictureError,
)
from boxwood.labelling.loop import Loop
from boxwood.labelling.project import Project
from boxwood.labelling.rounds import LoopSettings
from boxwood.labelling.wording import for_page
from boxwood.server.hosting import new_application, page_route
from boxwood.studio import editing, exporting, loop, outlining, reviewing
from boxwood.studio.bodies import json_response

_STATIC = Path(__file__).with_name("static")
# Each path's file. No part of a request ever becomes a file's name.
_PAGES = {f"/static/{file.name}": file for file in _STATIC.glob("[!.]*.*")}
if "/static/index.html" in _PAGES:
    _PAGES["/"] = _PAGES["/static/index.html"]
PUBLIC_PATHS = frozenset(_PAGES)  # they hold nothing of the user's, and so need no token

_STATUSES = {NotFoundError: 404, ConflictError: 409, PictureError: 422, OutputError: 507}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # keeps images, and addresses with the token, off the disk
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_app(project: Project, training: LoopSettings | None = None) -> FastAPI:
    """The application for an open project. Access control is the listener's."""
    app = new_application(openapi_url=None)
    app.exception_handler(BoxwoodError)(partial(_report_error, project))
    app.add_middleware(_DefaultHeaders)
    for path, file in _PAGES.items():
        app.add_route(path, page_route(file.name, file.read_bytes(), {}))
    for router in editing.router, exporting.router, outlining.router, reviewing.router:
        app.include_router(router(project))
    app.include_router(loop.router(Loop(project, training)))
    return app


async def _report_error(project: Project, _: Request, error: BoxwoodError) -> Response:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
    answer = {"error": for_page(str(error), project.store)}
    if isinstance(error, ConflictError) and error.image:
        answer["image"] = error.image
    return json_response(answer, status)


class _DefaultHeaders:
    """ASGI middleware that gives every answer the security headers that it does not set itself."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self._app(scope, receive, send_with_headers)
