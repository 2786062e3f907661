"""Routes for policies, the same for matchers and fusions."""

from typing import Annotated

from fastapi import APIRouter, Path

from scorenorm.data.validation import Name
from scorenorm.schemas.calibrations import Policies
from scorenorm.schemas.systems import Kind
from scorenorm.server.calibrations import policy_service
from scorenorm.server.http.routing import RequestContext, create_system_router


def build_router(kind: Kind) -> APIRouter:
    """Return the routes for matchers or for fusions."""
    router = create_system_router(kind, "from day to day")
    name_parameter = Path(alias=kind)

    @router.get("/policies", summary="List the policies")
    async def list_policies(context: RequestContext, name: Annotated[Name, name_parameter]) -> Policies:
        return await context.thread_pool(policy_service.list_policies, kind, name)

    @router.delete("/policies/{policy}", summary="Delete a policy", status_code=204)
    async def delete_policy(
        context: RequestContext, name: Annotated[Name, name_parameter], policy: Name
    ) -> None:
        """Attempts that name it get an error from then on. Its calibration stays."""
        await context.thread_pool(policy_service.delete_policy, kind, name, policy, context.key_id)

    return router
