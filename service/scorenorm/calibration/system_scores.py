"""The scores that a matcher or a fusion is calibrated on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from scorenorm.calibration.request import CalibrationRequest
from scorenorm.data import alignment
from scorenorm.data.matchers import FusionSettings
from scorenorm.data.numeric import ALL_ROWS, IndexArray, RowSelector
from scorenorm.data.sampling import UserSample
from scorenorm.data.score_source import ScoreSource
from scorenorm.data.trials import Trials
from scorenorm.errors import make_too_little_data_error, prefix_errors
from scorenorm.metrics import heldout
from scorenorm.scoring.development_set import DevelopmentSet
from scorenorm.scoring.member_masks import list_member_indices

# A label's only score defines the population, so it can't be held out.
MIN_SCORES_PER_LABEL = 2
# Two for each fold that a fusion's weights are fitted on.
MIN_ALIGNED_TRIALS_PER_LABEL = 10
# The number of flagged users that a calibration lists, over all members.
MAX_FLAGGED_USERS = 1_000


@dataclass(frozen=True)
class SystemScores:
    """The development set of each member. A matcher has one member, and no `fusion`.

    `rows[index]` selects the trials of that member that are aligned across all members.
    """

    members: Sequence[DevelopmentSet]
    rows: Sequence[RowSelector] = (ALL_ROWS,)
    fusion: FusionSettings | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def load(
        cls, score_sources: Sequence[ScoreSource], request: CalibrationRequest, fusion: FusionSettings | None
    ) -> SystemScores:
        """Load and align one sample of users from `score_sources`, which must have equal `user_ids`."""
        # The axes are member, label and user.
        counts = np.array([[moments.n for moments in source.profiles] for source in score_sources])
        genuine_count, impostor_count = counts.sum(axis=(0, 2))
        size_per_member = request.choose_sample_size(genuine_count, impostor_count) // len(score_sources)
        sample = UserSample.from_counts(counts.sum(axis=1).max(axis=0), size_per_member)
        members, trial_ids = zip(
            *(
                DevelopmentSet.load(source, sample, by_trial_id=fusion is not None)
                for source in score_sources
            ),
            strict=True,
        )
        user_count = len(score_sources[0].user_ids)
        notes: tuple[str, ...] = ()
        if len(sample.users) < user_count or sample.max_scores_per_label < np.inf:
            note = (
                f"The threshold and estimates come from a seeded sample of {len(members[0].trials):,} "
                f"scores, of {len(sample.users):,} of the {user_count:,} users."
            )
            notes = (note,)
        if not fusion:
            return cls(members, notes=notes)
        member_trials, rows = alignment.align_trials(
            score_sources, [member.trials for member in members], trial_ids
        )
        aligned_members = [
            replace(member, trials=trials) for member, trials in zip(members, member_trials, strict=True)
        ]
        return cls(aligned_members, rows, fusion, notes)

    @cached_property
    def trials(self) -> Trials:
        """The aligned trials. A fusion's scores are all 0, so that no result depends on the member order."""
        trials = self.members[0].trials.take(self.rows[0])
        return trials.with_scores(np.zeros(len(trials))) if self.fusion else trials

    @cached_property
    def raw_held_out(self) -> heldout.HeldOutScores:
        """A matcher's scores without normalization, with its failed comparisons."""
        return replace(heldout.wrap_raw_scores(self.trials), failed_users=self.get_failed_users())

    def get_failed_users(self, subset: int | None = None) -> IndexArray:
        """Return the user of each genuine trial that failed in any member, or in any member of `subset`."""
        indices = list_member_indices(subset) if subset else range(len(self.members))
        failures = pl.concat(self.members[index].failures for index in indices)
        if self.fusion:
            failures = failures.drop_nulls().unique()
        return failures["user"].sort().to_numpy()

    @property
    def names(self) -> Sequence[str]:
        """The members' names. A matcher's only member has the empty name."""
        return self.fusion.matchers if self.fusion else [""]

    @property
    def unaligned_count(self) -> int:
        """The number of trials that are not aligned, in the member that has the most."""
        return max(len(member.trials) for member in self.members) - len(self.trials)

    @property
    def is_trained(self) -> bool:
        """Whether the system is a fusion whose weights are fitted."""
        return self.fusion is not None and self.fusion.rule == "trained"

    def iter_flagged_users(self, user_ids: Sequence[str]) -> Iterator[tuple[int, str, str]]:
        """Yield the member index, user id and reason for users with an outlier or a constant template."""
        max_users_per_member = MAX_FLAGGED_USERS // len(self.members)
        for member_index, member in enumerate(self.members):
            for user in np.flatnonzero(member.is_flagged)[:max_users_per_member].tolist():
                reason = member.population.outlier_limits.get_flag_reason(member.profiles.get_user(user))
                yield member_index, user_ids[user], reason

    def validate(self, *, is_fixed_target: bool) -> None:
        """Raise `Invalid` unless the scores support a calibration."""
        for name, member in zip(self.names, self.members, strict=True):
            with prefix_errors(name):
                member.validate(is_fixed_target=is_fixed_target)
        if is_fixed_target and not self.is_trained:
            required_count = 1
        elif self.fusion:
            required_count = MIN_ALIGNED_TRIALS_PER_LABEL
        else:
            required_count = MIN_SCORES_PER_LABEL
        genuine_count, impostor_count = self.trials.counts
        if min(genuine_count, impostor_count) >= required_count:
            return
        if self.fusion:
            raise make_too_little_data_error(
                f"Only {genuine_count:,} genuine and {impostor_count:,} impostor trials align across all the "
                f"matchers, and {self.unaligned_count:,} don't; {required_count} of each are needed. Give "
                "each trial's scores under the same user_id, label, trial_id and probe_id with every matcher."
            )
        raise make_too_little_data_error(
            f"This target needs at least {required_count} scores of each label, and there are "
            f"{genuine_count:,} genuine and {impostor_count:,} impostor. Add more, or use a fixed target."
        )
