"""The client classes, which send API calls with timeouts, and retry them when that is safe."""

import contextlib
import itertools
import json
import os
import random
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from functools import cached_property
from typing import Any, Self, cast
from urllib.parse import urlencode
lazy import asyncio

from scorenorm.client.calls import CoreCalls
from scorenorm.client.connections import (
    AsyncConnectionPool,
    ConnectionPool,
    HttpRequest,
    HttpResponse,
    HttpResult,
)
from scorenorm.client.endpoints import ApiCall
from scorenorm.client.operation_calls import OperationCalls
from scorenorm.errors import ScorenormError, Unavailable
from scorenorm.schemas.problems import STATUS_BY_ERROR, TYPE_PREFIX

DEFAULT_URL = "http://127.0.0.1:8000"
MAX_RETRY_DELAY_SECONDS = 5.0
_ERROR_BY_STATUS = {
    **{status: error_class for error_class, status in STATUS_BY_ERROR.items()},
    502: Unavailable,
    504: Unavailable,
}
# `item` converts a NumPy scalar to a Python number.
_ENCODER = json.JSONEncoder(default=lambda number: number.item())

# A process id and an event loop.
type _Owner = tuple[int, asyncio.AbstractEventLoop]


class _BaseClient(CoreCalls, OperationCalls, ABC):
    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str = "",
        *,
        timeout: float = 5,
        job_timeout: float = 600,
        retries: int = 2,
    ) -> None:
        """Create a client for the service at `url`, with the API `key`. It connects on first use.

        `timeout` applies to decisions and to connecting, and `job_timeout` to every other call. Both are in
        seconds. `retries` is the maximum number of times that a failed request is repeated, if repeating it
        is safe.
        """
        self.url = url.rstrip("/")
        self._authorization = f"Bearer {key.strip()}".rstrip()
        self._timeout = timeout
        self._job_timeout = job_timeout
        self._retries = retries

    def _build_request(self, call: ApiCall[Any]) -> HttpRequest:
        headers = {"Authorization": self._authorization}
        content = call.body
        if isinstance(content, bytes):
            headers["Content-Type"] = "application/octet-stream"
        elif content is not None:
            content = _ENCODER.encode(content).encode()
            headers["Content-Type"] = "application/json"
        if call.idempotency_key:
            headers["Idempotency-Key"] = call.idempotency_key
        query = [
            (name, _format_query_value(value)) for name, value in call.query.items() if value is not None
        ]
        target = f"{call.path}?{urlencode(query)}" if query else call.path
        job_timeout = None if call.is_latency_sensitive else self._job_timeout
        return HttpRequest(call.method, target, headers, content, job_timeout)

    def _compute_retry_delay(self, call: ApiCall[Any], result: HttpResult, retry_count: int) -> float | None:
        """Return the seconds to wait before the next retry, or None if `call` is not to be retried."""
        if isinstance(result, HttpResponse):
            is_retryable = result.status == 429 or (call.is_idempotent and result.status in (502, 503, 504))
            retry_after = result.headers.get("Retry-After", "")
        else:
            is_retryable = call.is_idempotent or result.is_unsent
            retry_after = ""
        if not is_retryable or retry_count >= self._retries:
            return None
        # A decision ignores Retry-After, because a user is waiting for it at a login.
        if retry_after.isdecimal() and not call.is_latency_sensitive:
            delay = float(retry_after)
        else:
            delay = 0.1 * 2.0**retry_count
        return min(delay, MAX_RETRY_DELAY_SECONDS) * random.uniform(1, 1.25)

    def _parse_result(self, call: ApiCall[Any], result: HttpResult) -> Any:
        """Return the value of a successful response, or raise the `ScorenormError` for any other result."""
        if not isinstance(result, HttpResponse):
            error_name = type(result.error).__name__
            detail = f"No response from {self.url} ({error_name}). Check that the service is running there."
            raise Unavailable("no-answer", detail) from result.error
        media_type = result.headers.get("Content-Type", "")
        error_class = _ERROR_BY_STATUS.get(result.status, ScorenormError)
        if result.status == 204:
            return None
        if result.is_success and media_type.startswith("text/csv"):
            return result.content
        # A gateway's response may have any body, including a problem document of its own.
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            body = json.loads(result.content)
            if result.is_success:
                self._validate_user_ids(call, body)
                return body[call.result_field] if call.result_field else body
            if body["type"].startswith(TYPE_PREFIX):
                location = {name: body[name] for name in ("field", "row", "line") if name in body}
                raise error_class(body["type"].removeprefix(TYPE_PREFIX), body["detail"], location)
        raise error_class(
            "unexpected-answer",
            f"{self.url} returned {result.status} {result.reason}, and the body is not a scorenorm response.",
        )

    def _validate_user_ids(self, call: ApiCall[Any], response: Any) -> None:
        """Raise `Unavailable` if the response belongs to another request, such as one for another user."""
        if call.expected_user_ids is None:
            return
        user_ids = [record["user_id"] for record in response.get("decisions", [response])]
        if user_ids != call.expected_user_ids:
            self._discard_connections()  # Later responses on that connection may be mismatched too.
            raise Unavailable(
                "wrong-user",
                f"The response from {self.url} has another user_id than the request. Treat it as no "
                "decision, and check any proxy or cache in front of the service.",
            )

    @abstractmethod
    def _discard_connections(self) -> None:
        """Make later calls use new connections."""


def _format_query_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


class Client(_BaseClient):
    """The synchronous client. Threads can share an instance, and a forked process reconnects.

    Methods return the API's responses as typed dicts. They raise a `ScorenormError`, with a stable `cause`,
    for every error response and transport failure.
    """

    _process_id: int | None = None
    _connections: ConnectionPool

    def send[Result](self, call: ApiCall[Result]) -> Result:
        """Send `call`, retrying when that is safe, and return its result. Every API method uses this."""
        request = self._build_request(call)
        connections = self._get_connections()
        for retry_count in itertools.count():
            result = connections.send_request(request)
            if (delay := self._compute_retry_delay(call, result, retry_count)) is None:
                break
            time.sleep(delay)
        return cast(Result, self._parse_result(call, result))

    def close(self) -> None:
        """Close this process's connections. Leaving a `with` block does this too."""
        if self._process_id == os.getpid():
            self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get_connections(self) -> ConnectionPool:
        """Return this process's connections. On an inherited socket, it could read its parent's responses."""
        if self._process_id != os.getpid():
            self._connections = ConnectionPool(self.url, self._timeout)
            self._process_id = os.getpid()
        return self._connections

    def _discard_connections(self) -> None:
        self._process_id = None


class AsyncClient(_BaseClient):
    """The asynchronous client, with the methods of `Client`. Each event loop opens its own connections."""

    @cached_property
    def _connections_by_owner(self) -> dict[_Owner, tuple[AsyncConnectionPool, AsyncGenerator[None]]]:
        return {}

    async def send[Result](self, call: ApiCall[Result]) -> Result:
        """Send `call`, retrying when that is safe, and return its result. Every API method uses this."""
        request = self._build_request(call)
        connections = await self._get_connections()
        for retry_count in itertools.count():
            result = await connections.send_request(request)
            if (delay := self._compute_retry_delay(call, result, retry_count)) is None:
                break
            await asyncio.sleep(delay)
        return cast(Result, self._parse_result(call, result))

    async def close(self) -> None:
        """Close the running event loop's connections. Leaving an `async with` block does this too."""
        if entry := self._connections_by_owner.pop(_get_owner(), None):
            _, finalizer = entry
            await finalizer.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _get_connections(self) -> AsyncConnectionPool:
        """Return the connections of this process and event loop."""
        owner = _get_owner()
        if owner not in self._connections_by_owner:
            for other_owner in list(self._connections_by_owner):
                _, event_loop = other_owner
                if event_loop.is_closed():
                    self._connections_by_owner.pop(other_owner, None)
            connections = AsyncConnectionPool(self.url, self._timeout)
            finalizer = _close_with_event_loop(connections)
            self._connections_by_owner[owner] = connections, finalizer
            await anext(finalizer)
        return self._connections_by_owner[owner][0]

    def _discard_connections(self) -> None:
        self._connections_by_owner.pop(_get_owner(), None)


def _get_owner() -> _Owner:
    return os.getpid(), asyncio.get_running_loop()


async def _close_with_event_loop(connections: AsyncConnectionPool) -> AsyncGenerator[None]:
    """Close `connections` when the generator is finalized, which `asyncio.run` does before it returns."""
    try:
        yield
    finally:
        await connections.close()
