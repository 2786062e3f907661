"""A single attempt, a batch, a replay and the library give exactly the same decision."""

import itertools
import math
import random

import numpy as np
import polars as pl
import pytest

import scorenorm
from scorenorm.data.numeric import maximum, minimum
from scorenorm.data.synthetic import SyntheticUsers, add_synthetic_measures
from scorenorm.scoring.methods import METHODS
from scorenorm.server.demo import format_synthetic_csv

USER_COUNT = 30
TARGET = {"kind": "fmr", "fmr": 0.05}
MEMBER_SETTINGS = [
    {"direction": "higher", "measures": ["quality"]},
    {"direction": "lower", "transform": "log", "measures": ["quality"]},
    {"direction": "higher", "transform": "logit"},
]
TO_RAW_SCORE = [lambda score: score, lambda score: np.exp(-score), lambda score: 1 / (1 + np.exp(-score))]
# A value inside the training range, a value outside the training range, null, and an omitted field.
MEASURE_VALUES = [{"quality": 0.3}, {"quality": -1e15}, {"quality": None}, {}]


def make_member_scores(index):
    """Return synthetic scores in which the user `user-{index}` is not enrolled."""
    generator = np.random.default_rng(index)
    trials = SyntheticUsers.draw(generator, USER_COUNT).draw_trials(generator, 10, 40)
    if "measures" in MEMBER_SETTINGS[index]:
        trials = add_synthetic_measures(trials, generator, ["quality"])
    frame = pl.read_csv(
        format_synthetic_csv(trials.with_scores(TO_RAW_SCORE[index](trials.score)), include_trial_ids=True)
    )
    return frame.filter(pl.col("user_id") != f"user-{index}")


MEMBER_SCORES = [make_member_scores(index) for index in range(len(MEMBER_SETTINGS))]


@pytest.fixture(scope="module")
def members(server):
    names = [f"decision-paths-{index}" for index in range(len(MEMBER_SETTINGS))]
    for name, settings, scores in zip(names, MEMBER_SETTINGS, MEMBER_SCORES, strict=True):
        server.client.put_matcher(name, **settings)
        server.client.register(name, scores.write_csv().encode(), replace=True)
    return names


def make_attempts(names, seed):
    """Return a fused attempt for each non-empty subset of scores and each combination of measure values."""
    generator = random.Random(seed)
    attempts = []
    for has_score in itertools.product([True, False], repeat=len(names)):
        for measure_values in itertools.product(MEASURE_VALUES, repeat=2) if any(has_score) else ():
            scores = {
                name: float(TO_RAW_SCORE[index](generator.uniform(0.3, 0.9))) if has_score[index] else None
                for index, name in enumerate(names)
            }
            attempts.append(
                {
                    "user_id": generator.choice([*(f"user-{index}" for index in range(8)), "nobody"]),
                    "scores": scores,
                    "measures": dict(zip(names, measure_values, strict=False)),
                }
            )
    return attempts


def assert_paths_agree(client, name, kind, calibration, attempts, library_decisions):
    verify, verify_batch = {
        "matcher": (client.verify, client.verify_batch),
        "fusion": (client.verify_fused, client.verify_fused_batch),
    }[kind]
    single_decisions = [verify(name, **attempt) for attempt in attempts]
    assert verify_batch(name, attempts) == single_decisions
    assert {decision["decision"] for decision in single_decisions} == {"accept", "reject", "not_enrolled"}
    for field in ("decision", "reason", "normalized_score", "threshold", "guarded", "measures_used"):
        library_values = [None if value != value else value for value in getattr(library_decisions, field)]
        assert library_values == [decision.get(field, False) for decision in single_decisions]

    client.put_controls(name, kind=kind, keep_decisions_days=1)
    verify_batch(name, attempts)
    replay = client.replay(name, calibration["id"], kind=kind)
    assert (replay["decisions"], replay["newly_accepted"], replay["newly_rejected"]) == (len(attempts), 0, 0)
    assert replay["would_accept"] == library_decisions.accepted.sum()


@pytest.mark.parametrize(
    ("method", "fusion_options"),
    list(zip(METHODS, itertools.cycle([{"rule": "sum"}, {}, {"use_best": 2}]), strict=False)),
    ids=str,
)
def test_fused_decisions_agree_for_every_subset_and_missing_measure(
    client, name, members, method, fusion_options
):
    client.put_fusion(name, members, **fusion_options)
    calibration = client.calibrate(name, TARGET, kind="fusion", method=method, activate=True)
    assert len(calibration["measures"]["used"]) == 2
    model = scorenorm.fit(
        dict(zip(members, MEMBER_SCORES, strict=True)),
        matchers=dict(zip(members, MEMBER_SETTINGS, strict=True)),
        target=TARGET,
        method=method,
        **fusion_options,
    )
    attempts = make_attempts(members, method)
    library_decisions = model.decide(
        [attempt["user_id"] for attempt in attempts],
        {member: [attempt["scores"][member] for attempt in attempts] for member in members},
        {
            member: {"quality": [attempt["measures"][member].get("quality") for attempt in attempts]}
            for member in members[:2]
        },
    )
    attempts_with_unused_measures = [
        attempt
        | {
            "measures": {
                member: MEASURE_VALUES[0] if attempt["scores"][member] is None else values
                for member, values in attempt["measures"].items()
            }
        }
        for attempt in attempts
    ]
    assert client.verify_fused_batch(name, attempts) == client.verify_fused_batch(
        name, attempts_with_unused_measures
    )
    assert_paths_agree(client, name, "fusion", calibration, attempts, library_decisions)


@pytest.mark.parametrize("method", METHODS)
def test_matcher_decisions_agree_for_every_missing_measure(client, name, method):
    client.put_matcher(name, **MEMBER_SETTINGS[1])
    client.register(name, MEMBER_SCORES[1].write_csv().encode())
    calibration = client.calibrate(name, TARGET, method=method, activate=True)
    model = scorenorm.fit(MEMBER_SCORES[1], target=TARGET, method=method, **MEMBER_SETTINGS[1])
    attempts = [
        {"user_id": attempt["user_id"], "score": attempt["scores"]["b"], "measures": attempt["measures"]["b"]}
        for attempt in make_attempts(["a", "b"], method)
        if attempt["scores"]["b"]
    ]
    library_decisions = model.decide(
        [attempt["user_id"] for attempt in attempts],
        [attempt["score"] for attempt in attempts],
        {"quality": [attempt["measures"].get("quality") for attempt in attempts]},
    )
    assert_paths_agree(client, name, "matcher", calibration, attempts, library_decisions)


@pytest.mark.parametrize("function", [maximum, minimum])
def test_scalar_and_array_extrema_agree_on_nan_and_infinity(function):
    for first, second in itertools.product([math.nan, -math.inf, 0.0, 1.0, math.inf], repeat=2):
        np.testing.assert_equal(function(first, second), function(np.array([first]), second)[0])
