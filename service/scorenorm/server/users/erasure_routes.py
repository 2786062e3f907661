"""Routes that erase a user."""

from scorenorm.schemas.users import Erasure
from scorenorm.server.http.routing import (
    MatcherName,
    RequestContext,
    UserPath,
    create_router,
    require_role,
)
from scorenorm.server.users import erasure_service

router = create_router("scores", "/v1")


@router.delete(
    "/matchers/{matcher}/users/{user_id:path}", summary="Erase a user", status_code=204, name="erase"
)
async def erase_user(context: RequestContext, matcher: MatcherName, user_id: UserPath) -> None:
    """Deletes the user's scores, profile, locks and logged decisions.

    Their impostor scores against other users remain, anonymized. Repeat the request after a 503 or no
    response.
    """
    await context.run_on_matcher(erasure_service.erase_user, matcher, user_id, context.key_id)


@router.delete(
    "/users/{user_id:path}",
    summary="Erase a user from every matcher",
    openapi_extra=require_role("admin", "all"),
    name="erase_everywhere",
)
async def erase_user_everywhere(context: RequestContext, user_id: UserPath) -> Erasure:
    """Returns the matchers that had data about the user. An unknown user is not an error.

    Repeat the request after a 503 or no response.
    """
    return await context.app_state.executors.process_pool(
        erasure_service.erase_user, None, user_id, context.key_id
    )
