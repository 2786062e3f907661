"""Response types of matchers and fusions."""

from typing import Literal, TypedDict

from scorenorm import options

Kind = Literal["matcher", "fusion"]


class Matcher(options.MatcherOptions):
    """A matcher's settings, its numbers of users and scores, and its default policy's calibration."""

    name: str
    direction: options.Direction
    users: int
    genuine_scores: int
    impostor_scores: int
    active_calibration_id: int | None
    created_at: str


class Matchers(TypedDict):
    """The matchers that the API key can access."""

    matchers: list[Matcher]


class Fusion(options.FusionOptions):
    """A fusion's member matchers and settings, and its default policy's calibration."""

    name: str
    matchers: list[str]
    active_calibration_id: int | None
    created_at: str


class Fusions(TypedDict):
    """The fusions that the API key can access."""

    fusions: list[Fusion]
