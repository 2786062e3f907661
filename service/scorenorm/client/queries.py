"""The types of the keyword options that the client's methods take."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict

from scorenorm.options import CostOptions, GroupOptions, ReadingOptions
from scorenorm.schemas.decisions import Outcome


class AttemptOptions(TypedDict, total=False):
    """The optional fields of an attempt."""

    policy: str | None
    step_up: str | None
    measures: Mapping[str, Any] | None


class DecisionFilterOptions(TypedDict, total=False):
    """The filters of the decision log. `since` and `until` need a time zone."""

    user_id: str | None
    decision: Outcome | None
    policy: str | None
    since: datetime | str | None
    until: datetime | str | None


class DecisionQueryOptions(DecisionFilterOptions, total=False):
    """The filters and the paging of the decision log. `before` is the previous page's `next`."""

    before: str | None
    limit: int
    offset: int


class PageOptions(TypedDict, total=False):
    """The page size, and the number of items to skip."""

    limit: int
    offset: int


class RegistrationQueryOptions(ReadingOptions, total=False):
    """The options of `register`. `whole` is the digest of the file that `part` belongs to."""

    replace: bool
    file_name: str | None
    upload: str | None
    part: int
    parts: int
    whole: str | None


class EvaluationQueryOptions(ReadingOptions, CostOptions, GroupOptions, total=False):
    """The options of `evaluate`."""

    calibration_id: int | None
    exclude_weakest: int
