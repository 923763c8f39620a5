"""The routes of the model in the loop: its status, its controls, and the final model's files."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from msgspec import Struct

from boxwood.labelling.loop import FINAL_MINUTES, Loop
from boxwood.studio.bodies import json_response, parse_body

# A report is one file with its styles and script inside. The sandbox keeps it from the token.
_REPORT_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)


class _FinalRequest(Struct, forbid_unknown_fields=True):
    minutes: float = FINAL_MINUTES


def router(loop: Loop) -> APIRouter:
    """The routes under /api/loop. Each POST answers with the status."""
    routes = APIRouter(prefix="/api/loop")

    @routes.get("")
    def status() -> Response:
        return json_response(loop.status())

    @routes.post("/train")
    def train() -> Response:
        loop.train()
        return status()

    @routes.post("/cancel")
    def cancel() -> Response:
        loop.cancel()
        return status()

    @routes.post("/propose/{image_id}")
    def propose(image_id: int) -> Response:
        loop.propose_next(image_id)
        return status()

    @routes.post("/final")
    async def train_final(request: Request) -> Response:
        asked = _FinalRequest()
        if request.headers.get("content-length", "0") != "0":
            asked = await parse_body(request, _FinalRequest)
        await run_in_threadpool(loop.train_final, asked.minutes)
        return await run_in_threadpool(status)

    @routes.get("/final/model")
    def final_model() -> Response:
        model, _ = loop.final_files()
        return FileResponse(
            model, filename=loop.download_name, media_type="application/octet-stream"
        )

    @routes.get("/final/report")
    def final_report() -> Response:
        _, report = loop.final_files()
        return FileResponse(report, headers={"Content-Security-Policy": _REPORT_POLICY})

    return routes
