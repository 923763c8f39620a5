"""The public functions that serve a model. They import FastAPI only when they are called."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import boxwood
from boxwood.api.frontend import UsageError, plural, require_extra
from boxwood.api.load import as_model, load
from boxwood.pipeline.predictor import Predictor

if TYPE_CHECKING:
    from fastapi import FastAPI

MAX_QUEUE = 64
MAX_MEGABYTES = 32
MAX_MEGAPIXELS = 64


def print_at_once(announcement: object) -> None:
    """Print and flush. Letters that a redirected output's code page lacks are escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(str(announcement).encode(encoding, "backslashreplace").decode(encoding), flush=True)


@dataclass(frozen=True, slots=True)
class RunningServer:
    """A server that is ready for requests. As text, it tells a person how to reach it."""

    url: str
    token: str | None = field(repr=False)  # what requests must carry, if anything
    stop: Callable[[], None] = field(repr=False)  # acts as Ctrl-C does, from any thread
    announcement: str = field(repr=False)

    def __str__(self) -> str:
        return self.announcement


def serve(
    model: "boxwood.Model | str | os.PathLike[str]",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    max_queue: int = MAX_QUEUE,
    max_megabytes: float = MAX_MEGABYTES,
    max_megapixels: float = MAX_MEGAPIXELS,
    threads: int | None = None,
    device: str | None = None,
    on_ready: Callable[[RunningServer], object] = print_at_once,
    **settings: Any,
) -> None:
    """Answer HTTP requests with a model, as `boxwood serve` does.

    It returns after Ctrl-C or `RunningServer.stop`, once the requests in flight are
    answered. The limits are those of `asgi_app`.

    Args:
        model: A model of any task, or a path or name that `load` opens.
        host: The address to listen on. "0.0.0.0" is every IPv4 address of this machine.
        port: The port. 0 takes a free one.
        token: What requests must carry. By default it is the environment's BOXWOOD_TOKEN.
            Without either, there is none on loopback, and one is generated beyond it.
        threads: Cores for a model that is loaded here; all that it may use if not given.
        device: As for `load`.
        on_ready: Is called after the warm-up. By default the server's address is printed.
        settings: As for `load`.
    """
    require_extra("serve", "Serving a model")
    from boxwood.server.app import PUBLIC_PATHS
    from boxwood.server.hosting import Listener

    if isinstance(model, boxwood.Model) and (settings or device):
        raise UsageError("This model is already loaded. Give its settings and device to `load`.")
    with Listener(host, port, token) as listener:  # first, so that a port in use fails at once
        if not isinstance(model, boxwood.Model):
            model = load(model, threads=threads, device=device, **settings)
        app = asgi_app(
            model, max_queue=max_queue, max_megabytes=max_megabytes, max_megapixels=max_megapixels
        )
        announcement = (
            f"Serving {model.name} on {plural(model.threads, 'core')}. Ctrl-C stops it.\n"
            f"{listener.describe()}"
        )
        running = RunningServer(listener.url, listener.token, listener.stop, announcement)
        listener.run(app, PUBLIC_PATHS, on_ready=partial(on_ready, running))


def asgi_app(
    model: "boxwood.Model | str | os.PathLike[str]",
    *,
    max_queue: int = MAX_QUEUE,
    max_megabytes: float = MAX_MEGABYTES,
    max_megapixels: float = MAX_MEGAPIXELS,
) -> "FastAPI":
    """The application that `serve` runs, already warmed up, to mount in a server of your own.

    It checks no token, Host or Origin: your server decides who may call it.

    Args:
        model: A model of any task, or a path or name that `load` opens.
        max_queue: How many images may wait for a core. Further requests get 503.
        max_megabytes: The largest upload. A larger one gets 413.
        max_megapixels: The largest image. A larger one gets 413, before it is decoded.
    """
    require_extra("serve", "Serving a model")
    from boxwood.server.app import build_app
    from boxwood.server.uploads import UploadQueue

    predictor = Predictor(as_model(model), max_megapixels)
    queue = UploadQueue(predictor.model.threads, max_queue, max_megabytes)
    predictor.warm_up()
    return build_app(predictor, queue)
