"""Tiny, tied, imbalanced and extreme score sets produce finite results or a validation error."""

import contextlib
import itertools
import json
import random

import pytest

from scorenorm.calibration.request import CalibrationRequest
from scorenorm.data.matchers import FusionSettings, MatcherSettings
from scorenorm.diagnostics.criteria import RATIO_MODULES
from scorenorm.errors import ScorenormError
from scorenorm.evaluation.evaluator import EvaluationOptions
from scorenorm.scoring.methods import METHODS
from scorenorm.server.calibrations import evaluation_service
from scorenorm.server.calibrations import service as calibration_service
from scorenorm.server.db.factory import open_database
from scorenorm.server.db.migration import migrate_database
from scorenorm.server.health import service as health_service
from scorenorm.server.scores import service as score_service
from scorenorm.server.scores.uploads import Upload
from scorenorm.server.systems import service as system_service
from scorenorm.server.users import distribution_service
from scorenorm.server.users import service as user_service
from tests.support.scores import FIXED_TARGET, register_synthetic_scores

TARGETS = [
    FIXED_TARGET,
    {"kind": "eer"},
    *({"kind": "weighted", "alpha": alpha} for alpha in (0.0, 0.7, 1.0)),
    *(
        {"kind": kind, kind: rate, "confidence": confidence}
        for kind in ("fmr", "fnmr")
        for rate in (0.05, 0.9)
        for confidence in (None, 0.95)
    ),
    *(
        {"kind": "client-centered", "max_frr": rate, "share": share, "model": model}
        for rate, share in ((0.3, 0.6), (0.999, 0.001), (0.001, 0.999))
        for model in ("auto", "score", "exponential", "empirical")
    ),
]

EXCLUDE_ONE_OPTIONS = EvaluationOptions(exclude_weakest=1)


def make_degenerate_rows(rng, layout_seed):
    """Return random score rows with degenerate counts, scales and rounding.

    `layout_seed` determines which user has which trials, so that two matchers can share them.
    """
    layout_rng = random.Random(layout_seed)
    rows = []
    scale = rng.choice([1, 1, 1, 1e-200, 1e13])
    separation = rng.choice([0, 1, 3, 50])
    digits = rng.choice([-1, 0, 9, 9])
    counts_by_label = {
        label: layout_rng.choice([[0], [1], [0, 1, 2], [3], [0, 25]] + [[12]] * 3)
        for label in ("genuine", "impostor")
    }
    source_count = layout_rng.choice([0, 1, 3, 50])
    for user in range(layout_rng.choice([1, 2, 3, 12, 30])):
        for label, choices in counts_by_label.items():
            for _ in range(layout_rng.choice(choices)):
                score = round(rng.gauss(separation * (label == "genuine"), 1), digits) * scale
                source_field = "session" if label == "genuine" else "probe_id"
                source = {source_field: f"p{layout_rng.randrange(source_count)}"} if source_count else {}
                is_outlier = rng.random() < 0.004
                rows.append(
                    {
                        "user_id": f"u{user}",
                        "label": label,
                        "score": -1e15 if is_outlier else score,
                        "trial_id": str(len(rows)),
                        **source,
                    }
                )
    return rows


def add_degenerate_measures(rows, rng):
    generators = [
        lambda _: 1,
        lambda _: rng.choice([0, 1, None]),
        lambda row: row["score"],
        lambda _: rng.gauss(0, 1e-200),
        lambda row: max(-1e15, min(row["score"] * rng.gauss(1, 3), 1e15)),
        lambda _: rng.choice([-1e15, 1e15, 0]),
    ]
    selected_generators = rng.choices(generators, k=2)
    return [
        row
        | {
            "measures": {
                name: generate(row) for name, generate in zip("ab", selected_generators, strict=True)
            }
        }
        for row in rows
    ]


def make_upload(rows):
    return Upload(json.dumps({"scores": rows}).encode(), None)


@pytest.mark.stress
@pytest.mark.parametrize("shard", range(4))
def test_degenerate_scores_cause_no_crash_or_non_finite_result(tmp_path, shard, is_long_run):
    responses = []

    def try_operation(operation, *arguments):
        with contextlib.suppress(ScorenormError):
            responses.append(json.dumps(operation(database, *arguments), allow_nan=False))

    with contextlib.closing(open_database(f"sqlite:///{tmp_path}/odd.db")) as database:
        migrate_database(database)
        for seed in range(shard, 2000 if is_long_run else 120, 4):
            rng = random.Random(seed)
            name = f"m{seed}"
            for matcher in (f"{name}-twin", name):
                system_service.put_matcher(
                    database, matcher, MatcherSettings(direction="higher", measures=["a", "b"]), None
                )
                rows = make_degenerate_rows(rng, seed)
                registration = score_service.RegistrationRequest(
                    make_upload(add_degenerate_measures(rows, rng))
                )
                try_operation(score_service.register_scores, matcher, [registration])
            settings = FusionSettings(
                matchers=[name, f"{name}-twin"],
                rule=rng.choice(["sum", "trained"]),
                use_best=rng.choice([None, 1]),
            )
            system_service.put_fusion(database, name, settings, None)
            for kind in ("matcher", "matcher", "matcher", "fusion"):
                request = {
                    "target": rng.choice(TARGETS),
                    "method": rng.choice([*METHODS, "auto"]),
                    "activate": True,
                    "max_fmr": 1.0,
                }
                try_operation(
                    calibration_service.create_calibration, kind, name, CalibrationRequest(**request)
                )
            fusion_rows = [
                {"user_id": row["user_id"], "label": row["label"], "scores": {name: row["score"]}}
                for row in rows
            ]
            try_operation(
                evaluation_service.evaluate_scores,
                "fusion",
                name,
                make_upload(fusion_rows),
                None,
                EXCLUDE_ONE_OPTIONS,
            )
            try_operation(
                evaluation_service.evaluate_scores,
                "matcher",
                name,
                make_upload(make_degenerate_rows(rng, seed + 1)),
                None,
                EXCLUDE_ONE_OPTIONS,
            )
            for criterion in (*RATIO_MODULES, "risk"):
                try_operation(user_service.rank_users, name, user_service.RankingQuery(criterion=criterion))
            try_operation(user_service.get_user, name, "u0")
            try_operation(user_service.get_overview, name)
            for kind in ("matcher", "fusion"):
                try_operation(health_service.get_health, kind, name)
            try_operation(distribution_service.get_menagerie, name, 5)
            try_operation(distribution_service.get_histogram, name, "u0")
            try_operation(distribution_service.get_frr_distribution, name, None, None)
    assert sum('"estimates"' in response for response in responses) > 10


@pytest.mark.parametrize("rate", [5e-324, 1e-12, 1 - 1e-16])
@pytest.mark.parametrize("confidence", [None, 0.5 + 1e-16, 0.999])
def test_extreme_target_rates_return_201_or_422(api, client, matcher, rate, confidence):
    register_synthetic_scores(client, matcher, users=20)
    targets = [{"kind": kind, kind: rate} for kind in ("fmr", "fnmr")]
    for model, (max_frr, share) in itertools.product(
        ("score", "exponential", "empirical"), ((rate, rate), (0.05, rate), (rate, 0.9))
    ):
        targets.append({"kind": "client-centered", "max_frr": max_frr, "share": share, "model": model})
    for target in targets:
        body = {"target": target | {"confidence": confidence}}
        assert api.post(f"/v1/matchers/{matcher}/calibrations", json=body).status_code in (201, 422), target
