"""Routes for users' profiles, the ranking and score distributions."""

from typing import Annotated

from fastapi import Query, Response

from scorenorm import limits
from scorenorm.data.validation import UserId
from scorenorm.diagnostics.ranking import RankingFilter, RankingQuery
from scorenorm.options import DEFAULT_CRITERION, Criterion
from scorenorm.schemas.evaluations import FrrDistribution
from scorenorm.schemas.users import Histogram, Menagerie, Overview, Ranking, User
from scorenorm.server.http import openapi, request_bodies
from scorenorm.server.http.downloads import CsvDownload
from scorenorm.server.http.routing import (
    MatcherName,
    RequestContext,
    RowId,
    UserPath,
    create_router,
    require_role,
)
from scorenorm.server.runtime.executors import OperationRunner
from scorenorm.server.users import distribution_service
from scorenorm.server.users import service as user_service

router = create_router("users", "/v1/matchers/{matcher}")


async def _select_runner(context: RequestContext, matcher: str) -> OperationRunner:
    """Return the thread pool for a matcher with few scores, and otherwise the ranking pool."""
    return await context.select_executor("matcher", matcher, context.app_state.executors.ranking_pool)


@router.get(
    "/users/{user_id:path}",
    summary="Read a user's profile, rank and risk",
    openapi_extra=require_role("enroll"),
)
async def get_user(
    context: RequestContext,
    matcher: MatcherName,
    user_id: UserPath,
    gamma: Annotated[float | None, Query(ge=0, le=1)] = None,
    criterion: Criterion = DEFAULT_CRITERION,
) -> User:
    """`criterion` and `gamma` determine the rank, as for the ranking."""
    run_operation = await _select_runner(context, matcher)
    return await run_operation(user_service.get_user, matcher, user_id, gamma, criterion)


@router.get("/ranking", summary="Rank users, weakest first")
async def get_ranking(
    context: RequestContext, matcher: MatcherName, query: Annotated[RankingQuery, Query()]
) -> Ranking:
    """Ties are in id order. The criterion `risk` adds each user's predicted error rates, and advice."""
    run_operation = await _select_runner(context, matcher)
    return await run_operation(user_service.rank_users, matcher, query)


@router.get(
    "/ranking.csv",
    summary="Export the whole ranking",
    response_class=Response,
    responses=openapi.CSV_RESPONSE,
)
async def export_ranking(
    context: RequestContext, matcher: MatcherName, query: Annotated[RankingFilter, Query()]
) -> Response:
    """The CSV has every user who matches the filters, without paging."""
    async with request_bodies.create_temporary_file() as path:
        run_operation = await _select_runner(context, matcher)
        await run_operation(user_service.export_ranking, matcher, query, path)
        return CsvDownload(path, f"{matcher}-ranking.csv")


@router.get("/overview", summary="Count the users who need attention")
async def get_overview(context: RequestContext, matcher: MatcherName) -> Overview:
    """Counts the users who lack scores, or are flagged, guarded or locked out."""
    run_operation = await _select_runner(context, matcher)
    return await run_operation(user_service.get_overview, matcher)


@router.get("/menagerie", summary="Classify users as goats, lambs, wolves and other animals")
async def get_menagerie(
    context: RequestContext,
    matcher: MatcherName,
    limit: Annotated[
        int,
        Query(ge=1, le=limits.MAX_PAGE_SIZE, description="The maximum number of ids listed for each animal."),
    ] = 100,
) -> Menagerie:
    """Users with a broken profile are excluded. A large matcher's tests use a sample of its scores."""
    run_operation = await _select_runner(context, matcher)
    return await run_operation(distribution_service.get_menagerie, matcher, limit)


@router.get("/histogram", summary="Compare a user's scores with the population's")
async def get_histogram(context: RequestContext, matcher: MatcherName, user_id: UserId) -> Histogram:
    """Returns histograms of the raw scores of each label, all on the same bins."""
    run_operation = await _select_runner(context, matcher)
    return await run_operation(distribution_service.get_histogram, matcher, user_id)


@router.get("/frr-distribution", summary="Read the distribution of users' false reject rates")
async def get_frr_distribution(
    context: RequestContext,
    matcher: MatcherName,
    calibration_id: RowId | None = None,
    threshold: Annotated[
        float | None, Query(ge=-limits.MAX_SCORE_MAGNITUDE, le=limits.MAX_SCORE_MAGNITUDE)
    ] = None,
) -> FrrDistribution:
    """Returns the observed and the modelled distributions, held out on the currently stored scores.

    `calibration_id` defaults to the active calibration, and `threshold`, a normalized score, to the
    calibration's.
    """
    run_operation = await _select_runner(context, matcher)
    return await run_operation(distribution_service.get_frr_distribution, matcher, calibration_id, threshold)
