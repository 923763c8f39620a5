"""The routes of `watch`."""

from dataclasses import asdict
from typing import Any

from fastapi import FastAPI

from boxwood.server.hosting import new_application
from boxwood.watch.supervisor import Supervisor

PUBLIC_PATHS: tuple[str, ...] = ()


def build_app(supervisor: Supervisor) -> FastAPI:
    """The application for a running site."""
    app = new_application()

    @app.get("/health")
    def health() -> dict[str, Any]:
        return asdict(supervisor.health())

    return app
