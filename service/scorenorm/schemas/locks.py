"""Response types of account locks."""

from typing import Literal, TypedDict

LockReason = Literal["locked_by_admin", "too_many_failures"]


class Lock(TypedDict):
    """An active lock on a user's account.

    `until` is null if only an admin can remove the lock. In a fusion's list, `matcher` is the member that the
    lock belongs to, or null if it belongs to the fusion.
    """

    user_id: str
    reason: LockReason
    locked_at: str
    until: str | None
    key_id: int | None
    note: str | None
    matcher: str | None


class NewLock(Lock):
    """A newly created lock. If `enrolled` is false, the user has no scores: check the id's spelling."""

    enrolled: bool


class Locks(TypedDict):
    """A page of active locks, newest first. `total` counts the locks on all pages."""

    total: int
    locks: list[Lock]
