"""Routes that register, preview, export and delete scores."""

from typing import Self

from fastapi import Response
from pydantic import Field, model_validator

from scorenorm.data.validation import Name, Text, UserId
from scorenorm.formats import json_bodies
from scorenorm.schemas.scores import Batches, Preview, Registration, Removal, WildScores
from scorenorm.server.http import openapi, request_bodies
from scorenorm.server.http.downloads import CsvDownload
from scorenorm.server.http.routing import (
    IdempotencyKey,
    Limit,
    MatcherName,
    Offset,
    RequestContext,
    RowId,
    create_router,
    require_role,
)
from scorenorm.server.scores import deletion_service, export_service, outlier_service, preview_service
from scorenorm.server.scores import service as score_service
from scorenorm.server.scores.service import RegistrationRequest, UploadPart
from scorenorm.server.scores.uploads import BodyOptions

router = create_router("scores", "/v1")


class RegistrationQuery(BodyOptions):
    """The query parameters of a registration."""

    replace: bool = Field(
        default=False,
        description="Re-enrol: the users named lose their earlier scores. With parts, once all have arrived.",
    )
    file_name: Text | None = Field(default=None, description="The name to show in the list of batches.")
    upload: Name | None = Field(default=None, description="Names a file, which may be sent in parts.")
    part: int = Field(default=1, ge=1, le=1_000_000)
    parts: int = Field(default=1, ge=1, le=1_000_000)
    whole: str | None = Field(
        default=None,
        pattern="^[0-9a-f]{16}$",
        description="With parts: the whole file's digest, as `scorenorm import` sends it.",
    )

    @model_validator(mode="after")
    def _validate_parts(self) -> Self:
        if self.part > self.parts:
            raise ValueError(f"`part` must be at most `parts` ({self.parts}), got {self.part}")
        if (self.parts > 1 or self.whole) and not self.upload:
            raise ValueError("`upload` is required if `parts` is more than 1 or `whole` is given")
        return self


@router.post(
    "/matchers/{matcher}/scores",
    summary="Register a batch of labelled scores",
    status_code=201,
    openapi_extra=require_role(
        "enroll",
        requestBody=openapi.describe_body(json_bodies.Scores, allows_file=True),
        parameters=openapi.describe_query(RegistrationQuery),
    ),
    name="register",
)
async def register_scores(
    context: RequestContext,
    matcher: MatcherName,
    idempotency_key: IdempotencyKey = None,
) -> Registration:
    """The batch is stored atomically, and is on disk before the response. A file is stored only once."""
    query = context.parse_query(RegistrationQuery)
    part = UploadPart(query.upload, query.part, query.parts) if query.upload else None
    app_state = context.app_state
    upload_context = request_bodies.receive_upload(app_state, context.scope, context.receive, query)
    async with upload_context as (upload, process_runner):
        request = RegistrationRequest(
            upload, query.replace, part, idempotency_key, context.key_id, query.whole, query.file_name
        )
        if process_runner:
            runner = process_runner
        elif request.can_share_commit:
            return await app_state.registration_batcher(matcher, request)
        elif request.is_staged:
            # Even a small staged part can be the last one, which applies the whole upload.
            runner = app_state.executors.process_pool
        else:
            runner = context.thread_pool
        registrations = await runner(score_service.register_scores, matcher, [request])
        return registrations[0]


@router.post(
    "/matchers/{matcher}/scores/preview",
    summary="Read scores as a registration would, and store nothing",
    openapi_extra=require_role(
        "admin",
        requestBody=openapi.describe_body(json_bodies.Scores, allows_file=True),
        parameters=openapi.describe_query(BodyOptions),
    ),
)
async def preview_scores(context: RequestContext, matcher: MatcherName) -> Preview:
    """Returns the counts of users and scores, the first rows, and the batch that already has the scores."""
    options = context.parse_query(BodyOptions)
    upload_context = request_bodies.receive_upload(context.app_state, context.scope, context.receive, options)
    async with upload_context as (upload, process_runner):
        runner = process_runner or context.app_state.executors.read_pool
        return await runner(preview_service.preview_scores, matcher, upload)


@router.get(
    "/matchers/{matcher}/scores",
    summary="Export scores as CSV that can be registered again",
    response_class=Response,
    responses=openapi.CSV_RESPONSE,
    name="export",
)
async def export_scores(
    context: RequestContext, matcher: MatcherName, user_id: UserId | None = None
) -> Response:
    """With `user_id`, only that user's scores are exported."""
    async with request_bodies.create_temporary_file() as path:
        await context.run_on_matcher(export_service.export_scores, matcher, user_id, path)
        return CsvDownload(path, f"{matcher}-scores.csv")


@router.get("/matchers/{matcher}/batches", summary="List batches, newest first")
async def list_batches(
    context: RequestContext,
    matcher: MatcherName,
    upload: Name | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Batches:
    """With `upload`, only the parts of that file are listed."""
    return await context.thread_pool(export_service.list_batches, matcher, upload, limit, offset)


@router.delete("/matchers/{matcher}/batches/{batch_id}", summary="Remove a batch", status_code=204)
async def remove_batch(context: RequestContext, matcher: MatcherName, batch_id: RowId) -> None:
    """Profiles are recomputed without the batch. Scores that it replaced are not restored."""
    await context.run_on_matcher(deletion_service.remove_batches, matcher, batch_id, context.key_id)


@router.delete("/matchers/{matcher}/uploads/{upload}", summary="Remove all parts of a file", status_code=204)
async def remove_upload(context: RequestContext, matcher: MatcherName, upload: Name) -> None:
    """This includes the parts of an incomplete upload with `replace=true`, which are not yet applied."""
    await context.run_on_matcher(deletion_service.remove_batches, matcher, upload, context.key_id)


@router.get(
    "/matchers/{matcher}/wild-scores",
    summary="List scores far outside the population's",
    name="list_wild_scores",
)
async def list_outliers(
    context: RequestContext,
    matcher: MatcherName,
    user_id: UserId | None = None,
    batch_id: RowId | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> WildScores:
    """The outliers are sorted by user, then by registration order. `user_id` and `batch_id` are filters."""
    return await context.run_on_matcher(
        outlier_service.list_outliers, matcher, user_id, batch_id, limit, offset
    )


@router.delete(
    "/matchers/{matcher}/wild-scores",
    summary="Remove scores far outside the population's",
    name="remove_wild_scores",
)
async def remove_outliers(
    context: RequestContext,
    matcher: MatcherName,
    user_id: UserId | None = None,
    batch_id: RowId | None = None,
) -> Removal:
    """`user_id` and `batch_id` filter the outliers as in the list.

    Outliers that mark a user's template as faulty are not removed, and are counted in `kept`.
    """
    return await context.run_on_matcher(
        outlier_service.remove_outliers, matcher, user_id, batch_id, context.key_id
    )
