"""The routes of `watch`: its page, the data behind it, `/health` and `/metrics`.

Nothing here runs between requests, so the page costs nothing while nobody looks at it.
"""

import base64
from dataclasses import asdict
from datetime import date, datetime
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from boxwood.api.frontend import BoxwoodError, OutputError, UsageError
from boxwood.dashboard.counts import CountTable
from boxwood.dashboard.metrics import site_registry
from boxwood.server.hosting import error_response, new_application, page_route
from boxwood.watch.camera import CameraWorker
from boxwood.watch.supervisor import Supervisor
from boxwood.watch.views import View

_OWN, _SHARED = (files(f"boxwood.{name}") / "static" for name in ("dashboard", "server"))
# Each path's file. No part of a request ever becomes a file's name.
_FILES = [*_OWN.iterdir(), *(_SHARED / name for name in ("page.css", "elements.js", "shapes.js"))]
_PAGES = {f"/static/{file.name}": file for file in _FILES} | {"/": _OWN / "index.html"}
PUBLIC_PATHS = frozenset({*_PAGES, "/health"})  # these say nothing of the site but its status

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src blob: data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # keeps the cameras' images off the disk
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_WIDTHS = 480, 960, 1440  # of live frames; with few, all viewers share each JPEG file
_EVENTS_AT_ONCE = 24
_MAX_BODY = 2**21  # bytes
_MAX_NUMBER = 2**63 - 1  # in SQLite


class _Shapes(msgspec.Struct, forbid_unknown_fields=True):
    """Lines and zones by name, each as a list of points in pixels."""

    lines: dict[str, list[tuple[float, float]]]
    zones: dict[str, list[tuple[float, float]]]


def build_app(supervisor: Supervisor, *, has_token: bool = False) -> FastAPI:
    """The application for a running site. Access control is the listener's."""
    app, registry = new_application(openapi_url=None), site_registry(supervisor)
    app.exception_handler(BoxwoodError)(_report_error)
    for path, file in _PAGES.items():
        app.add_route(path, page_route(file.name, file.read_bytes(), _HEADERS))
    app.include_router(_api(supervisor), prefix="/api")

    @app.get("/health")
    def health() -> Response:
        """It needs no token, so it names no camera where the server has one."""
        state = supervisor.health()
        status = {"status": "ok" if state.is_ok else "degraded"}
        return _json(
            status if has_token else status | asdict(state), 200 if state.storage.is_ok else 503
        )

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), 200, _HEADERS, CONTENT_TYPE_LATEST)

    return app


def _api(supervisor: Supervisor) -> APIRouter:
    """The routes of the page. A camera's name is any text, so it comes in the query."""
    router, site, store = APIRouter(), supervisor.site, supervisor.store

    async def named(camera: str) -> CameraWorker:
        if camera not in supervisor.cameras:
            raise HTTPException(404, f"This site has no camera called {camera}.")
        return supervisor.cameras[camera]

    Camera = Annotated[CameraWorker, Depends(named)]  # noqa: N806

    def count_table(
        camera: Camera, first: date, last: date, period: Literal["hour", "day"] = "hour"
    ) -> CountTable:
        return CountTable.read(store, camera, first, last, period, site.timezone)

    @router.get("/site")
    def describe_site() -> Response:
        now, health = datetime.now(site.timezone), supervisor.health()
        tracking = [name for name, camera in supervisor.cameras.items() if camera.is_tracking]
        facts = {"name": site.name, "timezone": str(site.timezone), "now": now.isoformat()}
        return _json(facts | {"tracking": tracking} | asdict(health))

    @router.get("/frame")
    def frame(camera: Camera, width: int = 960, shown: int | None = None) -> Response:
        """The latest frame with its tracks. Its image is left out if its number is `shown`."""
        answer: dict[str, Any] = {"shapes": _shapes(camera), "frame": None}
        if view := camera.latest():
            answer["frame"] = _describe_view(view) | {"time": view.utc.astimezone(site.timezone)}
            if view.number != shown:
                jpeg = view.jpeg(next((one for one in _WIDTHS if one >= width), _WIDTHS[-1]))
                answer["image"] = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        return _json(answer)

    @router.put("/shapes")
    async def set_shapes(camera: Camera, request: Request) -> Response:
        shapes = await _read_shapes(request)
        await run_in_threadpool(camera.set_regions, shapes.lines, shapes.zones)
        return _json(_shapes(camera))

    @router.get("/counts")
    def counts(table: Annotated[CountTable, Depends(count_table)]) -> Response:
        return _json(table.as_dict())

    @router.get("/counts.csv")
    def counts_csv(table: Annotated[CountTable, Depends(count_table)]) -> Response:
        return Response(table.to_csv(), 200, _HEADERS, "text/csv")

    @router.get("/events")
    def events(
        camera: str | None = None,
        before: Annotated[int | None, Query(ge=0, le=_MAX_NUMBER)] = None,
    ) -> Response:
        found = store.events(camera, before, _EVENTS_AT_ONCE + 1)
        rows = [
            asdict(one)
            | {"time": datetime.fromisoformat(one.record["utc"]).astimezone(site.timezone)}
            for one in found[:_EVENTS_AT_ONCE]
        ]
        return _json({"events": rows, "has_more": len(found) > len(rows)})

    @router.get("/snapshot")
    def snapshot(event: str) -> Response:
        if (jpeg := store.snapshot(event)) is None:
            raise HTTPException(404, "That event has no snapshot, or it has expired.")
        return Response(jpeg, 200, _HEADERS, "image/jpeg")

    return router


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, _HEADERS, "application/json")


def _shapes(camera: CameraWorker) -> dict[str, Any]:
    """Lists, since a browser would reorder names that are numbers."""
    counted, (regions, ignored) = camera.regions, camera.areas
    return {
        "counted": [
            {"kind": kind, "name": one.name, "points": one.points.tolist()}
            for kind, shapes in (("line", counted.lines), ("zone", counted.zones))
            for one in shapes
        ],
        "regions": [corners.tolist() for corners in regions],
        "ignored": [corners.tolist() for corners in ignored],
    }


def _describe_view(view: View) -> dict[str, Any]:
    result = view.result
    return {
        "number": view.number,
        "size": view.size,
        "verdict": view.verdict,
        "score": view.score,
        "tracks": [] if result is None else result.as_rows(result.classes),
        "skeleton": None if result is None else result.skeleton,
        "occupancy": [] if result is None else list(result.occupancy.items()),
    }


async def _read_shapes(request: Request) -> _Shapes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY:
            raise HTTPException(413, f"The shapes are over the limit of {_MAX_BODY >> 20} MB.")
    try:
        return msgspec.json.decode(body, type=_Shapes)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"The body must be JSON with `lines` and `zones`: {error}.") from error


async def _report_error(_: Request, error: BoxwoodError) -> Response:
    return error_response(507 if isinstance(error, OutputError) else 400, str(error))
