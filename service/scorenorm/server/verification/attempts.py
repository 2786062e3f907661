"""Validates attempts against a system's definition, and converts them to the scorer's input."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.profiles import Profile
from scorenorm.data.table import validate_measure_names
from scorenorm.formats.json_bodies import split_measures_by_member, validate_member_names
from scorenorm.scoring.scorer import Scorer, ScorerInput
from scorenorm.server.db.reader import SystemDefinition

# A parsed `Attempt` or `FusionAttempt` from formats/json_bodies.py. `verify` adds the caller's `key_id`.
type AttemptFields = dict[str, Any]


def validate_names(system: SystemDefinition, attempts: Sequence[AttemptFields]) -> None:
    """Raise `Invalid` if an attempt names a matcher or a measure that `system` does not have."""
    is_fusion = len(system.names) > 1
    for index, attempt in enumerate(attempts):
        measures = attempt.get("measures") or {}
        if not (is_fusion or measures):
            continue
        prefix = f"attempts[{index}]." if len(attempts) > 1 else ""
        if is_fusion:
            validate_member_names(attempt, system.names, prefix)
            for name, member_measures in measures.items():
                settings = system.settings[system.names.index(name)]
                validate_measure_names(member_measures or (), settings, f"{prefix}measures.{name}")
        else:
            validate_measure_names(measures, system.settings[0], f"{prefix}measures")


def extract_scores(names: Sequence[str], attempts: Sequence[AttemptFields]) -> list[list[float | None]]:
    """Return a list of scores for each member in `names`, with None where an attempt has none."""
    if len(names) == 1:
        return [[attempt["score"] for attempt in attempts]]
    return [[attempt["scores"].get(name) for attempt in attempts] for name in names]


def build_scorer_input(
    scorer: Scorer,
    names: Sequence[str],
    settings: Sequence[MatcherSettings],
    profiles: Sequence[Profile[Any]],
    attempts: Sequence[AttemptFields],
) -> ScorerInput[Any]:
    """Return the input for `scorer`: floats if `profiles` hold one user's floats, and arrays otherwise."""
    to_column = _to_array if type(profiles[0].genuine.n) is np.ndarray else _to_float
    scores = list(map(to_column, extract_scores(names, attempts)))
    if not scorer.measures:
        return ScorerInput(settings, profiles, scores)
    member_rows = split_measures_by_member(attempts, names if len(names) > 1 else ())
    measures = [
        {
            measure.name: to_column([row.get(measure.name) for row in rows])
            for measure in (weights.measures if weights else ())
        }
        for weights, rows in zip(scorer.measures, member_rows, strict=True)
    ]
    return ScorerInput(settings, profiles, scores, measures)


def _to_array(values: Sequence[float | None]) -> Any:
    return np.array(values, float)


def _to_float(values: Sequence[float | None]) -> Any:
    return math.nan if values[0] is None else values[0]
