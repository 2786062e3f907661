"""Maps probe ids to the integer codes that score records refer to. Each matcher stores an id once."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from scorenorm.server.db import bulk
from scorenorm.server.db.tables import probes
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System

_SELECT_CODES = select(probes.c.probe_id, probes.c.code).where(
    bulk.match_any(probes.c.probe_id, owner_column=probes.c.matcher_id)
)
_SELECT_PROBE_IDS = select(probes.c.code, probes.c.probe_id).where(
    bulk.match_any(probes.c.code, owner_column=probes.c.matcher_id)
)


def find_codes(connection: Connection, matcher: System, probe_ids: Sequence[str]) -> dict[str, int]:
    """Return the code of each of `probe_ids` that has one."""
    codes: dict[str, int] = {}
    if matcher.probe_codes:
        for chunk in bulk.iter_chunks(probe_ids):
            codes.update(
                bulk.fetch_rows(connection, _SELECT_CODES, bulk.bind_values(chunk, owner_id=matcher.id))
            )
    return codes


def get_or_create_codes(connection: Connection, matcher: System, probe_ids: Sequence[str]) -> list[int]:
    """Return the code of each of `probe_ids`, assigning the next codes to new ids.

    A code is never reused, because the scores of an erased impostor keep their code.
    """
    codes = find_codes(connection, matcher, probe_ids)
    if new_ids := [probe_id for probe_id in probe_ids if probe_id not in codes]:
        new_codes = range(matcher.probe_codes, matcher.probe_codes + len(new_ids))
        bulk.insert_rows(connection, probes, [[matcher.id] * len(new_ids), new_ids, new_codes])
        system_repository.update_system(connection, matcher, probe_codes=new_codes.stop)
        codes.update(zip(new_ids, new_codes, strict=True))
    return [codes[probe_id] for probe_id in probe_ids]


def get_probe_ids(connection: Connection, matcher: System, codes: Sequence[int]) -> dict[int, str]:
    """Return the probe id of each of `codes`, omitting the codes of erased impostors."""
    probe_ids: dict[int, str] = {}
    for chunk in bulk.iter_chunks(codes):
        probe_ids.update(
            bulk.fetch_rows(connection, _SELECT_PROBE_IDS, bulk.bind_values(chunk, owner_id=matcher.id))
        )
    return probe_ids


def delete_probe(connection: Connection, matcher: System, probe_id: str) -> int | None:
    """Delete `probe_id`, and return its code, or None if it had none."""
    statement = probes.delete().where(probes.c.matcher_id == matcher.id, probes.c.probe_id == probe_id)
    code: int | None = connection.scalar(statement.returning(probes.c.code))
    return code
