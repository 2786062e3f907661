"""Routes for API keys."""

from scorenorm.schemas.keys import Keys, NewKey
from scorenorm.server.auth import service as auth_service
from scorenorm.server.auth.service import KeyRequest
from scorenorm.server.http.routing import (
    RequestContext,
    RowId,
    create_router,
    require_role,
)

router = create_router("administration")
FULL_ADMIN = require_role("admin", "all")


@router.post("/v1/keys", summary="Create a key", status_code=201, openapi_extra=FULL_ADMIN)
async def create_key(context: RequestContext, request: KeyRequest) -> NewKey:
    """Return the new key. This response is the only one with its secret, as only a hash is stored."""
    return await context.thread_pool(auth_service.create_key, request, context.key_id)


@router.get("/v1/keys", summary="List the keys", openapi_extra=FULL_ADMIN)
async def list_keys(context: RequestContext) -> Keys:
    """Return all keys without their secrets, oldest first, including revoked and expired ones."""
    return {"keys": await context.thread_pool(auth_service.list_keys)}


@router.delete("/v1/keys/{key_id}", summary="Revoke a key", status_code=204, openapi_extra=FULL_ADMIN)
async def revoke_key(context: RequestContext, key_id: RowId) -> None:
    """Revoke a key permanently. The last admin key without a matcher limit or an expiry can't be revoked."""
    await context.thread_pool(auth_service.revoke_key, key_id, context.key_id)
