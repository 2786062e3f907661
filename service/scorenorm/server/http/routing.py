"""Route classes that authorize a request before reading its body, and parameter types that routes share."""

import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Concatenate, Literal

import pydantic_core
from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel
from starlette.datastructures import QueryParams
from starlette.types import Message

from scorenorm import ids, limits
from scorenorm.data import validation
from scorenorm.errors import Invalid, make_field_error
from scorenorm.schemas.keys import Role
from scorenorm.schemas.systems import Kind
from scorenorm.server.auth.authenticator import Principal
from scorenorm.server.http.request_bodies import BodyReader, get_header
from scorenorm.server.runtime.executors import BoundedExecutor, Operation
from scorenorm.server.runtime.state import AppState

MatcherName = Annotated[validation.Name, Path(examples=["face"])]
UserPath = Annotated[validation.UserId, Path(description="Percent-encoded.", examples=["alice"])]
RowId = Annotated[int, Field(ge=1, le=limits.MAX_ROW_ID)]
Limit = Annotated[int, Query(ge=1, le=1_000)]
Offset = Annotated[int, Query(ge=0, le=limits.MAX_ROW_ID)]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="A retry with the same key gets the first response, and counts once.",
    ),
]
KINDS: tuple[Kind, ...] = ("matcher", "fusion")


class RequestContext(Request):
    """An authorized request. Its body is parsed as JSON, regardless of its Content-Type."""

    app_state: AppState
    principal: Principal

    @property
    def key_id(self) -> int:
        """The id of the caller's API key."""
        return self.principal.key_id

    @property
    def thread_pool(self) -> BoundedExecutor:
        """The read pool for a GET request, and the write pool for any other."""
        executors = self.app_state.executors
        return executors.read_pool if self.method == "GET" else executors.write_pool

    async def select_executor(
        self, kind: Kind, name: str, large_job_executor: BoundedExecutor | None = None
    ) -> BoundedExecutor:
        """Return the thread pool for a small system, or else `large_job_executor` or the process pool."""
        return await self.app_state.executors.select_by_size(
            kind, name, self.thread_pool, large_job_executor or self.app_state.executors.process_pool
        )

    async def run_on_matcher[**Arguments, Result](
        self,
        operation: Operation[Concatenate[str, Arguments], Result],
        name: str,
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run `operation` for the matcher `name`, in the executor that suits the matcher's size."""
        executor = await self.select_executor("matcher", name)
        return await executor(operation, name, *args, **kwargs)

    def parse_query[Model: BaseModel](self, model: type[Model]) -> Model:
        """Return the query parameters as an instance of `model`.

        FastAPI takes longer to process a dozen absent parameters than a registration takes to store.
        """
        return validation.validate_model(model, dict(self.query_params) if self.scope["query_string"] else {})

    async def body(self) -> bytes:
        """Return the body, or raise `TooLarge` if it exceeds `MAX_SMALL_BODY_BYTES`."""
        if not hasattr(self, "_body"):
            self._body = await BodyReader(self.scope, self.receive, limits.MAX_SMALL_BODY_BYTES).read()
        return self._body

    async def json(self) -> Any:
        """Return the parsed body, or raise `Invalid` if it is not valid JSON."""
        try:
            # Unlike the standard library's, this parser limits nesting and rejects lone surrogates.
            return pydantic_core.from_json(await self.body())
        except ValueError as error:
            raise Invalid("invalid-json", f"The body is not valid JSON: {error}.") from None


def validate_query(query: QueryParams, allowed_names: set[str]) -> None:
    """Raise `Invalid` if a query parameter is repeated, or is not in `allowed_names`."""
    for name in query:
        if name not in allowed_names or len(query.getlist(name)) > 1:
            problem = (
                "this query parameter must not be given twice"
                if name in allowed_names
                else "this endpoint has no such query parameter"
            )
            raise make_field_error(name[: limits.MAX_NAME_LENGTH], problem)


class StrictRoute(APIRoute):
    """A route that rejects unknown and repeated query parameters, which FastAPI would ignore."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return FastAPI's handler, preceded by validation of the query parameters' names."""
        handle_request = super().get_route_handler()
        allowed_names = {parameter["name"] for parameter in (self.openapi_extra or {}).get("parameters", ())}
        for parameter in self.dependant.query_params:
            allowed_names |= set(getattr(parameter.field_info.annotation, "model_fields", [parameter.alias]))

        async def handle_strictly(request: Request) -> Response:
            if request.scope["query_string"]:
                validate_query(request.query_params, allowed_names)
            return await handle_request(request)

        return handle_strictly


class AuthorizedRoute(StrictRoute):
    """A route that authorizes a request before it reads the body.

    A dependency cannot do this, because FastAPI reads the body before it runs dependencies.
    """

    def __init__(self, *args: Any, openapi_extra: dict[str, Any] | None = None, **options: Any) -> None:
        """Require the role `admin`, unless `openapi_extra` declares a role."""
        super().__init__(*args, openapi_extra=openapi_extra or require_role("admin"), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return the handler, preceded by checks of the key, its role and matchers, and the disk space."""
        handle_request = super().get_route_handler()
        route_metadata = self.openapi_extra or {}
        role = route_metadata["x-role"]
        reach = route_metadata["x-reach"]
        has_json_body = self.body_field is not None
        has_body = has_json_body or "requestBody" in route_metadata

        async def authorize_and_handle(request: Request) -> Response:
            scope = request.scope
            if has_json_body:
                other_headers = [header for header in scope["headers"] if header[0] != b"content-type"]
                scope["headers"] = [*other_headers, (b"content-type", b"application/json")]
            app_state = scope["app"].state.service
            authorization = get_header(scope, b"authorization")

            async def receive_and_authenticate() -> Message:
                """Return the next message. After the last one, check the key again, bypassing the cache.

                Only decisions may rely on a cached key, or on a check from before a slow upload.
                """
                message = await request.receive()
                if not message.get("more_body"):
                    await app_state.authenticator.authenticate_uncached(authorization)
                return message

            if not has_body:
                await app_state.authenticator.authenticate_uncached(authorization)
            context = RequestContext(scope, receive_and_authenticate)
            context.app_state = app_state
            path_kinds = (kind for kind in KINDS if kind in scope["path_params"])
            kind = next(path_kinds, None) if reach == "path" else None
            name = scope["path_params"].get(kind, "")
            # A malformed name matches no system, and must not be passed to the database.
            name = name if re.fullmatch(ids.NAME_PATTERN, name) else ""
            context.principal = await app_state.authorize(authorization, role, kind, name)
            if reach == "all":
                context.principal.require_matchers(None)
            if scope["method"] != "DELETE" and role != "metrics":
                app_state.require_disk_space()
            return await handle_request(context)

        return authorize_and_handle


def create_router(tag: str, prefix: str = "") -> APIRouter:
    """Return a router whose routes require an API key."""
    return APIRouter(prefix=prefix, tags=[tag], route_class=AuthorizedRoute)


def create_system_router(kind: Kind, tag: str) -> APIRouter:
    """Return a router for the paths below one matcher or fusion.

    The same routes serve both kinds, so `kind` is appended to their operation ids to make them unique.
    """
    router = create_router(f"{kind} {tag}", f"/v1/{kind}s/{{{kind}}}")
    router.generate_unique_id_function = lambda route: to_camel(f"{route.name}_for_{kind}")
    return router


def require_role(role: Role, reach: Literal["path", "all", "own"] = "path", **extra: Any) -> dict[str, Any]:
    """Return the `openapi_extra` of a route, which both documents and enforces its access rules.

    `reach` applies to a key that is limited to some matchers. With "path", the key needs access to the system
    in the path. With "all", it needs access to all matchers. With "own", the route does the check itself.
    """
    return {"x-role": role, "x-reach": reach, "security": [{"key": []}], **extra}
