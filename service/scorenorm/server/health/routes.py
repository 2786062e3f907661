"""Routes for the health of a system, and for monitoring the process: metrics, liveness and readiness."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import PlainTextResponse

from scorenorm.data.validation import Name
from scorenorm.schemas.health import Health, Status
from scorenorm.schemas.systems import Kind
from scorenorm.server.calibrations import service as calibration_service
from scorenorm.server.http import prometheus
from scorenorm.server.http.routing import (
    RequestContext,
    StrictRoute,
    create_router,
    create_system_router,
    require_role,
)

metrics_router = create_router("administration")
public_router = APIRouter(tags=["administration"], route_class=StrictRoute)


def build_router(kind: Kind) -> APIRouter:
    """Return the routes for matchers or for fusions."""
    router = create_system_router(kind, "from day to day")
    name_parameter = Path(alias=kind)

    @router.get("/health", summary="Check whether the estimated error rates still hold")
    async def get_health(context: RequestContext, name: Annotated[Name, name_parameter]) -> Health:
        """Returns a verdict, findings with their evidence and remedy, and 30 days of decision counts."""
        return await context.app_state.background_tasks.get_health(kind, name)

    return router


@metrics_router.get(
    "/metrics",
    summary="Read the Prometheus metrics",
    response_class=PlainTextResponse,
    openapi_extra=require_role("metrics", "all"),
)
async def get_metrics(context: RequestContext) -> Response:
    ages = await context.thread_pool(calibration_service.get_calibration_ages)
    verdicts = await context.app_state.background_tasks.get_verdicts(list(ages))
    return Response(prometheus.render_metrics(ages, verdicts), media_type="text/plain; version=0.0.4")


@public_router.get("/healthz", summary="Check that the process is alive", name="health")
async def check_liveness() -> Status:
    return {"status": "ok"}


@public_router.get("/readyz", summary="Check that the service can decide", name="readiness")
async def check_readiness(request: Request) -> Status:
    await request.app.state.service.check_ready()
    return {"status": "ready"}
