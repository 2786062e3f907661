"""Routes for the decision log, the same for matchers and fusions."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from scorenorm.data.validation import Name
from scorenorm.schemas.decision_log import KeptDecision, KeptDecisions, Labelling, Replay
from scorenorm.schemas.systems import Kind
from scorenorm.server.decision_log import replay_service
from scorenorm.server.decision_log import service as decision_log_service
from scorenorm.server.decision_log.replay_service import ReplayQuery
from scorenorm.server.decision_log.service import DecisionFilterQuery, DecisionPageQuery, LabelRequest
from scorenorm.server.http import openapi, request_bodies
from scorenorm.server.http.downloads import CsvDownload
from scorenorm.server.http.routing import RequestContext, RowId, create_system_router, require_role


def build_router(kind: Kind) -> APIRouter:
    """Return the routes for matchers or for fusions."""
    router = create_system_router(kind, "decisions kept")
    name_parameter = Path(alias=kind)

    @router.get("/decisions", summary="List kept decisions, newest first")
    async def list_decisions(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        query: Annotated[DecisionPageQuery, Query()],
    ) -> KeptDecisions:
        return await context.thread_pool(decision_log_service.list_decisions, kind, name, query)

    @router.get(
        "/decisions.csv",
        summary="Export kept decisions as CSV",
        response_class=Response,
        responses=openapi.CSV_RESPONSE,
    )
    async def export_decisions(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        query: Annotated[DecisionFilterQuery, Query()],
    ) -> Response:
        executor = context.thread_pool if query.user_id else context.app_state.executors.process_pool
        async with request_bodies.create_temporary_file() as path:
            await executor(decision_log_service.export_decisions, kind, name, query, path)
            return CsvDownload(path, f"{name}-decisions.csv")

    @router.get("/decisions/{decision_id}", summary="Read a kept decision")
    async def get_decision(
        context: RequestContext, name: Annotated[Name, name_parameter], decision_id: Name
    ) -> KeptDecision:
        return await context.thread_pool(decision_log_service.get_decision, kind, name, decision_id)

    @router.put(
        "/decisions/{decision_id}/label",
        summary="Label a kept decision as genuine or impostor",
        openapi_extra=require_role("enroll"),
    )
    async def label_decision(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        decision_id: Name,
        request: LabelRequest,
    ) -> Labelling:
        """Health checks and replays use the label. It changes no profile."""
        return await context.thread_pool(
            decision_log_service.label_decision, kind, name, decision_id, request.label
        )

    @router.get(
        "/calibrations/{calibration_id}/replay",
        summary="Replay the kept decisions under a calibration",
        name="replay",
    )
    async def replay_decisions(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        calibration_id: RowId,
        query: Annotated[ReplayQuery, Query()],
    ) -> Replay:
        return await context.app_state.executors.process_pool(
            replay_service.replay_decisions, kind, name, calibration_id, query
        )

    return router
