"""Routes for calibrations and evaluations, the same for matchers and fusions."""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import Field

from scorenorm.calibration.request import CalibrationRequest
from scorenorm.data.validation import Name
from scorenorm.evaluation.evaluator import EvaluationOptions
from scorenorm.formats import json_bodies
from scorenorm.options import DEFAULT_POLICY
from scorenorm.schemas.calibrations import Calibration, Calibrations
from scorenorm.schemas.evaluations import DetCurves, Evaluation
from scorenorm.schemas.systems import Kind
from scorenorm.server.calibrations import evaluation_service
from scorenorm.server.calibrations import service as calibration_service
from scorenorm.server.http import openapi, request_bodies
from scorenorm.server.http.routing import (
    IdempotencyKey,
    Limit,
    Offset,
    RequestContext,
    RowId,
    create_system_router,
    require_role,
)
from scorenorm.server.scores.uploads import BodyOptions


class EvaluationQuery(BodyOptions, EvaluationOptions):
    """The query parameters of an evaluation."""

    calibration_id: RowId | None = Field(default=None, description="The default is the active calibration.")


def build_router(kind: Kind) -> APIRouter:
    """Return the routes for matchers or for fusions."""
    router = create_system_router(kind, "calibrations")
    name_parameter = Path(alias=kind)
    body_schema = json_bodies.Scores if kind == "matcher" else json_bodies.FusionScores

    @router.post("/calibrations", summary="Find a threshold for a target", status_code=201, name="calibrate")
    async def create_calibration(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        request: CalibrationRequest,
        idempotency_key: IdempotencyKey = None,
    ) -> Calibration:
        """Creates a calibration: a method, a threshold and their estimated error rates.

        It is computed from the registered scores, and changes no decision until it is activated. A target
        that the scores cannot support gets 422. With `activate`, an estimate above `max_fmr` or `max_fnmr`
        gets 409.
        """
        executor = await context.select_executor(kind, name)
        return await executor(
            calibration_service.create_calibration, kind, name, request, idempotency_key, context.key_id
        )

    @router.get("/calibrations", summary="List calibrations, newest first")
    async def list_calibrations(
        context: RequestContext, name: Annotated[Name, name_parameter], limit: Limit = 100, offset: Offset = 0
    ) -> Calibrations:
        return await context.thread_pool(calibration_service.list_calibrations, kind, name, limit, offset)

    @router.get("/calibrations/{calibration_id}", summary="Read a calibration")
    async def get_calibration(
        context: RequestContext, name: Annotated[Name, name_parameter], calibration_id: RowId
    ) -> Calibration:
        return await context.thread_pool(calibration_service.get_calibration, kind, name, calibration_id)

    @router.get(
        "/calibrations/{calibration_id}/det",
        summary="Read a calibration's held-out DET curves",
        name="get_det",
    )
    async def get_det_curves(
        context: RequestContext, name: Annotated[Name, name_parameter], calibration_id: RowId
    ) -> DetCurves:
        return await context.thread_pool(calibration_service.get_det_curves, kind, name, calibration_id)

    @router.post("/calibrations/{calibration_id}/activate", summary="Activate a calibration", name="activate")
    async def activate_calibration(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        calibration_id: RowId,
        policy: Name = DEFAULT_POLICY,
    ) -> Calibration:
        """Attempts under `policy` use this calibration from now on.

        To roll back, activate an earlier calibration. An estimate above its `max_fmr` or `max_fnmr` gets 409.
        """
        return await context.thread_pool(
            calibration_service.activate_calibration, kind, name, calibration_id, policy, context.key_id
        )

    @router.post(
        "/evaluations",
        summary="Measure error rates on other scores, without storing them",
        openapi_extra=require_role("admin", requestBody=openapi.describe_body(body_schema, allows_file=True)),
        name="evaluate",
    )
    async def evaluate_scores(
        context: RequestContext,
        name: Annotated[Name, name_parameter],
        query: Annotated[EvaluationQuery, Query()],
    ) -> Evaluation:
        """Applies a calibration to labelled scores, sent as JSON or as a file."""
        upload_context = request_bodies.receive_upload(
            context.app_state, context.scope, context.receive, query
        )
        async with upload_context as (upload, upload_executor):
            executor = upload_executor or await context.select_executor(kind, name)
            return await executor(
                evaluation_service.evaluate_scores, kind, name, upload, query.calibration_id, query
            )

    return router
