"""Assembles the application. The database must already be migrated."""

import functools
import gc
import os
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic.alias_generators import to_camel
from starlette.exceptions import HTTPException
from starlette.routing import Match

from scorenorm import __version__, limits
from scorenorm.errors import ScorenormError
from scorenorm.server import json_logging
from scorenorm.server.audit import routes as audit_routes
from scorenorm.server.auth import routes as auth_routes
from scorenorm.server.calibrations import policy_routes
from scorenorm.server.calibrations import routes as calibration_routes
from scorenorm.server.console import routes as console_routes
from scorenorm.server.controls import routes as control_routes
from scorenorm.server.decision_log import routes as decision_log_routes
from scorenorm.server.health import routes as health_routes
from scorenorm.server.http import api_docs, error_handlers, openapi
from scorenorm.server.http.middleware import HTTP_METHODS, RequestMiddleware
from scorenorm.server.http.routing import KINDS
from scorenorm.server.locks import routes as lock_routes
from scorenorm.server.runtime.job_processes import on_parent_exit
from scorenorm.server.runtime.state import AppState
from scorenorm.server.scores import routes as score_routes
from scorenorm.server.settings import Settings
from scorenorm.server.systems import routes as system_routes
from scorenorm.server.users import erasure_routes
from scorenorm.server.users import routes as user_routes
from scorenorm.server.verification import routes as verification_routes

DESCRIPTION = """Per-user score normalization, decisions and thresholds for any biometric matcher.

A typical sequence is: create a matcher, register its users' labelled scores, calibrate, and verify attempts.

A genuine score compares a user with their own template, and an impostor score compares someone else with it.
The FMR is the share of impostor attempts that are accepted, and the FNMR the share of genuine attempts that
are not. The project's docs/glossary.md defines the other terms.

Rates are fractions, never percent. `x-role` is the minimum role that a call needs."""


def create_app() -> RequestMiddleware:
    """Return the ASGI application. Each worker process reads its settings from the environment."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        settings = Settings()
        json_logging.configure_logging(settings.log_level)
        on_parent_exit(lambda: os.kill(os.getpid(), signal.SIGTERM))
        app.state.service = AppState(settings)
        await app.state.service.executors.warm_up()
        # A full collection over the libraries' objects would stall decisions for tens of milliseconds.
        gc.freeze()
        gc.set_threshold(limits.GC_THRESHOLD)
        yield
        # Force an exit after a timeout, because Python would wait indefinitely for running jobs.
        exit_timer = threading.Timer(limits.EXIT_TIMEOUT_SECONDS, os._exit, [0])
        exit_timer.daemon = True
        exit_timer.start()
        await app.state.service.close()

    async def handle_exception(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException) and error.status_code == 405:
            error.headers = {"Allow": ", ".join(_list_allowed_methods(request))}
        return error_handlers.convert_to_response(error, request.scope["request_id"].decode())

    app = FastAPI(
        title="scorenorm",
        version=__version__,
        description=DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        # A route's `name` is its public operation id, and defaults to the name of its function.
        generate_unique_id_function=lambda route: to_camel(route.name),
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError, ScorenormError, Exception), handle_exception
        ),
        # Traces would carry paths, which hold user ids.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in _list_routers():
        app.include_router(router)
    app.openapi = functools.cache(lambda: openapi.build_openapi(app))  # type: ignore[method-assign]
    return RequestMiddleware(app)


def _list_routers() -> list[APIRouter]:
    """Return the routers in matching order. Registration is first, as it is the most frequent of them."""
    system_modules = (
        calibration_routes,
        health_routes,
        policy_routes,
        control_routes,
        lock_routes,
        decision_log_routes,
    )
    return [
        score_routes.router,
        erasure_routes.router,
        system_routes.router,
        verification_routes.router,
        user_routes.router,
        *(module.build_router(kind) for module in system_modules for kind in KINDS),
        auth_routes.router,
        audit_routes.router,
        health_routes.metrics_router,
        health_routes.public_router,
        console_routes.router,
        api_docs.router,
    ]


def _list_allowed_methods(request: Request) -> list[str]:
    """Return the methods of all routes that match the path. Starlette reports only the first route's."""
    return [
        method
        for method in sorted(HTTP_METHODS)
        if any(
            route.matches({**request.scope, "method": method})[0] is Match.FULL
            for route in request.app.routes
        )
    ]
