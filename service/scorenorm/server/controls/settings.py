"""The controls of a matcher or fusion: its decision log's retention period and its attempt limit."""

import functools
from typing import Annotated

from pydantic import Field

from scorenorm.data.numeric import LARGE_FLOAT
from scorenorm.data.validation import RequestModel

MAX_DURATION_DAYS = 36_525  # A century.
MAX_DURATION_SECONDS = MAX_DURATION_DAYS * 86_400


class ControlSettings(RequestModel):
    """The retention period of the decision log, and the attempt limit."""

    keep_decisions_days: Annotated[float, Field(strict=True, ge=0, le=MAX_DURATION_DAYS)] | None = Field(
        default=None,
        description="How long decisions are stored. Null stops storing new ones, and the stored ones expire "
        "as scheduled. 0 also deletes the stored ones.",
        examples=[90],
    )
    max_failures: Annotated[int, Field(strict=True, ge=1, le=10**6)] | None = Field(
        default=None,
        description="The number of consecutive non-accepted attempts that locks the account.",
        examples=[5],
    )
    failure_window_seconds: Annotated[float, Field(strict=True, gt=0, le=MAX_DURATION_SECONDS)] | None = (
        Field(
            default=None,
            description="How long a failure counts toward `max_failures`, and how long the resulting lock "
            "lasts. Null means until an admin clears it.",
            examples=[900],
        )
    )

    @property
    def needs_writes(self) -> bool:
        """Whether a decision has to be counted or logged before it is returned."""
        return bool(self.max_failures or self.keep_decisions_days)

    @property
    def window_seconds(self) -> float:
        """How long a failure counts: 0 without `max_failures`, and `LARGE_FLOAT` if it never expires."""
        if not self.max_failures:
            return 0.0
        return self.failure_window_seconds or LARGE_FLOAT


@functools.lru_cache(maxsize=1024)
def decode_controls(controls_json: str) -> ControlSettings:
    """Parse a system's `controls` column."""
    return ControlSettings.model_validate_json(controls_json)
