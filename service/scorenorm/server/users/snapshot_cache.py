"""Caches all of a matcher's profiles in memory, for rankings. Decisions never use this cache.

Reading a million profiles takes a second or two, so a cached snapshot is updated incrementally from the
batches registered after it. The result is always consistent with the caller's transaction.
"""

import bisect
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from scorenorm.data.profiles import Profile
from scorenorm.diagnostics.profile_snapshot import ProfileSnapshot
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.db.system_cache import SystemCache
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System
from scorenorm.server.users import repository as user_repository

# A matcher with a million users takes 150 MB.
MAX_CACHED_MATCHERS = 4


class _CacheEntry(NamedTuple):
    matcher: System
    last_batch_id: int
    snapshot: ProfileSnapshot


_cache = SystemCache[_CacheEntry](MAX_CACHED_MATCHERS)


def get_snapshot(connection: Connection, name: str) -> tuple[ProfileSnapshot, DatabaseScoreSource]:
    """Return all profiles of the matcher `name`, and a source that reads its scores through `connection`."""
    matcher = system_repository.get_system(connection, "matcher", name)
    entry = _cache.get_or_compute(connection, [matcher], functools.partial(_build_entry, connection, matcher))
    snapshot = entry.snapshot
    return snapshot, DatabaseScoreSource(connection, matcher, snapshot.user_ids, snapshot.stored_profiles)


def _build_entry(connection: Connection, matcher: System, old_entry: _CacheEntry | None) -> _CacheEntry:
    """Return a current cache entry. If scores were only added since `old_entry`, read only their users."""
    last_batch_id = score_repository.get_last_batch_id(connection, matcher)
    if (
        old_entry
        and old_entry.matcher.removals == matcher.removals
        and old_entry.last_batch_id <= last_batch_id
    ):
        changed_ids, changed_profiles = user_repository.list_profiles(
            connection, matcher, after_batch_id=old_entry.last_batch_id
        )
        user_ids, profiles = _merge_profiles(old_entry.snapshot, changed_ids, changed_profiles)
        source = DatabaseScoreSource(connection, matcher, user_ids, profiles)
    else:
        source = DatabaseScoreSource.load(connection, matcher)
    model = calibration_repository.get_model(connection, matcher, None)[1] if matcher.calibration_id else None
    return _CacheEntry(matcher, last_batch_id, ProfileSnapshot.from_source(source, model))


def _merge_profiles(
    snapshot: ProfileSnapshot, changed_ids: list[str], changed_profiles: Profile
) -> tuple[Sequence[str], Profile]:
    """Return the snapshot's user ids and stored profiles, with the sorted `changed_ids` updated or added."""
    if not changed_ids:
        return snapshot.user_ids, snapshot.stored_profiles
    old_indices = np.array([bisect.bisect_left(snapshot.user_ids, user_id) for user_id in changed_ids])
    is_new = np.array([snapshot.find_user_index(user_id) is None for user_id in changed_ids])
    columns = [np.insert(column, old_indices[is_new], 0.0) for column in snapshot.stored_profiles.columns]
    # Each index moves by the number of new users before it.
    new_indices = old_indices + np.cumsum(is_new) - is_new
    for column, values in zip(columns, changed_profiles.columns, strict=True):
        column[new_indices] = values
    user_ids = snapshot.user_ids
    if is_new.any():
        # These are two sorted runs, which Python's sort merges in one pass.
        user_ids = sorted([*user_ids, *itertools.compress(changed_ids, is_new)])
    return user_ids, Profile.from_columns(columns)
