"""Labelled scores as arrays, and the clusters within which they are correlated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from scorenorm.data.numeric import ALL_ROWS, BoolArray, FloatArray, IndexArray, RowSelector, create_seeded_rng
from scorenorm.data.profiles import Moments, Profile
from scorenorm.data.statistics import assign_folds_in_order, compute_stride, select_random_users

UNKNOWN_SOURCE = -1


@dataclass(frozen=True)
class LabelTrials:
    """The row indices, users and probes of one label's trials. `probe` is None for genuine trials."""

    rows: IndexArray
    user: IndexArray
    probe: IndexArray | None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def counts_by_user(self) -> IndexArray:
        """The number of trials for each user index."""
        return np.bincount(self.user)

    @cached_property
    def counts_by_probe(self) -> IndexArray:
        """The number of trials for each probe code. It is empty if no probe is known."""
        return np.empty(0, np.int64) if self.probe is None else np.bincount(self.probe - UNKNOWN_SOURCE)[1:]


@dataclass(frozen=True)
class Trials:
    """Labelled similarities as columns, with a row for each trial.

    `user` is an index below `user_count`. `source` is the code of a genuine score's session or of an impostor
    score's probe, or `UNKNOWN_SOURCE`. A missing measure is NaN.
    """

    user: IndexArray
    genuine: BoolArray
    score: FloatArray
    source: IndexArray
    user_count: int
    measures: Mapping[str, FloatArray] = field(default_factory=dict)
    # It doesn't depend on the scores, so the copies that `with_scores` returns share it.
    _label_cache: dict[bool, LabelTrials] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.score)

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of genuine and of impostor trials."""
        genuine_count = int(np.count_nonzero(self.genuine))
        return genuine_count, len(self) - genuine_count

    def take(self, rows: RowSelector) -> Trials:
        """Return the trials that `rows` selects. User indices don't change."""
        if rows is ALL_ROWS:
            return self
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)  # Convert the mask once, not once per column.
        measures = {name: values[rows] for name, values in self.measures.items()}
        return Trials(
            self.user[rows],
            self.genuine[rows],
            self.score[rows],
            self.source[rows],
            self.user_count,
            measures,
        )

    def filter_rows(self, mask: BoolArray) -> Trials:
        """Return the trials for which `mask` is true, without a copy if that is all of them."""
        return self if mask.all() else self.take(mask)

    def filter_range(self, low: float, high: float) -> Trials:
        """Return the trials whose score is from `low` to `high`, inclusive."""
        return self.filter_rows((self.score >= low) & (self.score <= high))

    def with_scores(self, score: FloatArray) -> Trials:
        """Return the same trials with their scores replaced by `score`."""
        trials = Trials(self.user, self.genuine, score, self.source, self.user_count, self.measures)
        object.__setattr__(trials, "_label_cache", self._label_cache)
        return trials

    @property
    def genuine_trials(self) -> LabelTrials:
        """The rows and users of the genuine trials."""
        return self._get_label_trials(is_genuine=True)

    @property
    def impostor_trials(self) -> LabelTrials:
        """The rows, users and probes of the impostor trials."""
        return self._get_label_trials(is_genuine=False)

    def _get_label_trials(self, *, is_genuine: bool) -> LabelTrials:
        if is_genuine not in self._label_cache:
            rows = np.flatnonzero(self.genuine == is_genuine)
            probe = None if is_genuine else self.source[rows]
            self._label_cache[is_genuine] = LabelTrials(rows, self.user[rows], probe)
        return self._label_cache[is_genuine]

    def sample_users(self, size: int) -> BoolArray:
        """Return a mask of all trials of randomly drawn users, who have about `size` trials in total."""
        return select_random_users(np.bincount(self.user, minlength=self.user_count), size)[self.user]

    def sample_rows_per_label(self, size: int) -> IndexArray:
        """Return the indices of at most `size` trials of each label, at evenly spaced ranks of its scores.

        The selected trials don't depend on the row order.
        """
        samples = []
        for label_mask in (self.genuine, ~self.genuine):
            rows = np.flatnonzero(label_mask)
            if len(rows) > size:
                rows = rows[np.lexsort((self.user[rows], self.score[rows]))]
            stride = compute_stride(len(rows), size)
            samples.append(rows[stride // 2 :: stride])
        return np.concatenate(samples)

    @cached_property
    def profiles(self) -> Profile:
        """Each user's profile, computed from these trials."""
        return Profile.from_scores(self.user, self.genuine, self.score, self.user_count)

    @cached_property
    def is_single_session(self) -> BoolArray:
        """A mask of the genuine trials of users who have several, all with the same session code."""
        session_codes = Moments.from_groups(
            self.user[self.genuine], self.source[self.genuine].astype(float), self.user_count
        )
        has_single_session: BoolArray = (session_codes.low == session_codes.high) & (session_codes.n > 1)
        return self.genuine & has_single_session[self.user]

    @cached_property
    def cluster(self) -> IndexArray:
        """Each trial's cluster index. The trials of a cluster are held out together.

        A cluster is one session of a user, or one impostor's trials against a user. A trial whose source is
        unknown, or is the user's only session, is a cluster by itself.
        """
        is_grouped = (self.source != UNKNOWN_SOURCE) & ~self.is_single_session
        user_label_key = 2 * self.user[is_grouped].astype(np.int64) + self.genuine[is_grouped]
        keys, inverse = np.unique(user_label_key << 32 | self.source[is_grouped], return_inverse=True)
        cluster: IndexArray = np.cumsum(~is_grouped) + (len(keys) - 1)
        cluster[is_grouped] = inverse
        return cluster

    @cached_property
    def cluster_moments(self) -> Moments:
        """The moments of each cluster's scores."""
        return Moments.from_groups(self.cluster, self.score, int(self.cluster.max(initial=-1)) + 1)

    @cached_property
    def cluster_means(self) -> Trials:
        """One trial for each cluster, whose score is the cluster's mean."""
        representative_rows = np.empty(len(self.cluster_moments.n), np.int64)
        representative_rows[self.cluster] = np.arange(len(self))
        return self.take(representative_rows).with_scores(self.cluster_moments.mean)

    def assign_folds(self, fold_count: int) -> IndexArray:
        """Return each trial's fold. Whole clusters are assigned at random, stratified by user and label.

        The assignment doesn't depend on the row order.
        """
        clusters = self.cluster_means
        sorted_order = np.lexsort((clusters.score, clusters.genuine, clusters.user))
        stratum = 2 * clusters.user[sorted_order] + clusters.genuine[sorted_order]
        shuffled_order = sorted_order[np.lexsort((create_seeded_rng().random(len(sorted_order)), stratum))]
        return assign_folds_in_order(shuffled_order, fold_count)[self.cluster]
