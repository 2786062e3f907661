"""Reads registered scores as trials: all of them or, above a size limit, a seeded sample of users."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from scorenorm.data.numeric import ALL_ROWS, BoolArray, FloatArray, IndexArray, RowSelector, create_seeded_rng
from scorenorm.data.score_source import ScoreSource
from scorenorm.data.statistics import select_random_users
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials

# Enough to estimate the variation between users within a few percent. If this many users have too many
# scores, each user's scores are subsampled.
MIN_SAMPLED_USERS = 1_000


@dataclass(frozen=True)
class UserSample:
    """The sorted indices of the users to read, and about how many scores of a label to keep per user."""

    users: IndexArray
    max_scores_per_label: float

    @classmethod
    def from_counts(cls, score_counts: FloatArray, size: int) -> UserSample:
        """Draw a sample of about `size` scores, given each user's number of scores."""
        users = np.flatnonzero(select_random_users(score_counts, size, MIN_SAMPLED_USERS))
        sorted_counts = np.sort(score_counts[users])
        # For each position: the per-user quota that makes the total `size`, if earlier users keep all scores.
        remaining_user_counts = np.arange(len(sorted_counts), 0, -1)
        quotas = (size - np.cumsum(sorted_counts) + sorted_counts) / remaining_user_counts
        binding_quotas = quotas[quotas < sorted_counts]
        return cls(users, float(binding_quotas[0]) if len(binding_quotas) else np.inf)

    def read_trials(
        self, score_source: ScoreSource, *, by_trial_id: bool = False
    ) -> tuple[Trials, pl.Series]:
        """Return the sampled trials, and their trial ids, which are empty unless `by_trial_id` is set.

        `by_trial_id` also subsamples by a hash of the trial id, so that every matcher keeps the same trials.
        """
        settings = score_source.settings
        genuine_counts, impostor_counts = (moments.n[self.users] for moments in score_source.profiles)
        # Each list starts with an empty chunk, so that it can be concatenated even if there are no rows.
        chunks: list[tuple[IndexArray, BoolArray, FloatArray, IndexArray]] = [
            (np.empty(0, np.int64), np.empty(0, bool), np.empty(0), np.empty(0, np.int64))
        ]
        measure_chunks: dict[str, list[FloatArray]] = {name: [np.empty(0)] for name in settings.measures}
        trial_id_chunks = [pl.Series(dtype=pl.String)]
        rng = create_seeded_rng()
        for rows in score_source.iter_rows(self.users, include_sessions=True, include_trial_ids=by_trial_id):
            source = rows.probe.astype(np.int64)
            source[rows.genuine] = _hash_sessions(rows.sessions.filter(rows.genuine))
            selection: RowSelector = ALL_ROWS
            if self.max_scores_per_label < np.inf:
                label_counts = np.where(rows.genuine, genuine_counts[rows.user], impostor_counts[rows.user])
                if by_trial_id:
                    uniform_draws = rows.trial_ids.hash().to_numpy() / 2.0**64
                else:
                    uniform_draws = rng.random(len(label_counts))
                selection = np.flatnonzero(uniform_draws * label_counts < self.max_scores_per_label)
            similarity = settings.to_similarity(rows.score[selection])
            chunks.append((rows.user[selection], rows.genuine[selection], similarity, source[selection]))
            for name, values in rows.measures.items():
                measure_chunks[name].append(values[selection])
            if by_trial_id:
                trial_id_chunks.append(rows.trial_ids.replace("", None)[selection])
        user, genuine, score, source = map(np.concatenate, zip(*chunks, strict=True))
        measures = {name: np.concatenate(arrays) for name, arrays in measure_chunks.items()}
        return Trials(user, genuine, score, source, len(self.users), measures), pl.concat(trial_id_chunks)


def _hash_sessions(sessions: pl.Series) -> IndexArray:
    """Return a 31-bit code for each session, or `UNKNOWN_SOURCE` for an empty one.

    Sessions are compared only within a user, so collisions are negligible.
    """
    codes = (sessions.hash().to_numpy() >> 33).astype(np.int64)
    return np.where((sessions == "").to_numpy(), UNKNOWN_SOURCE, codes)
