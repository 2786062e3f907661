"""Decides a batch of attempts under one calibration."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
from cachetools import FIFOCache
from msgspec import UNSET

from scorenorm.calibration.model import CalibratedModel
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import look_up
from scorenorm.data.profiles import Profile
from scorenorm.data.trials import Trials
from scorenorm.diagnostics.health.findings import find_top_score_threshold
from scorenorm.errors import Conflict
from scorenorm.schemas.decisions import BASES
from scorenorm.scoring.member_masks import has_member
from scorenorm.scoring.outliers import OutlierLimits
from scorenorm.scoring.scorer import ScorerOutput
from scorenorm.server.calibrations import model_codec
from scorenorm.server.db.reader import AsyncReader, ProfileLookup, SystemDefinition
from scorenorm.server.scores import block_repository
from scorenorm.server.users import repository as user_repository
from scorenorm.server.verification.attempts import AttemptFields, build_scorer_input, extract_scores
from scorenorm.server.verification.decision import UNUSED_MEMBER, DecisionResult, MemberResult
from scorenorm.thresholds.decision_rule import OUTCOMES, RuleResult

# A model takes a few kilobytes.
MODEL_CACHE_SIZE = 256

# One member's encoded profiles, by user id.
type EncodedProfiles = dict[str, bytes]


class CachedModel(NamedTuple):
    """A decoded model, and the normalized score above which health counts an attempt as a top score."""

    model: CalibratedModel
    top_score_threshold: float


@dataclass(slots=True)
class ScoredBatch:
    """The decisions under one calibration, with what the traffic counts and the decision log need.

    `scores` and `encoded_profiles` have an item for each member. The other lists have one for each attempt.
    """

    calibration_id: int
    decisions: list[DecisionResult]
    scores: list[list[float | None]]
    threshold_members: Sequence[int]
    is_top_score: Sequence[bool]
    encoded_profiles: list[EncodedProfiles]


class BatchScorer:
    """Applies cached calibration models to the current profiles."""

    def __init__(self, reader: AsyncReader) -> None:
        self._reader = reader
        self.model_cache: FIFOCache[int, CachedModel] = FIFOCache(MODEL_CACHE_SIZE)

    async def score_attempts(
        self, lookup: ProfileLookup, calibration_id: int, attempts: Sequence[AttemptFields]
    ) -> ScoredBatch:
        """Decide `attempts` by their scores alone. Locks and step-up policies are left to the caller."""
        system = lookup.system
        user_ids = [attempt["user_id"] for attempt in attempts]
        model, top_score_threshold = self.model_cache.get(calibration_id) or await self._load_model(
            calibration_id
        )
        profiles, encoded_profiles = await self._load_profiles(lookup, model, user_ids)
        output = model.scorer.score(
            build_scorer_input(model.scorer, system.names, system.settings, profiles, attempts)
        )
        result = model.decision_rule.decide(output)
        return ScoredBatch(
            calibration_id,
            _build_decisions(system, model, calibration_id, user_ids, profiles, output, result),
            extract_scores(system.names, attempts),
            _to_list(output.threshold_members),
            _to_list(result.normalized > top_score_threshold),
            encoded_profiles,
        )

    async def select_matchers_to_capture(
        self, lookup: ProfileLookup, calibration_id: int, user_id: str
    ) -> list[str]:
        """Return the names of the fusion's matchers to capture for `user_id`, best first."""
        model, _ = self.model_cache.get(calibration_id) or await self._load_model(calibration_id)
        profiles, _ = await self._load_profiles(lookup, model, [user_id])
        indices = model.scorer.select_members_to_capture(lookup.system.settings, profiles)
        return [lookup.system.names[index] for index in indices]

    async def _load_model(self, calibration_id: int) -> CachedModel:
        row = await self._reader.fetch_calibration(calibration_id)
        if row is None:
            raise Conflict(
                "changed-meanwhile",
                f"Calibration {calibration_id} was deleted during the request. Try again.",
            )
        model_json, summary_json = row
        top_score_threshold, _ = find_top_score_threshold(msgspec.json.decode(summary_json))
        cached = CachedModel(model_codec.decode_model(model_json), top_score_threshold)
        self.model_cache[calibration_id] = cached
        return cached

    async def _load_profiles(
        self, lookup: ProfileLookup, model: CalibratedModel, user_ids: Sequence[str]
    ) -> tuple[list[Profile[Any]], list[EncodedProfiles]]:
        """Return each member's profiles without outliers, both decoded and encoded."""
        profiles, encoded_profiles = [], []
        for index, normalizer in enumerate(model.scorer.normalizers):
            encoded = lookup.moments[index]
            profile = _decode_profiles(encoded, user_ids)
            has_outliers = normalizer.outlier_limits.exceeds_limits(profile)
            if has_outliers is not False and np.any(has_outliers):
                encoded = encoded | await self._recount_profiles(
                    lookup.system.names[index],
                    sorted(set(itertools.compress(user_ids, _to_list(has_outliers)))),
                    lookup.system.settings[index],
                    normalizer.outlier_limits,
                )
                profile = _decode_profiles(encoded, user_ids)
            profiles.append(profile)
            encoded_profiles.append(encoded)
        return profiles, encoded_profiles

    async def _recount_profiles(
        self, matcher: str, user_ids: list[str], settings: MatcherSettings, outlier_limits: OutlierLimits
    ) -> EncodedProfiles:
        """Read the scores of `user_ids`, and compute their profiles without the outliers."""
        blocks = await self._reader.fetch_score_blocks(matcher, user_ids)
        user_indices, records = block_repository.unpack_records(blocks, user_ids)
        similarities = settings.to_similarity(records["score"])
        trials = Trials(user_indices, records["genuine"], similarities, user_indices, len(user_ids))
        profiles = outlier_limits.compute_filtered_profiles(trials, settings)
        return dict(zip(user_ids, user_repository.encode_profiles(profiles), strict=True))


def _build_decisions(
    system: SystemDefinition,
    model: CalibratedModel,
    calibration_id: int,
    user_ids: Sequence[str],
    profiles: Sequence[Profile[Any]],
    output: ScorerOutput[Any],
    result: RuleResult[Any],
) -> list[DecisionResult]:
    """Convert the columns of `output` and `result` to a record for each attempt."""
    details: Iterable[tuple[Any, Any, Any]]
    if len(system.names) > 1:
        member_results = _build_member_results(system.names, model, profiles, output)
        details = [(UNSET, UNSET, matchers) for matchers in member_results]
    else:
        raw_thresholds = system.settings[0].to_raw_score(output.normalization.denormalize(result.threshold))
        details = [
            (raw_threshold, BASES[label_count], UNSET) if is_used else (None, None, UNSET)
            for is_used, raw_threshold, label_count in _iter_rows(
                output.used_members, raw_thresholds, profiles[0].label_count
            )
        ]
    rows = _iter_rows(
        result.outcome_index,
        result.has_finite_threshold,
        result.normalized,
        result.threshold,
        result.guarded,
        result.measures_used,
    )
    decisions = []
    for user_id, row, (raw_threshold, basis, matchers) in zip(user_ids, rows, details, strict=True):
        outcome_index, has_finite_threshold, normalized_score, threshold, guarded, measures_used = row
        outcome, reason = OUTCOMES[outcome_index]
        decisions.append(
            DecisionResult(
                user_id=user_id,
                decision=outcome,
                reason=reason,
                normalized_score=normalized_score if has_finite_threshold else None,
                threshold=threshold if has_finite_threshold else None,
                guarded=guarded,
                calibration_id=calibration_id,
                raw_threshold=raw_threshold,
                basis=basis,
                matchers=matchers,
                measures_used=measures_used if model.scorer.measures else UNSET,
            )
        )
    return decisions


def _build_member_results(
    names: Sequence[str], model: CalibratedModel, profiles: Sequence[Profile[Any]], output: ScorerOutput[Any]
) -> list[dict[str, MemberResult]]:
    """Return each attempt's results by member name."""
    columns = []
    for index, profile in enumerate(profiles):
        rows = _iter_rows(
            has_member(output.used_members, index),
            output.member_scores[index],
            look_up(model.scorer.fusion.weights[index], output.weight_index),
            profile.label_count,
        )
        columns.append(
            [
                MemberResult(True, score, weight, BASES[label_count]) if is_used else UNUSED_MEMBER
                for is_used, score, weight, label_count in rows
            ]
        )
    return [dict(zip(names, results, strict=True)) for results in zip(*columns, strict=True)]


def _decode_profiles(encoded: EncodedProfiles, user_ids: Sequence[str]) -> Profile[Any]:
    """Return floats for one attempt and arrays for several. NumPy would be slower on a single value."""
    if len(user_ids) == 1:
        return user_repository.decode_profile(encoded.get(user_ids[0]))
    return user_repository.decode_profiles(map(encoded.get, user_ids))


def _to_list(column: Any) -> list[Any]:
    return column.tolist() if type(column) is np.ndarray else [column]


def _iter_rows(*columns: Any) -> Iterable[tuple[Any, ...]]:
    """Return a tuple for each attempt, from `columns` that are all arrays or all scalars."""
    if type(columns[0]) is np.ndarray:
        return zip(*[column.tolist() for column in columns], strict=True)
    return (columns,)
