"""Access to a matcher's registered scores, in the service's database or in the library's table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import BoolArray, FloatArray, IndexArray
from scorenorm.data.profiles import Profile
from scorenorm.data.table import ScoreTable
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials


class ScoreRows(NamedTuple):
    """A chunk of raw scores, as columns.

    `user` indexes the `users` argument of `ScoreSource.iter_rows`. A missing session or trial id is "".
    """

    user: IndexArray
    genuine: BoolArray
    score: FloatArray
    probe: IndexArray
    sessions: pl.Series
    trial_ids: pl.Series
    measures: Mapping[str, FloatArray]


class ScoreSource(ABC):
    """A matcher's registered scores. `profiles` has a row for each of `user_ids`, and includes outliers."""

    def __init__(self, settings: MatcherSettings, user_ids: Sequence[str], profiles: Profile) -> None:
        self.settings = settings
        self.user_ids = user_ids
        self.profiles = profiles

    @abstractmethod
    def iter_rows(
        self, users: IndexArray, *, include_sessions: bool = False, include_trial_ids: bool = False
    ) -> Iterator[ScoreRows]:
        """Yield the scores of `users` in order, in chunks that never split a user.

        `include_sessions` and `include_trial_ids` request those columns. `include_sessions` also requests the
        matcher's measures.
        """

    @abstractmethod
    def get_probe_ids(self, codes: Sequence[int]) -> dict[int, str]:
        """Return the probe id for each of `codes`, omitting unknown and erased impostors."""

    def recount_profiles(
        self,
        users: IndexArray,
        compute_profiles: Callable[[Trials], Profile] = lambda trials: trials.profiles,
    ) -> Profile:
        """Return all profiles, with those of `users` recomputed from their scores by `compute_profiles`.

        Subtracting an outlier from a profile instead would leave rounding errors.
        """
        if not len(users):
            return self.profiles
        columns = np.array(self.profiles.columns)
        columns[:, users] = Profile.create_empty(len(users)).columns
        for rows in self.iter_rows(users):
            chunk_users, user_indices = np.unique(rows.user, return_inverse=True)
            similarity = self.settings.to_similarity(rows.score)
            trials = Trials(user_indices, rows.genuine, similarity, rows.probe, len(chunk_users))
            columns[:, users[chunk_users]] = compute_profiles(trials).columns
        return Profile.from_columns(columns)


class TableScoreSource(ScoreSource):
    """The scores in a `ScoreTable`.

    `user_ids` must be sorted and include the table's users. Any others get empty profiles.
    """

    def __init__(self, settings: MatcherSettings, user_ids: Sequence[str], table: ScoreTable) -> None:
        table.validate_for_matcher(settings)
        self.table = table
        self._user_indices = table.get_user_indices(user_ids)
        self._rows_in_user_order = np.argsort(self._user_indices, kind="stable")
        similarity = settings.to_similarity(table.frame["score"].to_numpy())
        genuine = table.frame["genuine"].to_numpy()
        profiles = Profile.from_scores(self._user_indices, genuine, similarity, len(user_ids))
        super().__init__(settings, user_ids, profiles)

    def iter_rows(
        self, users: IndexArray, *, include_sessions: bool = False, include_trial_ids: bool = False
    ) -> Iterator[ScoreRows]:
        """Yield the scores of `users` as a single chunk."""
        is_selected = np.isin(self._user_indices, users, kind="table")
        rows = self._rows_in_user_order[is_selected[self._rows_in_user_order]]
        frame = self.table.frame[rows]
        probe_ids, probe_indices = self.table.encode_column("probe_id")
        probe_codes = np.append(np.arange(len(probe_ids)), UNKNOWN_SOURCE)  # Null has the last index.
        measures = self.table.get_measures()

        def get_text_column(name: str, is_requested: bool) -> pl.Series:
            if is_requested and name in frame.columns:
                return frame[name].cast(pl.String).fill_null("")
            return pl.repeat("", len(rows), dtype=pl.String, eager=True)

        yield ScoreRows(
            np.searchsorted(users, self._user_indices[rows]),
            frame["genuine"].to_numpy(),
            frame["score"].to_numpy(),
            probe_codes[probe_indices[rows]],
            get_text_column("session", include_sessions),
            get_text_column("trial_id", include_trial_ids),
            {
                name: measures.get(name, np.full(len(self._user_indices), np.nan))[rows]
                for name in self.settings.measures
            },
        )

    def get_probe_ids(self, codes: Sequence[int]) -> dict[int, str]:
        """Return the probe id for each of `codes` except `UNKNOWN_SOURCE`."""
        probe_ids, _ = self.table.encode_column("probe_id")
        return {code: probe_ids[code] for code in codes if code != UNKNOWN_SOURCE}
