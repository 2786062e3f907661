"""The `verify` and `verify-batch` endpoints.

They bypass FastAPI, whose routing and dependencies cost several times as much as a decision.
"""

import asyncio
import functools
import operator
import re
import time
from collections import Counter
from typing import Annotated, Any

import msgspec
from pydantic import Field, TypeAdapter, ValidationError
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope

from scorenorm import ids, limits
from scorenorm.data.validation import Name, RequestModel, convert_first_error
from scorenorm.formats import json_structure
from scorenorm.formats.json_bodies import Attempt, FusionAttempt
from scorenorm.schemas.decisions import Decision, Decisions, FusedDecision, FusedDecisions
from scorenorm.schemas.systems import Kind
from scorenorm.server.auth.authenticator import KEY_CACHE_SECONDS, Principal
from scorenorm.server.http import openapi, prometheus
from scorenorm.server.http.request_bodies import BodyReader, get_header
from scorenorm.server.http.routing import require_role, validate_query
from scorenorm.server.runtime.state import AppState
from scorenorm.server.verification.decision import DecisionResult

_DESCRIPTION = (
    "Normalizes a raw score with the claimed user's statistics, and compares it with the threshold of the "
    "active calibration. Let the person in only if `decision` is `accept`, and treat an error as no decision."
)
_get_metric_labels = operator.attrgetter("decision", "guarded", "basis")
_BATCH_CONSTRAINTS = Field(min_length=1, max_length=limits.MAX_BATCH_ATTEMPTS, fail_fast=True)
# A malformed name matches without being captured, so that it never reaches the database.
_PATH_PATTERN = re.compile(rf"/v1/(\w+)s/(?:({ids.NAME_PATTERN[1:-1]})|[^/]+)/(verify|verify-batch)")


class Attempts(RequestModel):
    """A batch of attempts on a matcher."""

    attempts: Annotated[list[Attempt], _BATCH_CONSTRAINTS]


class FusionAttempts(RequestModel):
    """A batch of attempts on a fusion."""

    attempts: Annotated[list[FusionAttempt], _BATCH_CONSTRAINTS]


class VerifyEndpoint:
    """Serves one `action` for matchers or for fusions. Creating it adds its operation to OpenAPI."""

    def __init__(
        self, kind: Kind, action: str, operation_id: str, summary: str, body_type: Any, response_type: Any
    ) -> None:
        self.kind = kind
        self.action = action
        self.route = f"/v1/{kind}s/{{{kind}}}/{action}"
        self._validator = TypeAdapter(body_type).validator
        name_parameter = {
            "name": kind,
            "in": "path",
            "required": True,
            "schema": TypeAdapter(Name).json_schema(),
        }
        operation = {
            "tags": ["decisions"],
            "summary": summary,
            "description": _DESCRIPTION,
            "operationId": operation_id,
            "parameters": [name_parameter],
            **require_role("verify", requestBody=openapi.describe_body(body_type)),
        }
        openapi.add_operation(self.route, response_type, operation)

    async def handle_request(self, app_state: AppState, name: str, scope: Scope, receive: Receive) -> bytes:
        """Authorize the request, read its body, decide its attempts, and return the response's JSON."""
        if scope["method"] != "POST":
            raise HTTPException(405, headers={"Allow": "POST"})
        kind = self.kind
        authorization = get_header(scope, b"authorization")
        start_time = time.monotonic()
        principal = await app_state.authorize(authorization, "verify", kind, name)
        _validate_request(app_state, name, scope)
        is_batch = self.action == "verify-batch"
        max_bytes = limits.MAX_BATCH_BODY_BYTES if is_batch else limits.MAX_SMALL_BODY_BYTES
        body = await BodyReader(scope, receive, max_bytes).read()
        if time.monotonic() - start_time > KEY_CACHE_SECONDS:
            # The key may have been revoked while a slow body was arriving.
            await app_state.authenticator.authenticate(authorization)
        if not is_batch:
            return self.encode_decision(name, await self._decide_one(app_state, name, principal, body))
        json_structure.validate_structure(body, "attempts", limits.MAX_BATCH_ATTEMPTS)
        attempts = self._parse_body(body).attempts
        for attempt in attempts:
            attempt["key_id"] = principal.key_id
        decisions = await app_state.verification.decide((kind, name), attempts)
        for labels, count in Counter(map(_get_metric_labels, decisions)).items():
            prometheus.get_decision_counter(kind, name, *labels).inc(count)
        return msgspec.json.encode({"decisions": decisions})

    def try_fast_path(
        self, app_state: AppState, name: str, scope: Scope, body: bytes
    ) -> asyncio.Future[DecisionResult] | None:
        """Start deciding one attempt whose `body` is complete and whose key is cached.

        Return None for any other request, which `handle_request` has to serve.
        """
        if self.action != "verify" or scope["method"] != "POST" or len(body) > limits.MAX_SMALL_BODY_BYTES:
            return None
        principal = app_state.authenticator.get_cached_principal(get_header(scope, b"authorization"))
        # For a fusion, a key that is limited to some matchers would need a query for the members.
        if not principal or not principal.can_access([name] if self.kind == "matcher" else None):
            return None
        principal.require_role("verify")
        _validate_request(app_state, name, scope)
        return self._decide_one(app_state, name, principal, body)

    def encode_decision(self, name: str, decision: DecisionResult) -> bytes:
        """Count `decision` in the Prometheus metrics, and return it as JSON."""
        prometheus.get_decision_counter(self.kind, name, *_get_metric_labels(decision)).inc()
        return msgspec.json.encode(decision)

    def _decide_one(
        self, app_state: AppState, name: str, principal: Principal, body: bytes
    ) -> asyncio.Future[DecisionResult]:
        attempt = self._parse_body(body)
        attempt["key_id"] = principal.key_id
        return app_state.verification.decide_one((self.kind, name), attempt)

    def _parse_body(self, body: bytes) -> Any:
        try:
            return self._validator.validate_json(body)
        except ValidationError as error:
            raise convert_first_error(error) from None


def _validate_request(app_state: AppState, name: str, scope: Scope) -> None:
    """Check the disk space, query string and `name` of an authorized request, before its body is parsed."""
    app_state.require_disk_space()
    if scope["query_string"] or not 0 < len(name) <= limits.MAX_NAME_LENGTH:
        validate_query(QueryParams(scope["query_string"]), set())
        ids.validate_name(name)


_ENDPOINTS: dict[tuple[str, str], VerifyEndpoint] = {
    (endpoint.kind, endpoint.action): endpoint
    for endpoint in (
        VerifyEndpoint("matcher", "verify", "verify", "Decide one attempt", Attempt, Decision),
        VerifyEndpoint(
            "matcher", "verify-batch", "verifyBatch", "Decide many attempts, in order", Attempts, Decisions
        ),
        VerifyEndpoint(
            "fusion", "verify", "verifyFused", "Decide one fused attempt", FusionAttempt, FusedDecision
        ),
        VerifyEndpoint(
            "fusion",
            "verify-batch",
            "verifyFusedBatch",
            "Decide many fused attempts, in order",
            FusionAttempts,
            FusedDecisions,
        ),
    )
}


@functools.lru_cache(maxsize=256)
def match_endpoint(path: str) -> tuple[VerifyEndpoint | None, str]:
    """Return the endpoint for `path`, or None, and the system's name, which is empty if malformed."""
    match = _PATH_PATTERN.fullmatch(path)
    if not match:
        return None, ""
    kind, name, action = match.groups(default="")
    return _ENDPOINTS.get((kind, action)), name
