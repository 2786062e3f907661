"""Replays logged decisions under a calibration, with each user's profile as of the decision."""

from collections.abc import Sequence

import msgspec
import numpy as np
from pydantic import AwareDatetime, Field
from sqlalchemy import Connection

from scorenorm.calibration.model import CalibratedModel
from scorenorm.data.numeric import BoolArray, IndexArray
from scorenorm.data.profiles import Profile
from scorenorm.data.validation import Name, RequestModel
from scorenorm.errors import make_field_error
from scorenorm.options import DEFAULT_POLICY
from scorenorm.schemas.decision_log import Changes, Replay
from scorenorm.schemas.systems import Kind
from scorenorm.scoring.outliers import OutlierLimits
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.db.database import Database
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.decision_log.repository import DecisionFilter, DecisionRecord
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System, decode_matcher_settings
from scorenorm.server.users import repository as user_repository
from scorenorm.server.verification.attempts import build_scorer_input

_LABEL_INDICES = {None: 0, "genuine": 1, "impostor": 2}


class ReplayQuery(RequestModel):
    """Selects the decisions to replay."""

    policy: Name = Field(default=DEFAULT_POLICY, description="The policy whose decisions are replayed.")
    since: AwareDatetime | None = Field(
        default=None, description="The earliest time to include, with a time zone."
    )


def replay_decisions(
    database: Database, kind: Kind, name: str, calibration_id: int, query: ReplayQuery
) -> Replay:
    """Count the logged attempts that `calibration_id` would accept, in total and by label.

    Attempts on locked accounts are excluded, because no threshold decided them.
    """
    # The axes are the label, whether the attempt was accepted, and whether the replay accepts it.
    counts = np.zeros((len(_LABEL_INDICES), 2, 2), int)
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        members = system_repository.list_members(connection, system)
        _, model = calibration_repository.get_model(connection, system, calibration_id)
        since = query.since.timestamp() if query.since else None
        decision_filter = DecisionFilter(policy=query.policy, since=since)
        for page in decision_log_repository.iter_record_pages(connection, system, decision_filter):
            records = [record for record in page if record.decision != "locked"]
            if records:
                label_indices = np.array([_LABEL_INDICES[record.label] for record in records])
                was_accepted = np.array([record.decision == "accept" for record in records])
                is_accepted = _replay_records(connection, model, members, records)
                flat_indices = 4 * label_indices + 2 * was_accepted + is_accepted
                counts += np.bincount(flat_indices, minlength=counts.size).reshape(counts.shape)
    if not counts.any() and query.policy not in {DEFAULT_POLICY, *system.active_calibrations}:
        raise make_field_error("policy", f"the {kind} has no policy '{query.policy}'")
    genuine_counts = counts[_LABEL_INDICES["genuine"]]
    genuine = _summarize_changes(genuine_counts)
    impostor = _summarize_changes(counts[_LABEL_INDICES["impostor"]])
    return {
        "calibration_id": calibration_id,
        "policy": query.policy,
        **_summarize_changes(counts.sum(axis=0)),
        "genuine": genuine,
        "impostor": impostor,
        "fmr": impostor["would_accept"] / impostor["decisions"] if impostor["decisions"] else None,
        "fnmr": int(genuine_counts[:, 0].sum()) / genuine["decisions"] if genuine["decisions"] else None,
    }


def _replay_records(
    connection: Connection,
    model: CalibratedModel,
    members: Sequence[System],
    records: Sequence[DecisionRecord],
) -> BoolArray:
    """Return whether `model` accepts each record's attempt."""
    attempts_json = ",".join([record.attempt for record in records])
    attempts = msgspec.json.decode(f"[{attempts_json}]")
    names = [member.name for member in members]
    logged_profiles = user_repository.decode_member_profiles(
        [record.profiles for record in records], len(members)
    )
    profiles = [
        _replace_outlier_profiles(connection, member, normalizer.outlier_limits, profile, records)
        for member, normalizer, profile in zip(
            members, model.scorer.normalizers, logged_profiles, strict=True
        )
    ]
    settings = [decode_matcher_settings(member.settings) for member in members]
    result = model.decide(build_scorer_input(model.scorer, names, settings, profiles, attempts))
    return np.asarray(result.accepted)


def _replace_outlier_profiles(
    connection: Connection,
    member: System,
    outlier_limits: OutlierLimits,
    logged_profiles: Profile,
    records: Sequence[DecisionRecord],
) -> Profile:
    """Replace each logged profile that exceeds `outlier_limits` with the user's current filtered profile.

    Such a profile includes a score that is an outlier only under the replayed calibration.
    """
    outlier_indices = np.flatnonzero(outlier_limits.exceeds_limits(logged_profiles))
    if not len(outlier_indices):
        return logged_profiles
    record_user_ids = np.array([record.user_id for record in records], np.object_)
    user_ids, user_indices = np.unique(record_user_ids[outlier_indices], return_inverse=True)
    source = DatabaseScoreSource.load(connection, member, user_ids.tolist())
    current_profiles = outlier_limits.load_inlier_profiles(source)
    columns = np.array(logged_profiles.columns)
    columns[:, outlier_indices] = current_profiles.take(user_indices).columns
    return Profile.from_columns(columns)


def _summarize_changes(counts: IndexArray) -> Changes:
    """Summarize `counts`, which is indexed by [was accepted, would be accepted]."""
    return {
        "decisions": int(counts.sum()),
        "accepted": int(counts[1].sum()),
        "would_accept": int(counts[:, 1].sum()),
        "newly_accepted": int(counts[0, 1]),
        "newly_rejected": int(counts[1, 0]),
    }
