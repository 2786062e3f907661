"""Routes that define matchers and fusions."""

from typing import Annotated

from fastapi import Query

from scorenorm.data.matchers import FusionSettings, MatcherSettings
from scorenorm.schemas.systems import Fusion, Fusions, Matcher, Matchers
from scorenorm.server.http.routing import MatcherName, RequestContext, create_router, require_role
from scorenorm.server.systems import service as system_service

router = create_router("matchers and fusions", "/v1")
OnlyNew = Annotated[bool, Query(description="Fail with 409 if the name exists, and change nothing.")]


@router.get("/matchers", summary="List the matchers", openapi_extra=require_role("admin", "own"))
async def list_matchers(context: RequestContext) -> Matchers:
    matchers = await context.thread_pool(system_service.list_matchers)
    return {"matchers": [matcher for matcher in matchers if context.principal.can_access([matcher["name"]])]}


@router.put("/matchers/{matcher}", summary="Create or change a matcher")
async def put_matcher(
    context: RequestContext, matcher: MatcherName, settings: MatcherSettings, only_new: OnlyNew = False
) -> Matcher:
    """A matcher describes the scores of one biometric comparison algorithm.

    Its `direction` and `transform` can't change while it has scores.
    """
    return await context.thread_pool(system_service.put_matcher, matcher, settings, context.key_id, only_new)


@router.get("/matchers/{matcher}", summary="Read a matcher")
async def get_matcher(context: RequestContext, matcher: MatcherName) -> Matcher:
    return await context.thread_pool(system_service.get_matcher, matcher)


@router.delete("/matchers/{matcher}", summary="Delete a matcher", status_code=204)
async def delete_matcher(
    context: RequestContext,
    matcher: MatcherName,
    confirm: Annotated[
        str | None, Query(description="The matcher's name. Required if it has scores or kept decisions.")
    ] = None,
) -> None:
    await context.thread_pool(system_service.delete_system, "matcher", matcher, confirm, context.key_id)


@router.get("/fusions", summary="List the fusions", openapi_extra=require_role("admin", "own"))
async def list_fusions(context: RequestContext) -> Fusions:
    fusions = await context.thread_pool(system_service.list_fusions)
    return {"fusions": [fusion for fusion in fusions if context.principal.can_access(fusion["matchers"])]}


@router.put(
    "/fusions/{fusion}", summary="Create or change a fusion", openapi_extra=require_role("admin", "own")
)
async def put_fusion(
    context: RequestContext, fusion: MatcherName, settings: FusionSettings, only_new: OnlyNew = False
) -> Fusion:
    """A new `rule` or `use_best` takes effect with the next calibration."""
    current_members = await context.app_state.get_fusion_members(fusion) or []
    context.principal.require_matchers([*settings.matchers, *current_members])
    return await context.thread_pool(system_service.put_fusion, fusion, settings, context.key_id, only_new)


@router.get("/fusions/{fusion}", summary="Read a fusion")
async def get_fusion(context: RequestContext, fusion: MatcherName) -> Fusion:
    return await context.thread_pool(system_service.get_fusion, fusion)


@router.delete("/fusions/{fusion}", summary="Delete a fusion", status_code=204)
async def delete_fusion(
    context: RequestContext,
    fusion: MatcherName,
    confirm: Annotated[
        str | None, Query(description="The fusion's name. Required if it has kept decisions.")
    ] = None,
) -> None:
    await context.thread_pool(system_service.delete_system, "fusion", fusion, confirm, context.key_id)
