"""The cohort protocol.

A third of the subjects, at most 100, are the cohort: their templates are used, but they make no attempts.
The rest are users. Half of the users are the impostors in dev, and the other half in eval.
"""

import functools
from typing import NamedTuple

import numpy as np
import polars as pl

import scorenorm
from benchmarks.accuracy.sets import BSSR1_SETS

DENSE_SETS = (*BSSR1_SETS, "keystroke-scaled", "keystroke-plain", "lfw")
MEASURES = ["cohort_mean", "cohort_top", "cohort_std"]
MAX_COHORT_SIZE = 100


class ScoreMatrix(NamedTuple):
    """The similarity of each sample (row) to each subject's template (column).

    The other fields have an item for each sample. Samples with `is_dev` give the genuine trials of dev.
    """

    scores: np.ndarray
    subjects: np.ndarray
    sessions: np.ndarray
    is_dev: np.ndarray


class Split(NamedTuple):
    """One random assignment of the subjects. A trial's `sample` and `user` are its indices in `matrix`."""

    dev_scores: pl.DataFrame
    eval_scores: pl.DataFrame
    matrix: ScoreMatrix
    cohort: np.ndarray


@functools.cache
def load_score_matrix(scores_directory, set_name):
    """Return the `ScoreMatrix` of one of `DENSE_SETS`."""
    if set_name in BSSR1_SETS:
        halves = [pl.read_csv(scores_directory / f"{set_name}.{half}.csv.gz") for half in ("dev", "eval")]
        trials = pl.concat(halves)
        subject_ids, users = np.unique(trials["user_id"], return_inverse=True)
        subject_count = len(subject_ids)
        scores = np.empty((subject_count, subject_count))
        scores[np.searchsorted(subject_ids, trials["probe_id"]), users] = trials["score"]
        is_dev = np.isin(subject_ids, halves[0].filter(label="genuine")["user_id"])
        return ScoreMatrix(scores, np.arange(subject_count), np.zeros(subject_count, int), is_dev)
    if set_name == "lfw":
        embeddings, subjects, image_numbers = load_lfw_embeddings(scores_directory)
        is_template = image_numbers == 0
        templates = embeddings[is_template][np.argsort(subjects[is_template])]
        sessions = image_numbers[~is_template]
        return ScoreMatrix(
            embeddings[~is_template] @ templates.T, subjects[~is_template], sessions, sessions % 2 == 1
        )
    archive = np.load(scores_directory / f"dense/{set_name}.npz")
    return ScoreMatrix(
        -archive["scores"].astype(float), archive["owner"], archive["session"], archive["session"] <= 6
    )


def load_lfw_embeddings(scores_directory):
    """Return each image's embedding, its subject's index, and its index among that subject's images."""
    archive = np.load(scores_directory / "dense/lfw-embeddings.npz")
    _, subjects = np.unique(archive["owner"], return_inverse=True)
    image_numbers = pl.DataFrame({"subject": subjects}).select(pl.int_range(pl.len()).over("subject"))
    return archive["embeddings"].astype(float), subjects, image_numbers.to_series().to_numpy()


def compute_cohort_measures(cohort_scores):
    """Return the `MEASURES` of each row: its mean, the mean of its top fifth, and its standard deviation."""
    top_count = max(cohort_scores.shape[1] // 5, 1)
    top_scores = np.sort(cohort_scores, axis=1)[:, -top_count:]
    return cohort_scores.mean(axis=1), top_scores.mean(axis=1), cohort_scores.std(axis=1)


def draw_split(scores_directory, set_name, seed, leak_labels=False):
    """Assign the subjects at random, and return the trials of dev and eval with their measures.

    With `leak_labels`, dev's impostors are the cohort. Their measures then include a score against their own
    template, which reveals the trial's label.
    """
    matrix = load_score_matrix(scores_directory, set_name)
    sample_count, subject_count = matrix.scores.shape
    subjects = np.random.default_rng(seed).permutation(subject_count)
    cohort, users = np.split(subjects, [min(subject_count // 3, MAX_COHORT_SIZE)])
    dev_impostors, eval_impostors = np.array_split(users, 2)
    measures = compute_cohort_measures(matrix.scores[:, cohort])

    def build_trials(impostors, is_genuine_sample):
        samples = np.repeat(np.arange(sample_count), len(users))
        templates = np.tile(users, sample_count)
        is_genuine = matrix.subjects[samples] == templates
        mask = np.where(is_genuine, is_genuine_sample[samples], np.isin(matrix.subjects[samples], impostors))
        samples = samples[mask]
        templates = templates[mask]
        return pl.DataFrame(
            {
                "user_id": templates,
                "probe_id": matrix.subjects[samples],
                "session": matrix.sessions[samples],
                "label": np.where(is_genuine[mask], "genuine", "impostor"),
                "score": matrix.scores[samples, templates],
                **{name: values[samples] for name, values in zip(MEASURES, measures, strict=True)},
                "sample": samples,
                "user": templates,
            }
        )

    dev_scores = build_trials(cohort if leak_labels else dev_impostors, matrix.is_dev)
    return Split(dev_scores, build_trials(eval_impostors, ~matrix.is_dev), matrix, cohort)


def fit_model(dev_scores, fmr=0.001, measures=MEASURES, method="auto"):
    """Return the library's model for a target of `fmr`, whatever its FNMR."""
    # The keystroke sets can't keep both error rates within the default limits.
    target = {"kind": "fmr", "fmr": fmr}
    return scorenorm.fit(
        dev_scores, direction="higher", target=target, method=method, measures=measures, max_fnmr=1.0
    )


def compute_geometric_mean(values):
    """Return the geometric mean of `values` along the first axis."""
    return np.exp(np.log(values).mean(axis=0))
