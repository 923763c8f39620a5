"""The routes that show a project's images, and edit its labels and classes."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct
from starlette.concurrency import run_in_threadpool

from boxwood.labelling import setting_up
from boxwood.labelling.previews import PreviewSize
from boxwood.labelling.project import Edit, NonNegativeInt, Project
from boxwood.studio.bodies import json_response, parse_body

_Number = Query(ge=0, le=2**63 - 1)


class _Task(Struct):
    task: Literal["detect", "classify"]


class _Setup(_Task):
    classes: list[str]


class _Name(Struct):
    name: str


class _Merge(Struct):
    into: NonNegativeInt


def router(project: Project) -> APIRouter:
    """The routes of one project. All work runs on threads, so a slow disk stalls no other."""
    routes = APIRouter(prefix="/api")
    _add_project_routes(routes, project)
    _add_image_routes(routes, project)
    return routes


def _add_project_routes(routes: APIRouter, project: Project) -> None:
    def edit(change: Callable[..., object], *arguments: object) -> Response:
        with project.editing():
            change(*arguments)
        return describe()

    @routes.get("/project")
    def describe() -> Response:
        return json_response(project.describe())

    @routes.put("/task")
    async def set_task(request: Request) -> Response:
        task = (await parse_body(request, _Task)).task
        return await run_in_threadpool(edit, project.store.set_task, task)

    @routes.post("/setup")
    async def set_up(request: Request) -> Response:
        body = await parse_body(request, _Setup)
        arguments = project.store, body.task, body.classes
        return await run_in_threadpool(edit, setting_up.set_up, *arguments)

    @routes.post("/setup/confirm")
    def confirm_classes() -> Response:
        return edit(setting_up.confirm_classes, project.store)

    @routes.post("/frames")
    def take_frames() -> Response:
        project.take_frames()
        return describe()

    @routes.post("/rescan")
    def rescan() -> Response:
        project.rescan()
        return describe()

    @routes.post("/classes")
    async def add_class(request: Request) -> Response:
        name = (await parse_body(request, _Name)).name
        return await run_in_threadpool(edit, project.store.add_class, name)

    @routes.put("/classes/{class_id}")
    async def rename_class(class_id: int, request: Request) -> Response:
        name = (await parse_body(request, _Name)).name
        return await run_in_threadpool(edit, project.store.rename_class, class_id, name)

    @routes.post("/classes/{class_id}/merge")
    async def merge_class(class_id: int, request: Request) -> Response:
        into = (await parse_body(request, _Merge)).into
        return await run_in_threadpool(edit, project.store.merge_class, class_id, into)

    @routes.post("/classes/{class_id}/finish")
    def finish_class(class_id: int) -> Response:
        return edit(project.store.finish_class, class_id)

    @routes.post("/keep-labels")
    def keep_labels(image_id: Annotated[int | None, _Number] = None) -> Response:
        project.keep_labels(image_id)
        return describe()

    @routes.delete("/classes/{class_id}")
    def delete_class(class_id: int) -> Response:
        return edit(project.store.delete_class, class_id)


def _add_image_routes(routes: APIRouter, project: Project) -> None:
    @routes.get("/images")
    def list_images(
        state: str | None = None,
        class_id: Annotated[int | None, _Number] = None,
        order: str = "name",
        offset: Annotated[int, _Number] = 0,
        limit: int = 100,
        search: str = "",
    ) -> Response:
        return json_response(project.page(state, class_id, order, offset, limit, search))

    @routes.get("/next")
    def next_images(after: int | None = None, count: int = 3) -> Response:
        return json_response({"images": project.next_images(after, count)})

    @routes.get("/images/{image_id}")
    def get_image(image_id: int) -> Response:
        return json_response(project.image(image_id))

    @routes.get("/images/{image_id}/boxes")
    def get_boxes(image_id: int) -> Response:
        """With their outlines, and without opening the image's file."""
        return json_response(project.store.image(image_id).boxes)

    @routes.put("/images/{image_id}")
    async def save_image(image_id: int, request: Request) -> Response:
        edit = await parse_body(request, Edit)
        return json_response(await run_in_threadpool(project.save, image_id, edit))

    @routes.post("/images/{image_id}/afresh")
    def label_afresh(image_id: int) -> Response:
        return json_response(project.label_afresh(image_id))

    for size in PreviewSize:
        _add_preview_route(routes, project, size)


def _add_preview_route(routes: APIRouter, project: Project, size: PreviewSize) -> None:
    @routes.get(f"/images/{{image_id}}/{size}")
    def preview(image_id: int) -> Response:
        encoded, media_type = project.preview(image_id, size)
        return Response(encoded, media_type=media_type)
