"""Computes the scores and measures that the service takes, from embeddings.

This module runs in the caller's process, so no template or sample is sent to the service.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scorenorm import limits
from scorenorm.errors import make_field_error
from scorenorm.ids import validate_id

__all__ = ["MEASURES", "Cohort", "Enrolment"]

Metric = Literal["cosine", "euclidean"]
Vectors = NDArray[np.float64]

MEASURES = ("cohort_mean", "cohort_top", "cohort_std")
# `cohort_top` is the mean of the best 1 / TOP_SCORES_DIVISOR of a sample's scores against the cohort.
TOP_SCORES_DIVISOR = 5
# Leaves two scores in that best fifth, even after the user and the impostor are excluded.
MIN_COHORT_SIZE = 12


class Enrolment(NamedTuple):
    """The result of `Cohort.enrol`: the `template` to store, and the score `rows` to register."""

    template: Vectors
    rows: list[dict[str, Any]]


class Cohort:
    """Other people's embeddings, which give each user's impostor scores and each sample's measures.

    `people` has the id of each embedding's subject. A user who is in the cohort must have the same id there.
    At most `impostor_scores` of the embeddings, taken round-robin from the people, are scored against each
    new template.
    """

    def __init__(
        self,
        embeddings: ArrayLike,
        people: ArrayLike,
        metric: Metric = "cosine",
        *,
        impostor_scores: int = 300,
    ) -> None:
        if metric not in ("cosine", "euclidean"):
            raise make_field_error("metric", f"must be 'cosine' or 'euclidean', got {metric!r}")
        self._is_cosine = metric == "cosine"
        self._dimension = 0  # Any dimension is valid until the cohort's is known.
        samples = self._parse_embeddings(embeddings, "embeddings")
        self._dimension = samples.shape[1]
        if np.shape(people) != samples.shape[:1]:
            raise make_field_error(
                "people",
                f"must have one id for each of the {len(samples)} embeddings, got shape {np.shape(people)}",
            )
        self._subject_ids, subject_indices = np.unique(
            [_parse_id(subject_id) for subject_id in np.asarray(people, object)], return_inverse=True
        )
        if len(self._subject_ids) < MIN_COHORT_SIZE:
            raise make_field_error(
                "people",
                f"must have at least {MIN_COHORT_SIZE} distinct ids (30 or more are recommended), "
                f"got {len(self._subject_ids)}",
            )
        if impostor_scores < 1:
            raise make_field_error("impostor_scores", f"must be at least 1, got {impostor_scores}")
        rows_by_subject = np.split(
            np.argsort(subject_indices, kind="stable"), np.cumsum(np.bincount(subject_indices))[:-1]
        )
        self._templates = np.array([self._build_template(samples[rows]) for rows in rows_by_subject])

        # Select every subject's first sample, then every subject's second, and so on.
        sample_numbers = np.concatenate([np.arange(len(rows)) for rows in rows_by_subject])
        round_robin_order = np.argsort(sample_numbers, kind="stable")
        impostor_rows = np.concatenate(rows_by_subject)[round_robin_order[:impostor_scores]]
        self._impostor_samples = samples[impostor_rows]
        self._impostor_subjects = subject_indices[impostor_rows]
        # Each impostor sample against each cohort template, with NaN for its own subject's template.
        self._impostor_cohort_scores = self._compute_scores(self._impostor_samples, self._templates)
        self._impostor_cohort_scores[np.arange(len(impostor_rows)), self._impostor_subjects] = np.nan

    @property
    def settings(self) -> dict[str, Any]:
        """The matcher's settings, as keyword arguments for `put_matcher` or `scorenorm.fit`."""
        return {
            "direction": "higher" if self._is_cosine else "lower",
            "score_range": [-1.0, 1.0] if self._is_cosine else [0.0, limits.MAX_SCORE_MAGNITUDE],
            "measures": list(MEASURES),
        }

    def enrol(
        self, user_id: str | int, samples: ArrayLike, sessions: Sequence[str] | None = None
    ) -> Enrolment:
        """Return the user's template, and their genuine and impostor scores with measures.

        Each sample is scored against a template of the other samples, so a single sample gives no genuine
        score. `sessions` names each sample's session.
        """
        user_id = _parse_id(user_id)
        vectors = self._parse_embeddings(samples, "samples")
        sample_count = len(vectors)
        if sessions is not None and (isinstance(sessions, str) or len(sessions) != sample_count):
            actual = "a string" if isinstance(sessions, str) else len(sessions)
            raise make_field_error(
                "sessions", f"must have {sample_count} items, one for each sample, got {actual}"
            )
        if len(np.unique(vectors, axis=0)) < sample_count:
            raise make_field_error(
                "samples", "must be distinct, because a duplicate would be scored against itself"
            )
        template = self._build_template(vectors)

        rows = []
        if sample_count > 1:
            for index, vector in enumerate(vectors):
                held_out_template = self._build_template(np.delete(vectors, index, axis=0))
                attempt = self.attempt(user_id, held_out_template, vector)
                session = None if sessions is None else str(sessions[index])
                rows.append(attempt | {"label": "genuine", "session": session})

        is_other_subject = self._subject_ids != user_id
        is_impostor = is_other_subject[self._impostor_subjects]
        probe_ids = self._subject_ids[self._impostor_subjects[is_impostor]].tolist()
        scores = self._compute_scores(self._impostor_samples[is_impostor], template[None])[:, 0].tolist()
        measures = self._compute_measures(self._impostor_cohort_scores[is_impostor][:, is_other_subject])
        for probe_id, score, probe_measures in zip(probe_ids, scores, measures, strict=True):
            rows.append(
                {
                    "user_id": user_id,
                    "label": "impostor",
                    "score": score,
                    "probe_id": probe_id,
                    "measures": probe_measures,
                }
            )
        return Enrolment(template, rows)

    def attempt(self, user_id: str | int, template: ArrayLike, sample: ArrayLike) -> dict[str, Any]:
        """Score `sample` against `template`, and return the body of `verify`, or the client's keywords."""
        user_id = _parse_id(user_id)
        probe = self._parse_embeddings(sample, "sample", is_single=True)
        cohort_scores = self._compute_scores(probe, self._templates)[:, self._subject_ids != user_id]
        reference = self._parse_embeddings(template, "template", is_single=True)
        score = float(self._compute_scores(probe, reference)[0, 0])
        return {"user_id": user_id, "score": score, "measures": self._compute_measures(cohort_scores)[0]}

    def _parse_embeddings(self, values: ArrayLike, parameter: str, *, is_single: bool = False) -> Vectors:
        """Return `values` as a matrix with a row for each embedding, of unit length for the cosine metric.

        Raise `Invalid`, naming `parameter`, if they are not valid embeddings of the cohort's dimension.
        """
        requirement = "must be one embedding" if is_single else "must have a row of numbers for each sample"
        try:
            vectors = np.array(values, float, ndmin=2)
        except TypeError, ValueError:
            raise make_field_error(parameter, f"{requirement}, got non-numeric or ragged values") from None
        if vectors.ndim != 2 or not vectors.size or (is_single and len(vectors) > 1):
            raise make_field_error(parameter, f"{requirement}, got shape {np.shape(values)}")
        if self._dimension and vectors.shape[1] != self._dimension:
            raise make_field_error(
                parameter, f"must have the cohort's dimension of {self._dimension}, got {vectors.shape[1]}"
            )
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        if not (np.isfinite(norms).all() and norms.all()):
            raise make_field_error(
                parameter, "an embedding is all zeros or not finite, as when nothing was captured"
            )
        return vectors / norms if self._is_cosine else vectors

    def _build_template(self, samples: Vectors) -> Vectors:
        """Return the mean of `samples`, of unit length for the cosine metric."""
        return np.asarray(self._parse_embeddings(samples.mean(axis=0), "samples", is_single=True)[0])

    def _compute_scores(self, samples: Vectors, templates: Vectors) -> Vectors:
        """Return the scores with a row for each sample and a column for each template."""
        dot_products: Vectors = samples @ templates.T
        if self._is_cosine:
            return dot_products.clip(-1, 1)
        squared_distances = (
            np.sum(samples**2, axis=1)[:, None] + np.sum(templates**2, axis=1) - 2 * dot_products
        )
        return np.asarray(np.sqrt(squared_distances.clip(0)))

    def _compute_measures(self, cohort_scores: Vectors) -> list[dict[str, float]]:
        """Return the measures of each sample, from its row of `cohort_scores`.

        NaN marks the template of the sample's own subject. Either every row has one NaN, or none has any.
        """
        sign = -1 if self._is_cosine else 1
        score_count = int(np.sum(~np.isnan(cohort_scores[:1])))
        # Best first. NaN sorts last, and is cut off.
        sorted_scores = sign * np.sort(sign * cohort_scores, axis=1)[:, :score_count]
        top_scores = sorted_scores[:, : len(self._subject_ids) // TOP_SCORES_DIVISOR]
        measures = np.column_stack(
            [sorted_scores.mean(axis=1), top_scores.mean(axis=1), sorted_scores.std(axis=1)]
        )
        return [dict(zip(MEASURES, values, strict=True)) for values in measures.tolist()]


def _parse_id(value: object) -> str:
    """Return a string or integer id as a string.

    A float is invalid: "7.0" would not match the user "7", whose own samples would then count as impostors.
    """
    if not isinstance(value, str | int | np.integer):
        raise make_field_error("user_id", f"ids must be strings or integers, got {type(value).__name__}")
    return validate_id(str(value))
