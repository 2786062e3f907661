"""The response type of the controls, which are the settings of the decision log and the attempt limit."""

from typing import TypedDict


class Controls(TypedDict):
    """The decision log's retention and the attempt limit of a matcher or fusion. Null means off.

    Decisions are logged for `keep_decisions_days`. An account is locked after `max_failures` consecutive
    attempts that are not accepted. `failure_window_seconds` is how long a failure counts and such a lock
    lasts. If it is null, the lock lasts until an admin removes it.
    """

    keep_decisions_days: float | None
    max_failures: int | None
    failure_window_seconds: float | None
