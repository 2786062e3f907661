"""Routes for account locks, the same for matchers and fusions."""

from typing import Annotated

from fastapi import APIRouter, Path

from scorenorm.data.validation import Name, UserId
from scorenorm.schemas.locks import Locks, NewLock
from scorenorm.schemas.systems import Kind
from scorenorm.server.http.routing import Limit, Offset, RequestContext, UserPath, create_system_router
from scorenorm.server.locks import service as lock_service
from scorenorm.server.locks.service import LockRequest


def build_router(kind: Kind) -> APIRouter:
    """Return the routes for matchers or for fusions."""
    router = create_system_router(kind, "from day to day")
    name_parameter = Path(alias=kind)

    @router.get("/locks", summary="List the active locks, newest first")
    async def list_locks(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        user_id: UserId | None = None,
        limit: Limit = 100,
        offset: Offset = 0,
    ) -> Locks:
        return await context.thread_pool(lock_service.list_locks, kind, name, user_id, limit, offset)

    @router.put("/locks/{user_id:path}", summary="Lock an account", name="lock")
    async def lock_account(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        user_id: UserPath,
        request: LockRequest,
    ) -> NewLock:
        """Every attempt on the account gets the decision `locked` until it is unlocked."""
        return await context.thread_pool(
            lock_service.lock_account, kind, name, user_id, request.note, context.key_id
        )

    @router.delete(
        "/locks/{user_id:path}",
        summary="Unlock an account and clear its failures",
        status_code=204,
        name="unlock",
    )
    async def unlock_account(
        context: RequestContext, name: Annotated[Name, name_parameter], user_id: UserPath
    ) -> None:
        await context.thread_pool(lock_service.unlock_account, kind, name, user_id, context.key_id)

    return router
