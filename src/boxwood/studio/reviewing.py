"""The routes of the review queue: running an audit, and fixing or dismissing its suspects."""

from fastapi import APIRouter, Request, Response
from msgspec import Struct
from starlette.concurrency import run_in_threadpool

from boxwood.api.frontend import plural
from boxwood.labelling.project import Project
from boxwood.labelling.review import AUDIT_MINUTES, AuditState, Review, ReviewStatus
from boxwood.labelling.wording import for_page
from boxwood.studio.bodies import describe_progress, json_response, parse_body


class _Start(Struct, forbid_unknown_fields=True):
    minutes: float = AUDIT_MINUTES
    method: str = "auto"


def router(project: Project) -> APIRouter:
    """The routes of one project. Each answers with the whole queue."""
    routes, review = APIRouter(prefix="/api/audit"), Review(project)

    @routes.get("")
    def status() -> Response:
        status = review.status()
        notes = tuple(for_page(note, project.store) for note in status.notes)
        error = status.error and for_page(status.error, project.store)
        status = status._replace(notes=notes, error=error)
        shown = {"message": _message(status), "progress": describe_progress(status.progress)}
        return json_response(status._asdict() | shown)

    @routes.post("")
    async def start(request: Request) -> Response:
        body = await parse_body(request, _Start, default=_Start())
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


def _message(status: ReviewStatus) -> str | None:
    count, examined = plural(len(status.suspects), "label"), plural(status.images, "image")
    return {
        AuditState.IDLE: "An audit looks for missing objects and wrong labels.",
        AuditState.RUNNING: "Looking for wrong labels. You can go on labelling.",
        AuditState.FAILED: status.error,
        AuditState.DONE: f"{count} to review in {examined}.",
    }[status.state]
