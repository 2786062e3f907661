"""The result of a calibration: every parameter that its decisions depend on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import BLOCK_SIZE, FloatArray, FloatOrArray, IndexArray
from scorenorm.data.profiles import Profile
from scorenorm.errors import make_too_little_data_error
from scorenorm.metrics.risk import RiskModel
from scorenorm.scoring.normalization import Normalizer
from scorenorm.scoring.scorer import Scorer, ScorerInput
from scorenorm.thresholds.decision_rule import DecisionRule, OperatingPoint, RuleResult


@dataclass(frozen=True)
class CalibratedModel:
    """A scorer and its decision rule.

    `risk` is None for a fusion, or if there were too few scores. `epc` pairs each weight of the expected
    performance curve (EPC) with its best threshold.
    """

    scorer: Scorer
    decision_rule: DecisionRule
    risk: RiskModel | None
    epc: tuple[tuple[float, float], ...]

    def decide(self, attempt: ScorerInput[FloatOrArray]) -> RuleResult[FloatOrArray]:
        """Score `attempt` and apply the decision rule."""
        return self.decision_rule.decide(self.scorer.score(attempt))

    def decide_many(
        self,
        settings: Sequence[MatcherSettings],
        profiles: Sequence[Profile],
        user_indices: IndexArray,
        scores: FloatArray,
        measures: Sequence[Mapping[str, FloatArray]] = (),
    ) -> RuleResult:
        """Decide many attempts, in blocks of `BLOCK_SIZE`.

        `user_indices` has each attempt's row in `profiles`. `scores` has a row for each member, with NaN for
        a missing score.
        """
        block_columns = []
        for start in range(0, len(user_indices) or 1, BLOCK_SIZE):  # Without attempts, one empty block.
            block = slice(start, start + BLOCK_SIZE)
            block_users = user_indices[block]
            attempts = ScorerInput(
                settings,
                [member_profiles.take(block_users) for member_profiles in profiles],
                list(scores[:, block]),
                [
                    {name: values[block] for name, values in member_measures.items()}
                    for member_measures in measures
                ],
            )
            result = self.decide(attempts)
            block_columns.append([getattr(result, field.name) for field in fields(RuleResult)])
        return RuleResult(*map(np.concatenate, zip(*block_columns, strict=True)))

    def decide_best_scores(
        self, settings: Sequence[MatcherSettings], profiles: Sequence[Profile]
    ) -> RuleResult:
        """Return each user's decision for the best valid score from every member, with mean measures."""
        members = zip(self.scorer.normalizers, settings, profiles, strict=True)
        best_scores = []
        for normalizer, member_settings, member_profiles in members:
            best_score = normalizer.outlier_limits.get_best_valid_score(member_settings)
            best_scores.append(np.full(len(member_profiles.genuine.n), best_score))
        mean_measures = [weights.mean_values if weights else {} for weights in self.scorer.measures]
        return self.decide(ScorerInput(settings, profiles, best_scores, mean_measures))

    @property
    def normalizer(self) -> Normalizer:
        """A matcher's only normalizer. It raises `ValueError` for a fusion."""
        (normalizer,) = self.scorer.normalizers
        return normalizer

    @property
    def base_operating_point(self) -> OperatingPoint:
        """The operating point for an attempt that has all scores and no measures."""
        return self.decision_rule.get_point(self.scorer.all_members)

    def compute_similarity_thresholds(self, profiles: Profile) -> FloatArray:
        """Return each user's threshold as a similarity, for a matcher's attempts without measures."""
        normalization = self.normalizer.compute_normalization(profiles)
        return normalization.denormalize(self.base_operating_point.compute_user_threshold(normalization))

    def predict_user_rates(self, profiles: Profile) -> tuple[FloatArray, FloatArray]:
        """Return each user's predicted FMR and FNMR under a matcher's model."""
        if self.risk is None:
            raise make_too_little_data_error(
                "The calibration had too few scores to predict error rates. Calibrate with more scores."
            )
        return self.risk.predict(
            profiles, self.normalizer.population, self.compute_similarity_thresholds(profiles)
        )
