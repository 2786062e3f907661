"""Reads, exports and labels logged decisions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec
import polars as pl
from pydantic import AwareDatetime, Field

from scorenorm import limits
from scorenorm.data.validation import Name, RequestModel, UserId
from scorenorm.errors import NotFound
from scorenorm.formats import exports
from scorenorm.options import Label
from scorenorm.schemas.decision_log import KeptDecision, KeptDecisions, KeptProfile, Labelling
from scorenorm.schemas.decisions import Outcome
from scorenorm.schemas.systems import Kind
from scorenorm.server.db.database import Database
from scorenorm.server.db.timestamps import format_precise_timestamp
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.decision_log.repository import DecisionFilter, DecisionRecord
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System, decode_matcher_settings
from scorenorm.server.users import repository as user_repository
from scorenorm.server.users.service import describe_moments

_FLOAT_FIELDS = ("normalized_score", "threshold")


class DecisionFilterQuery(RequestModel):
    """Selects kept decisions."""

    user_id: UserId | None = None
    decision: Outcome | None = None
    policy: Name | None = None
    since: AwareDatetime | None = Field(
        default=None, description="The earliest time to include, with a time zone."
    )
    until: AwareDatetime | None = Field(default=None, description="Include only decisions before this time.")

    def to_filter(self, before: str | None = None) -> DecisionFilter:
        """Return the repository's filter, limited to ids below `before` if that is given."""
        since = self.since.timestamp() if self.since else None
        until = self.until.timestamp() if self.until else None
        return DecisionFilter(self.user_id, self.decision, self.policy, since, until, before)


class DecisionPageQuery(DecisionFilterQuery):
    """Selects a page of kept decisions."""

    before: Name | None = Field(default=None, description="The `next` of the previous page.")
    limit: int = Field(default=100, ge=1, le=limits.MAX_PAGE_SIZE)
    offset: int = Field(default=0, ge=0, le=limits.MAX_ROW_ID)


class LabelRequest(RequestModel):
    """Whether the attempt was the user's own or an impostor's."""

    label: Label | None = Field(description="Null removes the label.", examples=["impostor"])


def get_decision(database: Database, kind: Kind, name: str, decision_id: str) -> KeptDecision:
    """Return the logged decision `decision_id`, or raise `NotFound`."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        if record := decision_log_repository.find_record(connection, system, decision_id):
            return _describe_record(record, system_repository.list_members(connection, system))
    raise _make_decision_not_found_error()


def list_decisions(database: Database, kind: Kind, name: str, query: DecisionPageQuery) -> KeptDecisions:
    """Return a page of logged decisions, newest first, with the cursor of the next page."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        members = system_repository.list_members(connection, system)
        records = decision_log_repository.list_records(
            connection, system, query.to_filter(query.before), query.limit + 1, query.offset
        )
    return {
        "decisions": [_describe_record(record, members) for record in records[: query.limit]],
        "next": records[-2].id if len(records) > query.limit else None,
    }


def export_decisions(
    database: Database, kind: Kind, name: str, query: DecisionFilterQuery, output_path: Path
) -> None:
    """Write the logged decisions that match `query` to `output_path` as CSV, newest first."""
    with database.read() as connection, output_path.open("wb") as file:
        system = system_repository.get_system(connection, kind, name)
        member_measures = {
            member.name: decode_matcher_settings(member.settings).measures
            for member in system_repository.list_members(connection, system)
        }
        exports.write_table(_build_export_table([], member_measures), file)
        for records in decision_log_repository.iter_record_pages(connection, system, query.to_filter()):
            exports.write_table(_build_export_table(records, member_measures), file, include_header=False)


def label_decision(
    database: Database, kind: Kind, name: str, decision_id: str, label: Label | None
) -> Labelling:
    """Set a logged decision's label, or clear it if `label` is None."""
    with database.write() as connection:
        system = system_repository.get_system(connection, kind, name)
        if not decision_log_repository.set_label(connection, system, decision_id, label):
            raise _make_decision_not_found_error()
    return {"decision_id": decision_id, "label": label}


def _make_decision_not_found_error() -> NotFound:
    return NotFound(
        "decision-not-records", "No such decision is kept here. It may have expired, or been erased."
    )


def _describe_record(record: DecisionRecord, members: Sequence[System]) -> KeptDecision:
    profiles: dict[str, KeptProfile] = {}
    for index, member in enumerate(members):
        profile = user_repository.decode_profile(record.profiles, index)
        sign = decode_matcher_settings(member.settings).sign
        profiles[member.name] = {
            "genuine": describe_moments(profile.genuine, sign),
            "impostor": describe_moments(profile.impostor, sign),
        }
    # `step_up` and `second_opinion` are defaults, which the stored JSON overrides.
    fields = {
        "decision_id": record.id,
        "at": format_precise_timestamp(record.timestamp),
        "key_id": record.key_id,
        "user_id": record.user_id,
        "policy": record.policy,
        "step_up": None,
        **msgspec.json.decode(record.attempt),
        "decision": record.decision,
        "calibration_id": record.calibration_id,
        "second_opinion": None,
        **msgspec.json.decode(record.answer),
        "label": record.label,
        "profiles": profiles,
    }
    return cast(KeptDecision, fields)


def _build_export_table(
    records: Sequence[DecisionRecord], member_measures: Mapping[str, Sequence[str]]
) -> pl.DataFrame:
    """Return a row for each record. `member_measures` has the measure names of each member.

    Each nested JSON field becomes a column, such as `scores.face`.
    """
    schema = {
        name: pl.Int64() if name in ("calibration_id", "key_id") else pl.String()
        for name in DecisionRecord._fields
        if name not in ("system_id", "profiles")
    }
    frame = pl.DataFrame({name: [getattr(record, name) for record in records] for name in schema}, schema)
    is_fusion = len(member_measures) > 1
    measure_types = {
        member: pl.Struct(dict.fromkeys(measure_names, pl.Float64))
        for member, measure_names in member_measures.items()
        if measure_names
    }
    attempt_types: dict[str, Any] = {"step_up": pl.String}
    float_types = dict.fromkeys(_FLOAT_FIELDS, pl.Float64)
    if is_fusion:
        attempt_types["scores"] = pl.Struct(dict.fromkeys(member_measures, pl.Float64))
    else:
        attempt_types["score"] = pl.Float64
        float_types["raw_threshold"] = pl.Float64
    if measure_types:
        attempt_types["measures"] = (
            pl.Struct(measure_types) if is_fusion else next(iter(measure_types.values()))
        )
    microseconds = pl.col("id").str.head(decision_log_repository.TIME_DIGITS).str.to_integer(base=16)
    attempt_fields = pl.col("attempt").str.json_decode(pl.Struct(attempt_types))
    decision_fields = pl.col("answer").str.json_decode(
        pl.Struct({"reason": pl.String, **float_types, "guarded": pl.Boolean})
    )
    frame = frame.select(
        pl.col("id").alias("decision_id"),
        pl.from_epoch(microseconds, "us").dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ").alias("at"),
        "user_id",
        "policy",
        attempt_fields,
        "decision",
        decision_fields,
        "calibration_id",
        "key_id",
        "label",
    ).unnest("attempt", "answer")
    while struct_columns := frame.select(pl.selectors.struct()).columns:
        frame = frame.unnest(struct_columns, separator=".")
    return frame
