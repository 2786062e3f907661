"""Response types of score registration, batches and outliers."""

from typing import Any, Literal, NotRequired, TypedDict

from scorenorm import options


class Contents(TypedDict):
    """A summary of parsed scores.

    `skipped` counts the rows that have no trial, by reason. `notes` describe anything that looks wrong.
    """

    users: int
    genuine_scores: int
    impostor_scores: int
    skipped: dict[str, int]
    notes: list[str]


class BatchResult(TypedDict):
    """The result of storing one batch. `Registration` describes the fields."""

    batch_id: int | None
    accepted: int
    duplicate: bool
    removed_since: int
    missing_parts: NotRequired[int]
    missing_measures: NotRequired[list[str]]


class Registration(BatchResult, Contents):
    """The result of registering a batch of scores.

    The counts describe the scores as they were parsed. `missing_measures` lists the matcher's measures that
    have no column in the file.

    If `duplicate` is true, the same scores were stored before, as `batch_id`, and nothing was added.
    `removed_since` counts those of them that have since been erased, replaced or removed. They are not
    restored.

    A replacing upload in several parts takes effect when `missing_parts` is 0. Until then, `batch_id` is
    null.
    """


class Preview(Contents):
    """A summary of scores that were parsed but not stored.

    `rows` has the first few rows of each label. `known_users` counts the users who already have scores.
    `direction` says whether the genuine scores are higher or lower than the impostor scores. `stored_as` is
    the id of the batch that already has the same scores, if any.
    """

    rows: list[dict[str, Any]]
    known_users: int
    direction: options.Direction | None
    stored_as: int | None
    missing_measures: list[str]


class Batch(TypedDict):
    """The scores that were registered in one request.

    `accepted` is their original number. `stored` is lower once some of the batch's users are erased or
    re-enrolled.
    """

    id: int
    accepted: int
    stored: int
    file_name: str | None
    upload: str | None
    part: int | None
    parts: int | None
    created_at: str


class Batches(TypedDict):
    """A page of batches, newest first. `total` counts the batches on all pages."""

    total: int
    batches: list[Batch]


class WildScore(TypedDict):
    """A registered score that is an outlier, in the matcher's own units."""

    user_id: str
    label: Literal["genuine", "impostor"]
    score: float
    batch_id: int


class WildScores(TypedDict):
    """A page of outliers: registered scores that lie far outside the population's.

    Decisions ignore them. `total` counts the outliers on all pages.
    """

    total: int
    scores: list[WildScore]


class Removal(TypedDict):
    """The result of removing outlier scores.

    `kept` counts the outliers that were not removed, because they keep a broken profile from accepting
    attempts until its user enrols again.
    """

    removed: int
    kept: int
