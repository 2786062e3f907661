"""Subclasses of uvicorn's HTTP/1.1 protocol that ignore upgrades, enforce limits and add a fast path.

These classes override private methods, so pyproject.toml allows only the tested minor version of uvicorn.
"""

import asyncio
import functools
import resource
from typing import Any, cast

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from scorenorm import limits
from scorenorm.errors import ScorenormError
from scorenorm.server.http import error_handlers
from scorenorm.server.http.middleware import Headers, RequestMiddleware

INVALID_REQUEST_MESSAGE = "Invalid HTTP request received."
# After an early response, the rest of the body is discarded while this much arrives per timeout period.
MIN_DISCARDED_BYTES = 64 * limits.KIB


class NoUpgradeProtocol(HttpToolsProtocol):
    """Ignores the Upgrade header, as RFC 9110 allows.

    Java's HttpClient and `curl --http2` send `Upgrade: h2c`. httptools then skips the body, as if it were in
    the new protocol already, so such a request is parsed again without the header.
    """

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`. A request that has an Upgrade header is parsed again without it."""
        self._unset_keepalive_if_required()
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                return self.send_400_response(INVALID_REQUEST_MESSAGE)
            except httptools.HttpParserUpgrade as upgrade:
                if self.scope["method"] == "CONNECT":
                    return self.send_400_response(INVALID_REQUEST_MESSAGE)
                body_offset = upgrade.args[0]
                data = self._build_head_without_upgrade() + data[body_offset:]
                self.parser = httptools.HttpRequestParser(self)

    def _should_upgrade(self) -> bool:
        """Return True, so that uvicorn starts no task for a request that has an Upgrade header."""
        return True

    def _build_head_without_upgrade(self) -> bytes:
        request_line = f"{self.scope['method']} %b HTTP/{self.scope['http_version']}".encode() % self.url
        headers = (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([request_line, *headers, b"", b""])


class BoundedProtocol(NoUpgradeProtocol):
    """Bounds the memory, time and descriptors that a peer can take without sending a request.

    uvicorn limits neither the size of the headers nor the time until they are complete.
    """

    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    # Bytes received since the last complete headers or body chunk. Trailers count too.
    _header_bytes = 0
    _body_bytes = 0
    _last_request_time = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the read timer, and evict idle connections if the worker has too many."""
        super().connection_made(transport)
        self._last_request_time = self.loop.time()
        self._start_read_timer()
        if len(self.connections) > _get_max_connections():
            self._evict_idle_connections()

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancel the timers."""
        super().connection_lost(exc)
        for timer in (self._read_timer, self._write_timer):
            if timer:
                timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`, and enforce the size limit and timeout of the headers."""
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > limits.MAX_HEADER_BYTES:
            self._reject_headers()
        elif self._is_idle():
            self._start_read_timer()

    def on_headers_complete(self) -> None:
        """Reject headers that are too large, or else stop the read timer and start the request."""
        if self._header_bytes > limits.MAX_HEADER_BYTES:  # The count may include the start of the body.
            header_size = len(self.url) + sum(len(b"%b: %b\r\n" % header) for header in self.headers)
            if header_size > limits.MAX_HEADER_BYTES:
                self._reject_headers()
                raise httptools.HttpParserError
        self._header_bytes = 0
        self._last_request_time = self.loop.time()
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Count the bytes of a body chunk."""
        self._header_bytes = 0
        self._body_bytes += len(body)
        super().on_body(body)

    def on_response_complete(self) -> None:
        """Start the read timer if the response was sent before the end of the request body."""
        super().on_response_complete()
        if self.cycle.more_body and self._is_idle():
            self._start_read_timer()

    def pause_writing(self) -> None:
        """Start the timer that aborts the connection if the peer does not resume reading."""
        super().pause_writing()
        self._write_timer = self.loop.call_later(limits.IDLE_TIMEOUT_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        """Cancel the write timer."""
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def send_400_response(self, msg: str) -> None:
        """Send a problem document instead of uvicorn's plain text."""
        self._send_problem(400, "bad-request", msg)

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _start_read_timer(self) -> None:
        if self._read_timer is None:
            self._body_bytes = 0
            self._read_timer = self.loop.call_later(limits.REQUEST_TIMEOUT_SECONDS, self._handle_read_timeout)

    def _handle_read_timeout(self) -> None:
        self._read_timer = None
        if self._body_bytes >= MIN_DISCARDED_BYTES:
            # Many clients read an early error response only after they have sent the whole body.
            self._start_read_timer()
        elif self._header_bytes:
            timeout_seconds = limits.REQUEST_TIMEOUT_SECONDS
            self._send_problem(
                408, "request-timeout", f"The headers were not complete within {timeout_seconds} s."
            )
        else:
            self.transport.close()

    def _evict_idle_connections(self) -> None:
        """Close the tenth of the idle connections whose last request is oldest, or else reject this one."""
        idle_connections = [
            connection
            for connection in cast(set[BoundedProtocol], self.connections) - {self}
            if connection._is_idle() or connection.flow.write_paused
        ]
        idle_connections.sort(key=lambda connection: connection._last_request_time)
        for connection in idle_connections[: 1 + len(idle_connections) // 10]:
            connection.transport.abort()
            self.connections.discard(connection)
        if not idle_connections:
            detail = f"All {_get_max_connections():,} connections of this worker are in use. Retry shortly."
            self._send_problem(429, "busy", detail)

    def _reject_headers(self) -> None:
        detail = f"The request line and headers may take at most {limits.MAX_HEADER_BYTES:,} bytes."
        self._send_problem(431, "headers-too-large", detail)

    def _send_problem(self, status: int, cause: str, detail: str) -> None:
        """Send a problem document outside any request's cycle, and close the connection."""
        if not self.transport.is_closing():
            response = error_handlers.build_response(
                status, ScorenormError(cause, detail), {"Connection": "close"}
            )
            head = b"\r\n".join(map(b": ".join, response.raw_headers))
            self.transport.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], head, bytes(response.body)))
            self.transport.close()


@functools.cache
def _get_max_connections() -> int:
    """Return the connection limit of this worker, which depends on its file descriptor limit."""
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    available_count = max(descriptor_limit - limits.RESERVED_DESCRIPTORS, descriptor_limit // 2)
    return min(available_count, limits.MAX_CONNECTIONS)


class FastPathProtocol(BoundedProtocol):
    """Tries the middleware's fast path for each request that arrives complete in one read.

    Creating a task, and writing the headers and body separately, would add half to the cost of a decision.
    """

    _deferred_cycle: RequestResponseCycle | None = None
    _is_parsing = False

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`, then try the fast path for its request before starting an ASGI task."""
        self._is_parsing = True
        super().data_received(data)
        self._is_parsing = False
        cycle = self._deferred_cycle
        self._deferred_cycle = None
        if not cycle:
            return
        start_app = functools.partial(self._start_asgi_task, cycle)
        middleware = cast(RequestMiddleware, self.app)
        is_eligible = cycle.keep_alive and not (cycle.more_body or self.pipeline or self.flow.write_paused)
        write_response = functools.partial(self._write_response, cycle)
        scope = cast(Scope, cycle.scope)
        is_handled = is_eligible and middleware.try_fast_path(
            scope, bytes(cycle.body), write_response, start_app, self.tasks
        )
        if not is_handled:
            start_app(middleware)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        """Start the request's task, or defer it until `data_received` has parsed all available data."""
        if self._is_parsing:
            self._deferred_cycle = cycle
        else:
            super()._start_asgi_task(cycle, app)

    def _write_response(self, cycle: RequestResponseCycle, headers: Headers, body: bytes) -> None:
        """Send a 200 response in one write, and complete `cycle`."""
        cycle.response_started = cycle.response_complete = True
        if self.transport.is_closing():
            return
        # A shutdown that began during the decision has cleared `keep_alive`.
        close_headers = [] if cycle.keep_alive else [(b"connection", b"close")]
        head = b"\r\n".join(map(b": ".join, cycle.default_headers + headers + close_headers))
        self.transport.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (head, body))
        if not cycle.keep_alive:
            self.transport.close()
        self.on_response_complete()
