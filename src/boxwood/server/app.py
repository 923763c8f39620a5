"""The routes that serve one model, and their OpenAPI description."""

import asyncio
from contextlib import suppress
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

import boxwood
from boxwood.api.frontend import Failure, ImageTooLargeError
from boxwood.pipeline.predictor import Predictor
from boxwood.server.hosting import error_response, new_application, page_route
from boxwood.server.uploads import UploadQueue

# Each path's file in static/. No part of a request ever becomes a file's name.
_PAGES = {
    "/": "index.html",
    "/docs": "docs.html",
    "/static/page.css": "page.css",
    "/static/elements.js": "elements.js",
    "/static/shapes.js": "shapes.js",
    "/static/index.js": "index.js",
    "/static/docs.js": "docs.js",
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src blob: data:; media-src blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

# These need no token, since they say nothing of the model but its task.
PUBLIC_PATHS = frozenset({*_PAGES, "/health", "/openapi.json"})

_DESCRIPTION = (
    "A server that has a token needs the header `Authorization: Bearer TOKEN` on `/predict` and "
    "`/model`, and answers 401 without it. Every refusal gives its cause in `error`."
)
_OPTIONAL_TOKEN: dict[str, Any] = {"security": [{}, {"token": []}]}
_BINARY = {"type": "string", "format": "binary"}
_IMAGE_BODY = {
    "required": True,
    "description": "One JPEG, PNG, TIFF, WebP, AVIF, HEIC, BMP, GIF or PNM file; or a clip.",
    "content": {
        "application/octet-stream": {"schema": _BINARY},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
    },
}
_ERROR_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "string", "description": "The cause and the remedy."}},
}
_THRESHOLD = {
    "name": "threshold",
    "in": "query",
    "description": "A detector's lowest score, from 0 to 1. By default the model's own.",
    "schema": {"type": "number", "minimum": 0, "maximum": 1},
}


def build_app(predictor: Predictor, queue: UploadQueue) -> FastAPI:
    """The application for a model that is already warmed up."""
    app = new_application(
        title="Boxwood",
        version=boxwood.__version__,
        description=_DESCRIPTION,
        generate_unique_id_function=lambda route: route.name,
    )

    async def predict(request: Request) -> Response:
        threshold = _parse_threshold(request)
        async with queue.receive(request) as upload:
            work = predictor.submit(upload.contents, upload.file_name, threshold)
            record = await asyncio.wrap_future(work)
        return _refusal(record) if isinstance(record, Failure) else JSONResponse(record)

    # A plain route, described by hand: resolving a FastAPI route's parameters is a large share of
    # the cost of a request to a fast model.
    app.add_route("/predict", predict, methods=["POST"])

    @app.post("/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        """For the page: browsers cannot show every format, and they differ on rotation."""
        async with queue.receive(request) as upload:
            shown = await asyncio.wrap_future(predictor.submit_preview(upload.contents))
        if isinstance(shown, Failure):
            return _refusal(shown)
        size = {"Original-Size": f"{shown.width}x{shown.height}"}
        return Response(shown.jpeg, headers=size, media_type="image/jpeg")

    @app.get("/health", response_description="The model is loaded and warmed up.")
    async def health() -> Response:
        """Whether the server is ready. `images` counts those that are running or waiting."""
        return JSONResponse({"status": "ok", "images": queue.images})

    @app.get("/model", response_description="The model's card.", openapi_extra=_OPTIONAL_TOKEN)
    async def model_card() -> Response:
        """The model's `name`, its `input`, and all that `boxwood info --json` prints."""
        model, noun = predictor.model, predictor.sample_kind.noun
        return JSONResponse({"name": model.name, "input": noun, **model.describe()})

    for path, name in _PAGES.items():
        _add_page(app, path, name)
    generated = app.openapi()
    description = generated | {
        "paths": {"/predict": {"post": _describe_predict(predictor, queue)}, **generated["paths"]},
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
    app.openapi = lambda: description  # type: ignore[method-assign]  # FastAPI's documented way
    return app


def _refusal(failure: Failure) -> Response:
    status = 413 if isinstance(failure.error, ImageTooLargeError) else 400
    return error_response(status, str(failure))


def _parse_threshold(request: Request) -> float | None:
    text = request.query_params.get("threshold")
    if text is None:
        return None
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise HTTPException(400, f"threshold must be a score from 0 to 1; got {text!r}.")


def _add_page(app: FastAPI, path: str, name: str) -> None:
    contents = files("boxwood.server").joinpath("static", name).read_bytes()
    app.add_route(path, page_route(name, contents, _PAGE_HEADERS), include_in_schema=False)


def _describe_predict(predictor: Predictor, queue: UploadQueue) -> dict[str, Any]:
    """The OpenAPI operation of `POST /predict`, for this model and these limits."""

    def response(description: str, schema: object = _ERROR_SCHEMA) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    limits = f"{queue.max_megabytes:g} MB or {predictor.max_megapixels:g} megapixels"
    responses = {
        "200": response(
            "The same JSON as one line of `--out FILE.jsonl`.", predictor.record_schema
        ),
        "400": response("The body is not what the model takes, or the threshold is wrong."),
        "408": response("The upload was too slow."),
        "413": response(f"The image is over {limits}."),
        "503": response("The queue is full. `Retry-After` says when to try again."),
        "default": response("Any other failure."),
    }
    return {
        "operationId": "predict",
        "summary": "Predict",
        "description": "Run the model on one image or clip: the body, or the one file of a form.",
        "parameters": [_THRESHOLD],
        "requestBody": _IMAGE_BODY,
        "responses": responses,
        **_OPTIONAL_TOKEN,
    }
