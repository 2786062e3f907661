"""Implements `ScoreSource` for the scores in the database."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from sqlalchemy import Connection

from scorenorm.data.numeric import IndexArray
from scorenorm.data.profiles import Profile
from scorenorm.data.score_source import ScoreRows, ScoreSource
from scorenorm.data.table import get_measure_column
from scorenorm.server.scores import block_repository, probe_repository
from scorenorm.server.systems.repository import System, decode_matcher_settings
from scorenorm.server.users import repository as user_repository


class DatabaseScoreSource(ScoreSource):
    """A matcher's stored scores. An instance is valid only during the transaction of its connection.

    Scores are read from the batches whose id is at least `min_batch_id`.
    """

    min_batch_id = 0

    def __init__(
        self, connection: Connection, matcher: System, user_ids: Sequence[str], profiles: Profile
    ) -> None:
        super().__init__(decode_matcher_settings(matcher.settings), user_ids, profiles)
        self.connection = connection
        self.matcher = matcher

    @classmethod
    def load(
        cls, connection: Connection, matcher: System, user_ids: Sequence[str] | None = None
    ) -> DatabaseScoreSource:
        """Load the profiles of `user_ids`, or of all users if that is None, and return their source."""
        if user_ids is None:
            return cls(connection, matcher, *user_repository.list_profiles(connection, matcher))
        return cls(connection, matcher, user_ids, user_repository.get_profiles(connection, matcher, user_ids))

    def iter_blocks(
        self, users: IndexArray, *, include_sessions: bool = False, include_trial_ids: bool = False
    ) -> Iterator[block_repository.BlockScores]:
        """Yield the scores of the users at the indices `users`, with batch ids, in chunks of whole users.

        With `include_sessions`, the matcher's measures are read too.
        """
        return block_repository.read_scores(
            self.connection,
            self.matcher,
            [self.user_ids[index] for index in users.tolist()],
            self.profiles.take(users).counts,
            include_sessions=include_sessions,
            include_trial_ids=include_trial_ids,
            measure_names=self.settings.measures if include_sessions else (),
            min_batch_id=self.min_batch_id,
        )

    def iter_rows(
        self, users: IndexArray, *, include_sessions: bool = False, include_trial_ids: bool = False
    ) -> Iterator[ScoreRows]:
        """Yield the chunks of `iter_blocks` as `ScoreRows`."""
        for chunk in self.iter_blocks(
            users, include_sessions=include_sessions, include_trial_ids=include_trial_ids
        ):
            yield ScoreRows(
                chunk.user_indices,
                chunk.records["genuine"],
                chunk.records["score"],
                chunk.records["probe"],
                chunk.sessions,
                chunk.trial_ids,
                chunk.measures,
            )

    def read_frames(self) -> Iterator[pl.DataFrame]:
        """Yield all scores with the columns of a `ScoreTable`, in chunks of whole users."""
        user_ids = pl.Series(self.user_ids, dtype=pl.String)
        for rows in self.iter_rows(np.arange(len(user_ids)), include_sessions=True, include_trial_ids=True):
            codes, code_indices = np.unique(rows.probe, return_inverse=True)
            probe_id_by_code = self.get_probe_ids(codes.tolist())
            probe_ids = pl.Series([probe_id_by_code.get(code) for code in codes.tolist()], dtype=pl.String)
            columns = {
                "user_id": user_ids.gather(rows.user),
                "genuine": rows.genuine,
                "score": rows.score,
                "probe_id": probe_ids.gather(code_indices),
                "session": rows.sessions.replace("", None),
                "trial_id": rows.trial_ids.replace("", None),
            }
            measures = {
                get_measure_column(name): pl.Series(values, nan_to_null=True)
                for name, values in rows.measures.items()
            }
            # Database format 0001 allowed an impostor score whose `probe_id` equals its `user_id`.
            is_self_impostor = ~pl.col("genuine") & (pl.col("probe_id") == pl.col("user_id"))
            yield pl.DataFrame(columns | measures).with_columns(
                probe_id=pl.when(is_self_impostor).then(None).otherwise("probe_id")
            )

    def get_probe_ids(self, codes: Sequence[int]) -> dict[int, str]:
        """Return the probe id of each of `codes`, omitting the codes of erased impostors."""
        return probe_repository.get_probe_ids(self.connection, self.matcher, codes)
