"""Response types of health checks."""

from typing import Literal, TypedDict

Verdict = Literal["ok", "attention", "failing"]
Cause = Literal[
    "no_active_calibration",
    "unreadable_calibration",
    "scores_removed",
    "wrong_direction",
    "false_matches",
    "false_rejects",
    "out_of_range",
    "not_enrolled",
    "scores_too_good",
    "repeated_score",
    "broken_profiles",
    "locked_out_users",
    "locked_accounts",
    "wild_scores",
    "too_little_data",
]


class Finding(TypedDict):
    """One problem or piece of advice from a health check.

    `status` is the verdict that this finding alone would give, and `ok` means that it is only advice.
    `evidence` has the numbers that `detail` reports.
    """

    cause: Cause
    status: Verdict
    policy: str | None
    detail: str
    remedy: str
    evidence: dict[str, float]


class Day(TypedDict):
    """A policy's number of attempts on one day in UTC, in total and for each decision."""

    day: str
    policy: str
    attempts: int
    accept: int
    reject: int
    step_up: int
    not_enrolled: int
    out_of_range: int
    broken_profile: int
    locked: int


class Health(TypedDict):
    """The result of a health check of a matcher or fusion.

    `findings` are ordered by severity, worst first, and `status` is the worst of their statuses. `traffic`
    covers 30 days, oldest first.
    """

    status: Verdict
    findings: list[Finding]
    traffic: list[Day]


class Status(TypedDict):
    """The response of the liveness and readiness checks."""

    status: str
