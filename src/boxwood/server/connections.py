"""Uvicorn's server, with bounds on slow connections and on the time that a shutdown takes."""

import asyncio
import socket
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 64 * 1024
_HEADER_SECONDS = 30.0  # for a connection to send its next request's headers
_LINGER_SECONDS = 5.0  # for a refused client to finish sending
_SHUTDOWN_SECONDS = 5.0  # for clients to finish sending and receiving; Docker kills after 10
_REPEAT_SECONDS = 0.1  # `timeout` and a closing terminal send one signal twice within this


class _LingeringClose:
    """ASGI middleware that ends a connection cleanly when its request's body was not read.

    Closing a socket with unread data resets it, and a client that is still sending would then see a
    broken pipe in place of the refusal. So the rest of the body is discarded for a moment first.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        has_unread_body = (
            "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        )

        async def tracking_receive() -> Message:
            nonlocal has_unread_body
            message = await receive()
            has_unread_body = message.get("more_body", False)
            return message

        async def lingering_send(message: Message) -> None:
            if has_unread_body and message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            elif has_unread_body and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        while has_unread_body:
                            await tracking_receive()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, tracking_receive, lingering_send)


def _quiet_when_cancelled(app: ASGIApp) -> ASGIApp:
    """Uvicorn would log a traceback for each request that a second signal abandons."""

    async def quiet_app(scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(asyncio.CancelledError):
            await app(scope, receive, send)

    return quiet_app


class _BoundedProtocol(HttpToolsProtocol):
    """Drops a connection whose headers are too slow or too long, or that holds up a shutdown."""

    _header_timer: asyncio.TimerHandle | None = None
    _header_bytes = 0  # received since the last complete headers or piece of a body

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._restart_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._header_timer:
            self._header_timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._restart_header_timer()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(_SHUTDOWN_SECONDS, self._drop_unless_working)

    def _drop_unless_working(self) -> None:
        """A request that has arrived whole is answered, but its client is not waited for."""
        if self._is_waiting_for_client() or self.cycle.more_body:
            self.transport.abort()
        else:
            self.loop.call_later(_SHUTDOWN_SECONDS / 5, self._drop_unless_working)

    def _restart_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer = self.loop.call_later(_HEADER_SECONDS, self._drop_if_idle)

    def _drop_if_idle(self) -> None:
        if self._is_waiting_for_client():
            self.transport.abort()

    def _is_waiting_for_client(self) -> bool:
        """Whether the client has yet to send its next request, or to read its response."""
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused


class Server(uvicorn.Server):
    """Uvicorn's server, which says when it is ready, and ends at once on any second signal."""

    def __init__(self, app: ASGIApp, on_ready: Callable[[], object]) -> None:
        config = uvicorn.Config(
            _quiet_when_cancelled(_LingeringClose(app)),
            http=_BoundedProtocol,
            ws="none",
            lifespan="off",
            log_config=None,  # logging is the host program's to configure
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        super().__init__(config)
        self._on_ready = on_ready
        self._signalled_at: float | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Install no handlers: signals belong to the program that runs the server."""
        yield

    async def main_loop(self) -> None:
        with suppress(asyncio.CancelledError):  # asyncio's response to Ctrl-C; shutdown follows
            await super().main_loop()

    def handle_exit(self, sig: int = 0, frame: object = None) -> None:
        self.should_exit = True
        if self._signalled_at is None:
            self._signalled_at = time.monotonic()
        elif time.monotonic() - self._signalled_at > _REPEAT_SECONDS:
            self.force_exit = True
            with suppress(RuntimeError):  # the loop has ended already
                asyncio.get_running_loop().call_soon_threadsafe(self._drop_connections)

    def _drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
