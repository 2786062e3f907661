"""Synthetic users with known score distributions, for the demo, the tests and the benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from scorenorm.data.numeric import FloatArray, create_seeded_rng
from scorenorm.data.trials import Trials

SCORES_PER_SESSION = 5
# The standard deviation that measures add to a score. It equals a typical user's within-user deviation.
MEASURE_EFFECT_STD = 0.07


@dataclass(frozen=True)
class SyntheticUsers:
    """The true mean and standard deviation of each user's Gaussian genuine and impostor scores.

    `session_share` is the fraction of the genuine variance that a session's scores have in common.
    `impostor_share` is the fraction of the impostor variance that an impostor's scores have in common.
    """

    genuine_mean: FloatArray
    genuine_std: FloatArray
    impostor_mean: FloatArray
    impostor_std: FloatArray
    session_share: float = 0.2
    impostor_share: float = 0.05

    @classmethod
    def draw(cls, rng: np.random.Generator, user_count: int, heterogeneity: float = 1.0) -> SyntheticUsers:
        """Draw random users. `heterogeneity` scales their differences, and 0 makes them identical."""
        return cls(
            rng.normal(0.72, 0.06 * heterogeneity, user_count),
            0.07 * rng.lognormal(0, 0.2 * heterogeneity, user_count),
            rng.normal(0.3, 0.05 * heterogeneity, user_count),
            0.07 * rng.lognormal(0, 0.2 * heterogeneity, user_count),
        )

    def draw_trials(
        self,
        rng: np.random.Generator,
        genuine_per_user: int,
        impostor_per_user: int,
        distinct_impostor_count: int = 500,
    ) -> Trials:
        """Draw scores of both labels for every user.

        The row order and the impostors don't depend on `rng`, so that several matchers' trials align.
        """
        user_count = len(self.genuine_mean)
        scores_per_user = genuine_per_user + impostor_per_user
        layout_rng = create_seeded_rng()
        user, index_in_user = np.divmod(layout_rng.permutation(user_count * scores_per_user), scores_per_user)
        is_genuine = index_in_user < genuine_per_user
        mean = np.where(is_genuine, self.genuine_mean[user], self.impostor_mean[user])
        std = np.where(is_genuine, self.genuine_std[user], self.impostor_std[user])
        probe = layout_rng.integers(distinct_impostor_count, size=len(user))
        source = np.where(is_genuine, index_in_user // SCORES_PER_SESSION, probe)

        # There is one random effect for each impostor, followed by one for each session of each user.
        sessions_per_user = genuine_per_user // SCORES_PER_SESSION + 1
        effect_index = np.where(
            is_genuine, distinct_impostor_count + user * sessions_per_user + source, source
        )
        random_effect = rng.normal(size=distinct_impostor_count + user_count * sessions_per_user)[
            effect_index
        ]
        share = np.where(is_genuine, self.session_share, self.impostor_share)
        z_score = np.sqrt(share) * random_effect + np.sqrt(1 - share) * rng.normal(size=len(user))
        return Trials(user, is_genuine, np.round(mean + std * z_score, 6), source, user_count)


def add_synthetic_measures(trials: Trials, rng: np.random.Generator, names: Sequence[str]) -> Trials:
    """Return `trials` with a standard normal measure for each name, which shifts scores of both labels."""
    measures = {name: rng.normal(size=len(trials)).round(4) for name in names}
    shift = MEASURE_EFFECT_STD * np.sum(list(measures.values()), axis=0) / np.sqrt(len(names))
    return replace(trials, score=(trials.score + shift).round(6), measures=measures)
