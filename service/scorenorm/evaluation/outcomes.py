"""The decision on each trial of an evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scorenorm.calibration.model import CalibratedModel
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import ALL_ROWS, BoolArray, FloatArray, IndexArray
from scorenorm.data.profiles import Profile
from scorenorm.data.table import ScoreTable, validate_measure_names
from scorenorm.data.trials import Trials
from scorenorm.diagnostics import criteria, ranking
from scorenorm.errors import make_field_error
from scorenorm.metrics import heldout
from scorenorm.scoring import faults

# The (alpha, threshold) pairs of an expected performance curve, which are set on development scores.
EpcThresholds = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class TrialOutcomes:
    """The decision on each row of `table`.

    `trials` has the normalized scores, with -inf where there is none. `is_counted` marks the rows that count
    toward the error rates. `user_ratios` has each user's constrained F-norm ratio, or is empty if users are
    not ranked. `convert_threshold` converts a threshold on raw scores to the matcher's own units, and leaves
    any other unchanged.
    """

    table: ScoreTable
    trials: Trials
    accepted: BoolArray
    fault: IndexArray
    is_counted: BoolArray
    measures_used_count: int
    threshold: float
    epc: EpcThresholds
    user_ratios: FloatArray
    convert_threshold: Callable[[float], float]

    @classmethod
    def from_model(
        cls,
        model: CalibratedModel,
        settings: Sequence[MatcherSettings],
        profiles: Sequence[Profile],
        eval_table: ScoreTable,
    ) -> TrialOutcomes:
        """Decide the trials of `eval_table` with `model`.

        Each member's `profiles` must be without outliers, and have a row for each user of `eval_table`.
        """
        member_ratios = [
            criteria.compute_ratios(
                "constrained-f-norm-ratio", member_profiles, normalizer.population, normalizer.gamma
            )
            for normalizer, member_profiles in zip(model.scorer.normalizers, profiles, strict=True)
        ]
        _, user_indices = eval_table.encode_column("user_id")
        outcomes = cls._decide_table(model, settings, profiles, user_indices, eval_table)
        # In a fusion, a user is ranked by their best matcher.
        return replace(outcomes, epc=model.epc, user_ratios=np.fmax.reduce(member_ratios))

    @classmethod
    def from_held_out(
        cls, model: CalibratedModel, settings: MatcherSettings, table: ScoreTable
    ) -> TrialOutcomes:
        """Decide the scores that `model` was fitted to, each by a profile without its session or impostor."""
        outlier_limits = model.normalizer.outlier_limits
        trials = table.to_trials(outlier_limits.clip(settings.to_similarity(table.scores[0])))
        is_inlier = outlier_limits.compute_inlier_mask(trials, settings)
        inliers = trials.filter_rows(is_inlier)
        # One profile for each trial. An outlier is in no profile, so nothing is held out for it.
        columns = np.array(inliers.profiles.take(trials.user).columns)
        columns[:, is_inlier] = heldout.exclude_own_cluster(inliers, inliers.profiles, ALL_ROWS).columns
        # Holding out a user's only score leaves an empty profile, which falls back to the population.
        fallback_settings = settings.model_copy(update={"unknown_users": "population"})
        outcomes = cls._decide_table(
            model, [fallback_settings], [Profile.from_columns(columns)], np.arange(len(trials)), table
        )
        return replace(outcomes, is_counted=outcomes.fault != faults.TOO_GOOD)

    @classmethod
    def from_raw_scores(
        cls, table: ScoreTable, settings: MatcherSettings, threshold: float, epc: EpcThresholds
    ) -> TrialOutcomes:
        """Decide every trial by comparing its similarity with `threshold`, without profiles."""
        trials = table.to_trials(settings.to_similarity(table.scores[0]))
        return cls(
            table=table,
            trials=trials,
            accepted=trials.score > threshold,
            fault=np.zeros(len(trials), np.int8),
            is_counted=np.ones(len(trials), bool),
            measures_used_count=0,
            threshold=threshold,
            epc=epc,
            user_ratios=np.empty(0),
            convert_threshold=settings.to_raw_score,
        )

    @classmethod
    def _decide_table(
        cls,
        model: CalibratedModel,
        settings: Sequence[MatcherSettings],
        profiles: Sequence[Profile],
        profile_indices: IndexArray,
        table: ScoreTable,
    ) -> TrialOutcomes:
        """Decide each row of `table` by the row of `profiles` that `profile_indices` gives for it."""
        measures = [table.get_measures(index) for index in range(len(settings))]
        for member_measures, member_settings in zip(measures, settings, strict=True):
            validate_measure_names(member_measures, member_settings, "measures")
        result = model.decide_many(settings, profiles, profile_indices, table.scores, measures)
        methods = [normalizer.method for normalizer in model.scorer.normalizers]
        is_raw = methods == ["raw"] and not model.scorer.measures
        return cls(
            table=table,
            trials=table.to_trials(np.where(result.has_finite_threshold, result.normalized, -np.inf)),
            accepted=np.asarray(result.accepted),
            fault=np.asarray(result.fault),
            is_counted=np.asarray(result.is_enrolled),
            measures_used_count=int(np.sum(result.measures_used)),
            threshold=model.decision_rule.get_point(-1).threshold,
            epc=(),
            user_ratios=np.empty(0),
            convert_threshold=settings[0].to_raw_score if is_raw else float,
        )

    def exclude_weakest(self, count: int) -> tuple[BoolArray, int]:
        """Return a mask of the counted rows without the `count` weakest users, and the number excluded."""
        if count and not len(self.user_ratios):
            raise make_field_error(
                "exclude_weakest",
                "must be 0 unless users are ranked, which needs two files and a method other than raw, "
                f"got {count}",
            )
        excluded_users = ranking.find_weakest_users(self.user_ratios, count)
        if not len(excluded_users):
            return self.is_counted, 0
        is_included = self.is_counted & ~np.isin(self.trials.user, excluded_users, kind="table")
        if not is_included.any():
            raise make_field_error("exclude_weakest", f"must leave at least one user, got {count}")
        return is_included, len(excluded_users)
