"""`Cohort` converts embeddings to score rows and verification attempts on the client side."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import scorenorm
from scorenorm.embeddings import MEASURES, Cohort
from tests.support.scores import ONE_PERCENT_TARGET, make_synthetic_embeddings

EMBEDDINGS = make_synthetic_embeddings(140)
SUBJECT_IDS = [f"p{index}" for index in range(len(EMBEDDINGS))]
for_each_metric = pytest.mark.parametrize("metric", ["cosine", "euclidean"])


def make_cohort(subject_indices, metric="cosine", **options):
    return Cohort(
        EMBEDDINGS[subject_indices, :2].reshape(2 * len(subject_indices), -1),
        np.repeat(np.array(SUBJECT_IDS)[subject_indices], 2),
        metric,
        **options,
    )


def normalize_length(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@for_each_metric
def test_enrol_scores_and_measures_match_reference_computation(metric):
    embeddings = normalize_length(EMBEDDINGS) if metric == "cosine" else EMBEDDINGS

    def compute_scores(sample, templates):
        distances = cdist([sample], templates, metric)[0]
        return 1 - distances if metric == "cosine" else distances

    def compute_expected_measures(sample, subject_indices):
        cohort_scores = np.sort(compute_scores(sample, embeddings[subject_indices, :2].mean(axis=1)))
        top_scores = cohort_scores[-4:] if metric == "cosine" else cohort_scores[:4]
        return pytest.approx(
            dict(zip(MEASURES, (cohort_scores.mean(), top_scores.mean(), cohort_scores.std()), strict=True))
        )

    template, rows = make_cohort(list(range(20)), metric).enrol("p0", EMBEDDINGS[0, 2:5], ["x", "y", "z"])
    genuine_row = rows[0]
    impostor_row = next(row for row in rows if row.get("probe_id") == "p1")
    assert (genuine_row["session"], genuine_row["score"]) == (
        "x",
        pytest.approx(compute_scores(embeddings[0, 2], [embeddings[0, 3:5].mean(axis=0)])[0]),
    )
    assert impostor_row["score"] == pytest.approx(compute_scores(embeddings[1, 0], [template])[0])
    # The measures exclude the cohort templates of the claimed user and of the probe's subject.
    assert genuine_row["measures"] == compute_expected_measures(embeddings[0, 2], range(1, 20))
    assert impostor_row["measures"] == compute_expected_measures(embeddings[1, 0], range(2, 20))
    assert [row.get("probe_id") for row in rows].count("p0") == 0


def test_cohort_accepts_integer_ids():
    rows = Cohort(EMBEDDINGS[:20, 0], np.arange(20)).enrol(np.int16(7), EMBEDDINGS[7, 1]).rows
    assert ({row["user_id"] for row in rows}, len(rows)) == ({"7"}, 19)


def test_limited_impostor_scores_come_from_distinct_subjects():
    rows = make_cohort(list(range(40)), impostor_scores=30).enrol("alice", EMBEDDINGS[50, :1]).rows
    assert len({row["probe_id"] for row in rows}) == len(rows) == 30


@for_each_metric
def test_users_outside_cohort_meet_fmr_target(client, name, metric):
    cohort = make_cohort(list(range(60)), metric)
    user_indices = range(60, 140)
    enrolments = {
        user_index: cohort.enrol(SUBJECT_IDS[user_index], EMBEDDINGS[user_index, :3])
        for user_index in user_indices
    }
    client.put_matcher(name, **cohort.settings)
    client.register(name, [row for enrolment in enrolments.values() for row in enrolment.rows])
    calibration = client.calibrate(name, ONE_PERCENT_TARGET, method="llr", activate=True)
    assert (len(calibration["measures"]["used"]) > 0, "gives_label_away" in str(calibration["measures"])) == (
        True,
        False,
    )
    attempts = [
        cohort.attempt(SUBJECT_IDS[user_index], enrolments[user_index].template, EMBEDDINGS[probe_index, 5])
        for user_index in user_indices
        for probe_index in user_indices
    ]
    is_accepted = np.array(
        [decision["decision"] == "accept" for decision in client.verify_batch(name, attempts)]
    ).reshape(80, 80)
    assert is_accepted.diagonal().mean() > 0.9
    assert is_accepted[~np.eye(80, dtype=bool)].mean() < 0.01


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda cohort: cohort.attempt("a", EMBEDDINGS[0, 0], 0 * EMBEDDINGS[0, 1]), "all zeros"),
        (lambda cohort: cohort.attempt("a", EMBEDDINGS[0, 0], np.nan * EMBEDDINGS[0, 1]), "not finite"),
        (lambda cohort: cohort.attempt("a", EMBEDDINGS[0, 0][:5], EMBEDDINGS[0, 1]), "got 5"),
        (lambda cohort: cohort.attempt("a", EMBEDDINGS[0, 0], EMBEDDINGS[0]), "one embedding"),
        (lambda cohort: cohort.enrol("a", EMBEDDINGS[0, [0, 0, 1]]), "must be distinct"),
        (lambda cohort: cohort.enrol("a", []), "a row of numbers"),
        (lambda cohort: cohort.enrol("a", EMBEDDINGS[0, :3], "abc"), "one for each"),
        (lambda _: Cohort(EMBEDDINGS[:, 0], SUBJECT_IDS[1:]), "one id for each"),
        (lambda _: Cohort(EMBEDDINGS[:, 0], np.arange(140.0)), "strings or integers"),
        (lambda _: make_cohort(list(range(5))), "at least 12"),
        (lambda _: make_cohort(list(range(20)), "l2"), "'cosine' or 'euclidean', got 'l2'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_cohort_rejects_invalid_input_with_specific_message(operation, message):
    with pytest.raises(scorenorm.Invalid, match=message):
        operation(make_cohort(list(range(20))))
