"""The route of the audit trail."""

from scorenorm.schemas.audit import Audit
from scorenorm.server.audit import service as audit_service
from scorenorm.server.http.routing import (
    Limit,
    Offset,
    RequestContext,
    create_router,
    require_role,
)

router = create_router("administration")


@router.get(
    "/v1/audit",
    summary="List changes by admins, newest first",
    openapi_extra=require_role("admin", "all"),
    name="audit_trail",
)
async def list_audit_events(context: RequestContext, limit: Limit = 100, offset: Offset = 0) -> Audit:
    """Return a page of the audit trail. An event has the id of the key that was used, and never a user id."""
    return await context.thread_pool(audit_service.list_events, limit, offset)
