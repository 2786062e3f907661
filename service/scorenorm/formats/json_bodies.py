"""Defines and parses the JSON request bodies for attempts and labelled scores.

Rows are plain dicts, because building a Pydantic model for a row would cost more than storing the row.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired, TypedDict

import polars as pl
from pydantic import ConfigDict, Field, ValidationError, with_config

from scorenorm import limits
from scorenorm.data.table import TEXT_COLUMNS, ScoreTable, get_measure_column, get_score_columns
from scorenorm.data.validation import Name, RequestModel, Score, Text, UserId, convert_first_error
from scorenorm.errors import make_field_error
from scorenorm.formats import json_structure
from scorenorm.options import Label

MatcherScores = Annotated[dict[Name, Score | None], Field(min_length=1, max_length=limits.MAX_FUSION_MEMBERS)]
# The keys are validated later, against the measures that the matcher declares.
MeasureValues = Annotated[dict[str, Score | None], Field(max_length=limits.MAX_MEASURES)] | None
MatcherMeasures = Annotated[dict[Name, MeasureValues], Field(max_length=limits.MAX_FUSION_MEMBERS)] | None
_NO_MEASURES: Mapping[str, Any] = {}
_ROWS_FIELD = Field(min_length=1, max_length=limits.MAX_JSON_ROWS, fail_fast=True)


class _AttemptBase(TypedDict):
    user_id: UserId
    policy: NotRequired[
        Annotated[Name | None, Field(description="The policy whose calibration decides. Null is `default`.")]
    ]
    step_up: NotRequired[
        Annotated[
            Name | None,
            Field(description="A less strict policy. The decision is `step_up` if only this one accepts."),
        ]
    ]


@with_config(
    ConfigDict(extra="forbid", json_schema_extra={"examples": [{"user_id": "alice", "score": 0.81}]})
)
class Attempt(_AttemptBase):
    """A claimed user id, and the raw score that the matcher gave for it."""

    score: Score
    measures: NotRequired[MeasureValues]


@with_config(
    ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"user_id": "alice", "scores": {"face": 0.7, "voice": 2.1}}]},
    )
)
class FusionAttempt(_AttemptBase):
    """A claimed user id, and the raw scores that the fusion's matchers gave for it.

    Leave out, or set to null, a matcher that gave no score. `measures` is keyed by matcher too.
    """

    scores: MatcherScores
    measures: NotRequired[MatcherMeasures]


@with_config(ConfigDict(extra="forbid"))
class _TrialBase(TypedDict):
    user_id: UserId
    label: Label
    probe_id: NotRequired[UserId | None]
    session: NotRequired[Text | None]
    trial_id: NotRequired[Text | None]


class LabelledScore(_TrialBase):
    """The raw score of a genuine or impostor trial.

    `probe_id` identifies the person who presented the sample. `trial_id` aligns one trial's scores across the
    matchers of a fusion.
    """

    score: Score
    measures: NotRequired[MeasureValues]


class LabelledTrial(_TrialBase):
    """The raw scores of a genuine or impostor trial, keyed by matcher."""

    scores: MatcherScores
    measures: NotRequired[MatcherMeasures]


class Scores(RequestModel):
    """A batch of labelled scores from one matcher."""

    scores: Annotated[list[LabelledScore], _ROWS_FIELD] = Field(
        examples=[
            [
                {"user_id": "alice", "label": "genuine", "score": 0.9, "session": "monday"},
                {"user_id": "alice", "label": "impostor", "score": 0.2, "probe_id": "bob"},
            ]
        ]
    )


class FusionScores(RequestModel):
    """A batch of labelled trials, each with scores from the matchers of a fusion."""

    scores: Annotated[list[LabelledTrial], _ROWS_FIELD]


def read_json(bodies: Sequence[bytes], matchers: Sequence[str] = ()) -> ScoreTable:
    """Parse request bodies into one table, whose `batch` column has each row's index in `bodies`.

    The bodies are `FusionScores` if `matchers` are given, and `Scores` otherwise.
    """
    batches = [_parse_rows(FusionScores if matchers else Scores, body) for body in bodies]
    rows = [row for batch in batches for row in batch]
    if matchers:
        for index, row in enumerate(rows):
            validate_member_names(row, matchers, f"scores[{index}].")
        member_scores = [[row["scores"].get(name) for row in rows] for name in matchers]
    else:
        member_scores = [[row["score"] for row in rows]]
    columns = [
        pl.Series("batch", [index for index, batch in enumerate(batches) for _ in batch], pl.UInt32),
        pl.Series("position", [index for batch in batches for index in range(len(batch))], pl.UInt32),
        pl.Series("user_id", [row["user_id"] for row in rows], pl.String),
        pl.Series("genuine", [row["label"] == "genuine" for row in rows], pl.Boolean),
    ]
    for name, scores in zip(get_score_columns(matchers), member_scores, strict=True):
        columns.append(pl.Series(name, scores, pl.Float64))
    for name in TEXT_COLUMNS:
        texts = [row.get(name) or None for row in rows]
        if any(texts):
            columns.append(pl.Series(name, texts, pl.String))
    for member_index, row_measures in enumerate(split_measures_by_member(rows, matchers)):
        measure_names = {name for measures in row_measures for name in measures}
        if len(measure_names) > limits.MAX_MEASURES:
            raise make_field_error(
                "measures", f"a matcher has at most {limits.MAX_MEASURES} measures, got {len(measure_names)}"
            )
        for name in sorted(measure_names):
            values = [measures.get(name) for measures in row_measures]
            columns.append(pl.Series(get_measure_column(name, member_index), values, pl.Float64))
    return ScoreTable(pl.DataFrame(columns), "row").validate_probe_ids()


def split_measures_by_member(
    rows: Sequence[Any], matchers: Sequence[str]
) -> list[list[Mapping[str, float | None]]]:
    """Return the measures by member, then by row. Without `matchers`, there is one member."""
    row_measures = [row.get("measures") or _NO_MEASURES for row in rows]
    if not matchers:
        return [row_measures]
    return [[measures.get(name) or _NO_MEASURES for measures in row_measures] for name in matchers]


def validate_member_names(row: Any, matchers: Sequence[str], field_prefix: str) -> None:
    """Raise `Invalid` if a fusion's `row` names a matcher outside `matchers`, or has no score."""
    for field in ("scores", "measures"):
        for name in row.get(field) or ():
            if name not in matchers:
                raise make_field_error(
                    field_prefix + field, f"'{name}' is not in this fusion of {', '.join(matchers)}"
                )
    if all(score is None for score in row["scores"].values()):
        raise make_field_error(field_prefix + "scores", "give a score from at least one matcher")


def _parse_rows(model_class: type[Scores | FusionScores], body: bytes) -> Sequence[Any]:
    json_structure.validate_structure(body, "scores", limits.MAX_JSON_ROWS)
    try:
        return model_class.model_validate_json(body).scores
    except ValidationError as error:
        raise convert_first_error(error) from None
