"""Defines each API call once, for both the synchronous and the asynchronous client."""

import functools
import types
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Concatenate, Protocol, overload
from urllib.parse import quote

from scorenorm.ids import validate_id, validate_name
from scorenorm.schemas.systems import Kind

JsonObject = Mapping[str, Any]


@dataclass(frozen=True)
class ApiCall[Result]:
    """The description of an API request, and of how to read its response.

    `body` is a JSON value, or a file's content as bytes. `result_field` is the field of the response to
    return in place of the whole. If `expected_user_ids` is set, the response must be about exactly those
    users, in that order.

    A call that `is_idempotent` is retried even if the service may have processed it. A call that
    `is_latency_sensitive` uses the client's `timeout` in place of `job_timeout`, and ignores Retry-After.
    """

    method: str
    path: str
    body: Any = None
    query: JsonObject = field(default_factory=dict)
    idempotency_key: str | None = None
    is_idempotent: bool = True
    is_latency_sensitive: bool = False
    result_field: str | None = None
    expected_user_ids: Sequence[str] | None = None


class _SyncSender(Protocol):
    def send[Result](self, call: ApiCall[Result]) -> Result: ...


class _AsyncSender(Protocol):
    async def send[Result](self, call: ApiCall[Result]) -> Result: ...


class endpoint[**Arguments, Result]:
    """A decorator that turns a function which builds an `ApiCall` into a method which sends it.

    The method returns the result on `Client`, and a coroutine on `AsyncClient`.
    """

    def __init__(self, build_call: Callable[Concatenate[Any, Arguments], ApiCall[Result]]) -> None:
        @functools.wraps(build_call)
        def send_call(client: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
            return client.send(build_call(client, *args, **kwargs))

        self._build_call = build_call
        self._method = send_call

    @overload
    def __get__(self, client: _SyncSender, owner: type) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(
        self, client: _AsyncSender, owner: type
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self._build_call
        return types.MethodType(self._method, client)


def build_system_path(name: str, suffix: str = "", kind: Kind = "matcher") -> str:
    """Return the URL path of the matcher or fusion `name`, followed by `suffix`."""
    return f"/v1/{kind}s/{validate_name(name)}{suffix}"


def build_user_path(user_id: str, collection: str = "users") -> str:
    """Return the path segments `/collection/user_id`, with `user_id` validated and percent-encoded."""
    return f"/{collection}/{quote(validate_id(user_id), safe='')}"
