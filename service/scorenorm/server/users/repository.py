"""Reads and writes users' profiles.

A profile is encoded as ten little-endian doubles, in the order of `Profile.columns`.
"""

import itertools
import struct
from collections.abc import Iterable, Sequence

import numpy as np
from sqlalchemy import Connection, bindparam, select

from scorenorm.data.profiles import Moments, Profile
from scorenorm.errors import NotFound
from scorenorm.server.db import bulk
from scorenorm.server.db.tables import batches, packs, profiles
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System

_PROFILE_STRUCT = struct.Struct("<10d")
EMPTY_PROFILE = _PROFILE_STRUCT.pack(*Profile.create_empty(1).get_user(0).columns)

_USER_FILTER = bulk.match_any(profiles.c.user_id, owner_column=profiles.c.matcher_id)
_SELECT_PROFILES = select(profiles.c.user_id, profiles.c.moments)
_SELECT_BY_MATCHER = _SELECT_PROFILES.where(profiles.c.matcher_id == bindparam("matcher"))
_SELECT_BY_USERS = _SELECT_PROFILES.where(_USER_FILTER)


def is_enrolled(connection: Connection, system: System, user_id: str) -> bool:
    """Return whether `user_id` has a score in any member of `system`."""
    members = system_repository.list_members(connection, system)
    return any(get_profiles(connection, member, [user_id]).counts[0] for member in members)


def make_user_not_found_error() -> NotFound:
    """Return the error for a user who has no scores. It omits the id."""
    return NotFound(
        "user-not-found",
        "This user has no scores here. Ids are case-sensitive, and percent-encoded in a path.",
    )


def decode_profile(encoded: bytes | None, index: int = 0) -> Profile[float]:
    """Return the profile at `index` of the concatenated `encoded` profiles, or an empty one for None."""
    values = _PROFILE_STRUCT.unpack_from(encoded or EMPTY_PROFILE, index * _PROFILE_STRUCT.size)
    return Profile(Moments(*values[:5]), Moments(*values[5:]))


def decode_profiles(encoded_profiles: Iterable[bytes | None]) -> Profile:
    """Return `encoded_profiles` as one `Profile` of arrays. None decodes to an empty profile."""
    return _decode_buffer(b"".join([encoded or EMPTY_PROFILE for encoded in encoded_profiles]))


def _decode_buffer(buffer: bytes | bytearray) -> Profile:
    return Profile.from_columns(np.ascontiguousarray(np.frombuffer(buffer, "<f8").reshape(-1, 10).T))


def decode_member_profiles(encoded_rows: Iterable[bytes], member_count: int) -> list[Profile]:
    """Return a `Profile` of arrays for each member. Each of `encoded_rows` has one profile per member."""
    all_profiles = decode_profiles(encoded_rows)
    return [all_profiles.take(slice(index, None, member_count)) for index in range(member_count)]


def encode_profiles(profile: Profile) -> list[bytes]:
    """Return the encoded profile of each user in `profile`."""
    buffer = np.array(profile.columns, "<f8").T.tobytes()
    size = _PROFILE_STRUCT.size
    return [buffer[start : start + size] for start in range(0, len(buffer), size)]


def get_profiles(connection: Connection, matcher: System, user_ids: Sequence[str]) -> Profile:
    """Return the profiles of `user_ids`, in that order. An unknown user's profile is empty."""
    encoded_by_user_id: dict[str, bytes] = {}
    if matcher.users:
        for chunk in bulk.iter_chunks(user_ids):
            parameters = bulk.bind_values(chunk, owner_id=matcher.id)
            encoded_by_user_id.update(bulk.fetch_rows(connection, _SELECT_BY_USERS, parameters))
    return decode_profiles(map(encoded_by_user_id.get, user_ids))


def list_profiles(
    connection: Connection, matcher: System, after_batch_id: int | None = None
) -> tuple[list[str], Profile]:
    """Return the matcher's user ids and their profiles, in id order.

    With `after_batch_id`, only users who have scores in a later batch are included.
    """
    query = _SELECT_BY_MATCHER.order_by(profiles.c.user_id)
    if after_batch_id is not None:
        batch_ids = select(batches.c.id).where(
            batches.c.matcher_id == matcher.id, batches.c.id > after_batch_id
        )
        query = query.where(
            profiles.c.user_id.in_(select(packs.c.user_id).where(packs.c.batch_id.in_(batch_ids)))
        )
    user_ids: list[str] = []
    buffer = bytearray()
    for rows in bulk.fetch_chunks(connection, query, {"matcher": matcher.id}):
        user_ids += [row[0] for row in rows]
        buffer += b"".join([row[1] for row in rows])
    return user_ids, _decode_buffer(buffer)


def replace_profiles(
    connection: Connection,
    matcher: System,
    user_ids: Sequence[str],
    old_profiles: Profile,
    new_profiles: Profile,
) -> System:
    """Store `new_profiles` for `user_ids`, update the matcher's counters, and return the updated matcher.

    `old_profiles` must be the stored ones. A profile that has no scores left is deleted.
    """
    has_scores = new_profiles.counts > 0
    remaining_ids = list(itertools.compress(user_ids, has_scores.tolist()))
    columns: list[Sequence[object]] = [
        [matcher.id] * len(remaining_ids),
        remaining_ids,
        encode_profiles(new_profiles.take(has_scores)),
    ]
    bulk.insert_rows(connection, profiles, columns, replace=bool(old_profiles.counts.any()))
    deleted_ids = list(itertools.compress(user_ids, (~has_scores).tolist()))
    for chunk in bulk.iter_chunks(deleted_ids):
        connection.execute(
            profiles.delete().where(_USER_FILTER), bulk.bind_values(chunk, owner_id=matcher.id)
        )
    genuine_changes = new_profiles.genuine.n - old_profiles.genuine.n
    impostor_changes = new_profiles.impostor.n - old_profiles.impostor.n
    return system_repository.update_system(
        connection,
        matcher,
        users=matcher.users + len(remaining_ids) - int(np.count_nonzero(old_profiles.counts)),
        genuine=matcher.genuine + int(genuine_changes.sum()),
        impostor=matcher.impostor + int(impostor_changes.sum()),
        removals=matcher.removals,
        revision=matcher.revision + 1,
    )
