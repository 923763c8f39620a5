"""The routes that export a project's labels as a zip file."""

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from boxwood.labelling.exporting import Exporter
from boxwood.labelling.project import Project
from boxwood.studio.bodies import json_response


def router(project: Project) -> APIRouter:
    """The routes of one project."""
    routes, exporter = APIRouter(prefix="/api/export"), Exporter(project.store)

    @routes.get("")
    def formats() -> Response:
        return json_response({"formats": exporter.formats()})

    @routes.post("/{format}")
    def export(format: str) -> Response:
        return json_response(exporter.export(format))

    @routes.get("/files/{name}")
    def download(name: str) -> Response:
        return FileResponse(exporter.file(name), filename=name, media_type="application/zip")

    return routes
