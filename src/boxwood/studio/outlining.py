"""The routes of click to outline. None of them waits for a download or for the encoder."""

from fastapi import APIRouter, Request, Response
from msgspec import Struct
from starlette.concurrency import run_in_threadpool

from boxwood.labelling.outlining import Click, OutlineTool, Prompt, State, Status
from boxwood.labelling.project import NonNegativeInt, Project
from boxwood.labelling.sam_processes import DOWNLOAD_MEGABYTES, REPOSITORY
from boxwood.labelling.store import as_text
from boxwood.studio.bodies import json_response, parse_body

_MESSAGES = {
    State.DOWNLOADING: f"Downloading {REPOSITORY} from Hugging Face ({DOWNLOAD_MEGABYTES} MB).",
    State.LOADING: "Loading the outlining model.",
    State.ENCODING: "Encoding this image.",
}


class _Images(Struct):
    images: list[NonNegativeInt]


class _Prompt(Struct):
    clicks: tuple[Click, ...] = ()
    box: tuple[float, float, float, float] | None = None
    label: str | None = None


def router(project: Project) -> APIRouter:
    """The routes of one project."""
    routes, tool = APIRouter(prefix="/api/outline"), OutlineTool(project)

    @routes.get("")
    def model_status() -> Response:
        return _answer(tool.status())

    @routes.post("/prepare")
    async def prepare(request: Request) -> Response:
        images = (await parse_body(request, _Images)).images
        return _answer(await run_in_threadpool(tool.prepare, images))

    @routes.get("/images/{image_id}")
    def image_status(image_id: int) -> Response:
        return _answer(tool.status(image_id))

    @routes.post("/images/{image_id}")
    async def outline(image_id: int, request: Request) -> Response:
        body = await parse_body(request, _Prompt)
        prompt = Prompt(body.clicks, body.box)
        status, outlines = await run_in_threadpool(tool.outline, image_id, prompt, body.label)
        return _answer(status, outlines=outlines)

    return routes


def _answer(status: Status, **more: object) -> Response:
    message = as_text(status.error) if status.error else _MESSAGES.get(status.state)
    answer = {"state": status.state, "message": message, "ready": status.state is State.READY}
    return json_response(answer | more)
