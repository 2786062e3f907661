"""Routes for simulated decisions and capture lists. verify_endpoint.py serves `verify` itself."""

from typing import cast

import msgspec

from scorenorm.formats.json_bodies import Attempt, FusionAttempt
from scorenorm.schemas.decisions import Capture, Decision, FusedDecision
from scorenorm.server.http.routing import MatcherName, RequestContext, UserPath, create_router, require_role

router = create_router("matchers and fusions", "/v1")


@router.post(
    "/matchers/{matcher}/what-if", summary="Decide an attempt without storing or counting it", name="what_if"
)
async def simulate_decision(context: RequestContext, matcher: MatcherName, attempt: Attempt) -> Decision:
    decision = await context.app_state.verification.simulate_decision(("matcher", matcher), dict(attempt))
    return cast(Decision, msgspec.to_builtins(decision))


@router.post(
    "/fusions/{fusion}/what-if",
    summary="Decide a fused attempt without storing or counting it",
    name="what_if_fused",
)
async def simulate_fused_decision(
    context: RequestContext, fusion: MatcherName, attempt: FusionAttempt
) -> FusedDecision:
    decision = await context.app_state.verification.simulate_decision(("fusion", fusion), dict(attempt))
    return cast(FusedDecision, msgspec.to_builtins(decision))


@router.get(
    "/fusions/{fusion}/users/{user_id:path}",
    summary="List the matchers to capture for a user",
    openapi_extra=require_role("verify"),
    name="capture",
)
async def get_matchers_to_capture(context: RequestContext, fusion: MatcherName, user_id: UserPath) -> Capture:
    return await context.app_state.verification.get_matchers_to_capture(fusion, user_id)
