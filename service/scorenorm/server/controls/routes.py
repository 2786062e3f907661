"""Routes for the controls, the same for matchers and fusions."""

from typing import Annotated

from fastapi import APIRouter, Path

from scorenorm.data.validation import Name
from scorenorm.schemas.controls import Controls
from scorenorm.schemas.systems import Kind
from scorenorm.server.controls import service as control_service
from scorenorm.server.controls.settings import ControlSettings
from scorenorm.server.http.routing import RequestContext, create_system_router


def build_router(kind: Kind) -> APIRouter:
    """Return the routes for matchers or for fusions."""
    router = create_system_router(kind, "from day to day")
    name_parameter = Path(alias=kind)

    @router.get("/controls", summary="Read the controls")
    async def get_controls(context: RequestContext, name: Annotated[Name, name_parameter]) -> Controls:
        return await context.thread_pool(control_service.get_controls, kind, name)

    @router.put("/controls", summary="Replace all of the controls")
    async def put_controls(
        context: RequestContext, name: Annotated[Name, name_parameter], settings: ControlSettings
    ) -> Controls:
        """A control that is omitted is switched off. Use PATCH to keep its value."""
        return await context.thread_pool(
            control_service.update_controls, kind, name, settings.model_dump(), context.key_id
        )

    @router.patch("/controls", summary="Change some of the controls")
    async def patch_controls(
        context: RequestContext, name: Annotated[Name, name_parameter], settings: ControlSettings
    ) -> Controls:
        """A control that is omitted keeps its value. Null switches it off."""
        changes = settings.model_dump(exclude_unset=True)
        return await context.thread_pool(control_service.update_controls, kind, name, changes, context.key_id)

    return router
