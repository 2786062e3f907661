"""Assigns each request an id, times and logs it, and dispatches it to a verify endpoint or to FastAPI."""

import asyncio
import functools
import itertools
import logging
import secrets
import time
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scorenorm.server.http import error_handlers, prometheus
from scorenorm.server.runtime.state import AppState
from scorenorm.server.verification import verify_endpoint

log = logging.getLogger(__name__)

HTTP_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"})
MONITORING_ROUTES = frozenset({"/healthz", "/readyz", "/metrics"})

Headers = list[tuple[bytes, bytes]]
ResponseWriter = Callable[[Headers, bytes], None]

_JSON_CONTENT_TYPE_HEADER = (b"content-type", b"application/json")
_SECURITY_HEADERS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))


class RequestMiddleware:
    """The outermost ASGI application. It serves the verify endpoints itself, without FastAPI's routing."""

    def __init__(self, app: FastAPI) -> None:
        self.app = app
        # A random prefix for this process, and a hexadecimal counter.
        request_id_template = f"{secrets.token_hex(4)}-%x".encode()
        self._request_ids = map(request_id_template.__mod__, itertools.count(1))

    @functools.cached_property
    def _app_state(self) -> AppState:
        app_state: AppState = self.app.state.service
        return app_state

    def try_fast_path(
        self,
        scope: Scope,
        body: bytes,
        write_response: ResponseWriter,
        start_error_app: Callable[[ASGIApp], None],
        server_tasks: set[Any],
    ) -> bool:
        """Handle a verify request without creating a task, or return False if it is not eligible.

        On success, `write_response` receives the headers and body. On an error, `start_error_app` receives
        an ASGI application that sends the error response. The pending decision is added to `server_tasks`,
        which the server cancels when a shutdown times out.
        """
        endpoint, name = verify_endpoint.match_endpoint(scope["path"])
        start_time = time.perf_counter()
        if not endpoint:
            return False
        try:
            decision_future = endpoint.try_fast_path(self._app_state, name, scope, body)
        except Exception as error:
            start_error_app(functools.partial(self, pending_error=error))
            return True
        if decision_future is None:
            return False

        def finish_request(_: object) -> None:
            server_tasks.discard(decision_future)
            try:
                response_body = endpoint.encode_decision(name, decision_future.result())
            except (Exception, asyncio.CancelledError) as error:
                start_error_app(functools.partial(self, pending_error=error))
                return
            write_response(_build_headers(response_body, next(self._request_ids)), response_body)
            histogram = prometheus.get_latency_histogram("POST", endpoint.route, 200)
            histogram.observe(time.perf_counter() - start_time)

        server_tasks.add(decision_future)
        decision_future.add_done_callback(finish_request)
        return True

    async def __call__(
        self, scope: Scope, receive: Receive, send: Send, pending_error: BaseException | None = None
    ) -> None:
        """Handle a request. If the fast path passes a `pending_error`, only send the response for that."""
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start_time = time.perf_counter()
        request_id = next(self._request_ids)
        method = scope["method"]
        scope["request_id"] = request_id
        endpoint, name = verify_endpoint.match_endpoint(scope["path"])
        status = 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id), *_SECURITY_HEADERS]
            await send(message)

        try:
            if pending_error:
                raise pending_error
            if endpoint:
                body = await endpoint.handle_request(self._app_state, name, scope, receive)
                headers = _build_headers(body, request_id)
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": body})
                # The request is not logged, because a log line takes as long as the decision.
                histogram = prometheus.get_latency_histogram(method, endpoint.route, 200)
                histogram.observe(time.perf_counter() - start_time)
                return
            await self.app(scope, receive, send_with_headers)
        except (Exception, asyncio.CancelledError) as error:
            if not status:
                response = error_handlers.convert_to_response(error, request_id.decode())
                await response(scope, receive, send_with_headers)
        route = endpoint.route if endpoint else getattr(scope.get("route"), "path_format", "other")
        method_label = method if method in HTTP_METHODS else "other"
        _record_request(method_label, route, status, time.perf_counter() - start_time, request_id)


def _build_headers(body: bytes, request_id: bytes) -> Headers:
    return [_JSON_CONTENT_TYPE_HEADER, (b"content-length", b"%d" % len(body)), (b"x-request-id", request_id)]


def _record_request(method: str, route: str, status: int, elapsed_seconds: float, request_id: bytes) -> None:
    """Record the request's latency, and log it unless it is a successful probe or scrape."""
    prometheus.get_latency_histogram(method, route, status).observe(elapsed_seconds)
    if route not in MONITORING_ROUTES or status >= 400:
        fields = {"request_id": request_id.decode(), "method": method, "route": route, "status": status}
        log.info("request", extra={"fields": {**fields, "ms": round(1000 * elapsed_seconds, 2)}})
