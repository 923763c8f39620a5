"""The routes of the review queue: running an audit, and fixing or dismissing its suspects."""

from fastapi import APIRouter, Request, Response
from msgspec import Struct
from starlette.concurrency import run_in_threadpool

from boxwood.labelling.project import Project
from boxwood.labelling.review import AUDIT_MINUTES, Review
from boxwood.studio.bodies import json_response, parse_body


class _Start(Struct, forbid_unknown_fields=True):
    minutes: float = AUDIT_MINUTES
    method: str = "auto"


def router(project: Project) -> APIRouter:
    """The routes of one project. Each answers with the whole queue."""
    routes, review = APIRouter(prefix="/api/audit"), Review(project)

    @routes.get("")
    def status() -> Response:
        return json_response(review.status())

    @routes.post("")
    async def start(request: Request) -> Response:
        has_body = request.headers.get("content-length", "0") != "0"
        body = await parse_body(request, _Start) if has_body else _Start()
        await run_in_threadpool(review.start, body.minutes, method=body.method)
        return await run_in_threadpool(status)

    @routes.post("/cancel")
    def cancel() -> Response:
        review.cancel()
        return status()

    @routes.post("/suspects/{suspect_id}/fix")
    def fix(suspect_id: int) -> Response:
        review.fix(suspect_id)
        return status()

    @routes.post("/suspects/{suspect_id}/dismiss")
    def dismiss(suspect_id: int) -> Response:
        review.set_dismissed(suspect_id, True)
        return status()

    @routes.post("/suspects/{suspect_id}/reopen")
    def reopen(suspect_id: int) -> Response:
        review.set_dismissed(suspect_id, False)
        return status()

    return routes
