"""Finds the trials that all of a fusion's members scored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from scorenorm.data.numeric import IndexArray
from scorenorm.data.score_source import ScoreSource
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials

JOIN_KEY = ["user", "genuine", "trial"]


def align_trials(
    score_sources: Sequence[ScoreSource], member_trials: Sequence[Trials], trial_ids: Sequence[pl.Series]
) -> tuple[list[Trials], list[IndexArray]]:
    """Return each member's trials, and its row indices of the aligned trials, in a common order.

    A trial aligns if every member has it exactly once, and no two members name different probes for it.
    A probe or session that any member has for an aligned trial is copied to all members.
    """
    member_rows = _join_rows(member_trials, trial_ids)
    member_sources, named_probe_count = _unify_probe_codes(score_sources, member_trials)
    # These arrays have a row for each member and a column for each joined trial.
    joined_sources = np.array(
        [source[rows] for source, rows in zip(member_sources, member_rows, strict=True)]
    )
    is_named_probe = ~member_trials[0].genuine[member_rows[0]] & (joined_sources < named_probe_count)
    named_probes = np.where(is_named_probe, joined_sources, UNKNOWN_SOURCE)

    probe = named_probes.max(axis=0)
    is_aligned = ((named_probes == probe) | (named_probes == UNKNOWN_SOURCE)).all(axis=0)
    common_source = np.where(probe == UNKNOWN_SOURCE, joined_sources.max(axis=0), probe)[is_aligned]
    for source, rows in zip(member_sources, member_rows, strict=True):
        source[rows[is_aligned]] = common_source
    recoded_trials = [
        replace(trials, source=source) for trials, source in zip(member_trials, member_sources, strict=True)
    ]
    return recoded_trials, list(member_rows[:, is_aligned])


def _join_rows(member_trials: Sequence[Trials], trial_ids: Sequence[pl.Series]) -> IndexArray:
    """Return each member's row indices of the trials whose `JOIN_KEY` is in every member exactly once."""
    joined_frame, *other_frames = (
        pl.DataFrame([trials.user, trials.genuine, member_trial_ids], JOIN_KEY, orient="col")
        .with_row_index(f"row_{index}")
        .drop_nulls()
        .unique(JOIN_KEY, keep="none")
        for index, (trials, member_trial_ids) in enumerate(zip(member_trials, trial_ids, strict=True))
    )
    for frame in other_frames:
        joined_frame = joined_frame.join(frame, JOIN_KEY)
    return joined_frame.sort(JOIN_KEY).drop(JOIN_KEY).to_numpy().T


def _unify_probe_codes(
    score_sources: Sequence[ScoreSource], member_trials: Sequence[Trials]
) -> tuple[list[IndexArray], int]:
    """Return each member's `source` column with common probe codes, and the number of named probes.

    A probe id has the same code in every member. Erased impostors have the codes after the named probes.
    """
    encodings = [np.unique(trials.source[~trials.genuine], return_inverse=True) for trials in member_trials]
    member_probe_ids = [
        score_source.get_probe_ids(codes.tolist())
        for score_source, (codes, _) in zip(score_sources, encodings, strict=True)
    ]
    all_probe_ids = {probe_id for probe_ids in member_probe_ids for probe_id in probe_ids.values()}
    common_codes = {probe_id: index for index, probe_id in enumerate(sorted(all_probe_ids))}
    member_sources = []
    for trials, probe_ids, (codes, inverse) in zip(member_trials, member_probe_ids, encodings, strict=True):
        new_codes = []
        for index, code in enumerate(codes.tolist()):
            if code in probe_ids:
                new_codes.append(common_codes[probe_ids[code]])
            elif code == UNKNOWN_SOURCE:
                new_codes.append(UNKNOWN_SOURCE)
            else:
                # An erased impostor has no id to match across members, but is still one subject.
                new_codes.append(len(common_codes) + index)
        source = trials.source.copy()
        source[~trials.genuine] = np.array(new_codes, np.int64)[inverse]
        member_sources.append(source)
    return member_sources, len(common_codes)
