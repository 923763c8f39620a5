"""JSON requests and answers, as msgspec structures."""

from typing import TypeVar

import msgspec
from fastapi import Request, Response
from starlette.exceptions import HTTPException

from boxwood.api.frontend import Progress

MAX_BODY_BYTES = 32 * 2**20

Body = TypeVar("Body")


def json_response(value: object, status: int = 200) -> Response:
    """An answer that holds `value`, which may contain structures."""
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def describe_progress(progress: Progress | None) -> dict[str, object] | None:
    """A job's progress, for a bar."""
    if progress is None:
        return None
    fraction = progress.done / progress.total if progress.total else None
    return {"stage": progress.stage, "fraction": fraction}


async def parse_body(request: Request, kind: type[Body], default: Body | None = None) -> Body:
    """The request's JSON, checked against `kind`. Without a `default`, it must have a body."""
    too_large = HTTPException(413, f"A request may have up to {MAX_BODY_BYTES >> 20} MB.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    if not body and default is not None:
        return default
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise HTTPException(400, f"The request is not valid: {error}.") from error
