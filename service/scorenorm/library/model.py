"""The library's `fit`, and the `Model` that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from scorenorm import options
from scorenorm.calibration import activation_limits, calibrator
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.data.matchers import FusionSettings, MatcherSettings
from scorenorm.data.numeric import BoolArray, FloatArray
from scorenorm.data.profiles import Profile
from scorenorm.data.score_source import TableScoreSource
from scorenorm.data.table import ScoreTable
from scorenorm.data.validation import validate_model
from scorenorm.diagnostics.profile_snapshot import ProfileSnapshot
from scorenorm.diagnostics.ranking import RankingQuery, UserRanking
from scorenorm.errors import make_field_error, prefix_errors
from scorenorm.evaluation import evaluator
from scorenorm.evaluation.outcomes import TrialOutcomes
from scorenorm.formats import cells, frames
from scorenorm.formats.columns import ColumnSpec
from scorenorm.formats.frames import FilePath, ScoreInput
from scorenorm.formats.options import FileOptions
from scorenorm.schemas.calibrations import CalibrationSummary, FlaggedUser
from scorenorm.schemas.evaluations import EvaluationResult
from scorenorm.schemas.users import Ranking
from scorenorm.thresholds.decision_rule import OUTCOMES


class FitOptions(
    options.ScaleOptions, options.FusionOptions, options.ThresholdOptions, options.ReadingOptions
):
    """The additional keyword arguments of `fit`."""


class EvaluateOptions(options.ReadingOptions, options.CostOptions, options.GroupOptions):
    """The additional keyword arguments of `Model.evaluate`."""


class LibraryCalibration(CalibrationSummary):
    """A calibration as the API returns it, without the fields that only a stored one has."""

    raw_threshold: float | None
    flagged_users: list[FlaggedUser]


@dataclass(frozen=True)
class Decisions:
    """Arrays with a row for each attempt, under the API's field names. NaN replaces a null number."""

    accepted: BoolArray
    decision: NDArray[np.object_]
    reason: NDArray[np.object_]
    normalized_score: FloatArray
    threshold: FloatArray
    guarded: BoolArray
    measures_used: BoolArray

    def __bool__(self) -> bool:
        # Otherwise `if model.decide(...)` would be true for a rejected attempt.
        raise TypeError("The truth value of Decisions is ambiguous. Use its `accepted` array.")


def fit(
    dev: ScoreInput | Mapping[str, ScoreInput],
    *,
    target: Mapping[str, Any],
    direction: options.Direction | None = None,
    matchers: Sequence[str] | Mapping[str, Mapping[str, Any]] | None = None,
    measures: Sequence[str] | bool = True,
    trials: FilePath | None = None,
    **kwargs: Unpack[FitOptions],
) -> Model:
    """Compute users' profiles from the labelled scores `dev`, and return a model calibrated to `target`.

    With `matchers`, fit a fusion. It is a list of names, or maps each name to that matcher's options. `dev`
    then has a score column for each matcher, or maps each name to its scores.

    `measures` names the measure columns. False ignores those that the matchers' options name. `trials` is a
    file with the labels of `dev`.
    """
    # The keywords that remain after the three `pop_model_fields` calls are for the calibration request.
    request_fields = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in kwargs.items()
    }
    matcher_fields = pop_model_fields(request_fields, MatcherSettings)
    file_fields = pop_model_fields(request_fields, FileOptions)
    fusion_fields = pop_model_fields(request_fields, FusionSettings)

    names = []
    if matchers is not None:
        names = [matchers] if isinstance(matchers, str) else list(matchers)
    fusion = None
    if names or fusion_fields:
        fusion = validate_model(FusionSettings, {"matchers": names, **fusion_fields})
    if isinstance(measures, bool):
        request_fields["measures"] = measures
    else:
        matcher_fields["measures"] = [measures] if isinstance(measures, str) else measures
    request = validate_model(CalibrationRequest, {"target": target, **request_fields})

    member_names = names or [""]  # A single matcher has no name.
    settings = []
    for name in member_names:
        overrides = matchers[name] if isinstance(matchers, Mapping) else {}
        with prefix_errors(name):
            if not isinstance(overrides, Mapping):
                raise make_field_error(
                    "matchers",
                    """a matcher's options must be a dict, such as {"direction": "lower"}, """
                    f"got {type(overrides).__name__}",
                )
            settings.append(
                validate_model(MatcherSettings, {"direction": direction, **matcher_fields, **overrides})
            )

    measure_names = [member_settings.measures for member_settings in settings]
    column_spec = ColumnSpec.from_options(validate_model(FileOptions, file_fields), names, measure_names)
    tables = frames.read_member_scores(dev, column_spec, trials)
    user_ids = sorted({user_id for table in tables for user_id in table.encode_column("user_id")[0]})
    sources = []
    for name, member_settings, table in zip(member_names, settings, tables, strict=True):
        with prefix_errors(name):
            table.require_measures(member_settings.measures)
            sources.append(TableScoreSource(member_settings, user_ids, table))
    return Model(sources, SystemScores.load(sources, request, fusion), request, file_fields)


def pop_model_fields(values: dict[str, Any], model_class: type[BaseModel]) -> dict[str, Any]:
    """Remove the items that are fields of `model_class` from `values`, and return them."""
    return {name: values.pop(name) for name in model_class.model_fields if name in values}


class Model:
    """A calibrated matcher or fusion with its users' profiles. Create one with `fit`.

    `calibration` has the threshold and the estimated error rates. `skipped` counts the ignored rows.
    """

    def __init__(
        self,
        sources: Sequence[TableScoreSource],
        system_scores: SystemScores,
        request: CalibrationRequest,
        file_fields: Mapping[str, Any] | None = None,
    ) -> None:
        self._sources = sources
        self._file_fields = file_fields or {}
        self._member_names = system_scores.names if system_scores.fusion else []
        self._settings = [source.settings for source in sources]
        self.skipped = frames.merge_skipped_counts([source.table for source in sources])
        self._model, summary, _ = calibrator.calibrate(system_scores, request)
        flags = {
            (user_id, reason) for _, user_id, reason in system_scores.iter_flagged_users(sources[0].user_ids)
        }
        self.calibration: LibraryCalibration = {
            **summary,
            "raw_threshold": calibrator.compute_raw_threshold(
                summary, None if system_scores.fusion else self._settings[0]
            ),
            "flagged_users": [{"user_id": user_id, "reason": reason} for user_id, reason in sorted(flags)],
        }
        if request.activate:
            activation_limits.validate_activation_limits(summary)

    def decide(
        self,
        user_ids: ArrayLike,
        scores: ArrayLike | Mapping[str, ArrayLike],
        measures: Mapping[str, Any] | frames.DataFrameLike | None = None,
    ) -> Decisions:
        """Return the decision on each attempt.

        For a fusion, `scores` and `measures` are keyed by matcher name, and a missing score is NaN. Raise
        `Conflict` if the calibration exceeds `max_fmr` or `max_fnmr`, as activation does in the service.
        """
        activation_limits.validate_activation_limits(self.calibration)
        user_ids, member_scores = frames.parse_attempts(user_ids, scores, self._member_names)
        member_measures = frames.parse_measures(measures, self._settings, self._member_names, len(user_ids))
        result = self._model.decide_many(
            self._settings, self._profiles, self._get_user_indices(user_ids), member_scores, member_measures
        )
        decision, reason = np.array(OUTCOMES, object)[result.outcome_index].T
        normalized, threshold = np.where(
            result.has_finite_threshold, [result.normalized, result.threshold], np.nan
        )
        return Decisions(
            accepted=np.asarray(result.accepted),
            decision=decision,
            reason=reason,
            normalized_score=normalized,
            threshold=threshold,
            guarded=np.asarray(result.guarded),
            measures_used=np.asarray(result.measures_used),
        )

    def evaluate(
        self,
        later: ScoreInput | Mapping[str, ScoreInput],
        *,
        exclude_weakest: int = 0,
        trials: FilePath | None = None,
        **kwargs: Unpack[EvaluateOptions],
    ) -> EvaluationResult:
        """Return the error rates on `later`, which are evaluation scores of the same users.

        They are read with `fit`'s file options. Passing any file option here replaces all of those.
        """
        file_fields: dict[str, Any] = dict(kwargs)
        evaluation_fields = pop_model_fields(file_fields, evaluator.EvaluationOptions)
        evaluation_options = validate_model(
            evaluator.EvaluationOptions, {"exclude_weakest": exclude_weakest, **evaluation_fields}
        )
        file_options = validate_model(FileOptions, file_fields or self._file_fields)
        measure_names = [member_settings.measures for member_settings in self._settings]
        column_spec = ColumnSpec.from_options(
            file_options, self._member_names, measure_names, evaluation_options.by
        )
        table = frames.read_scores(later, column_spec, trials)
        table = cells.add_group_column(
            table, evaluation_options.by, evaluation_options.by_pattern, file_options
        )
        _, result = self.evaluate_table(table, evaluation_options)
        return result

    def evaluate_table(
        self, eval_table: ScoreTable | None, evaluation_options: evaluator.EvaluationOptions
    ) -> tuple[TrialOutcomes, EvaluationResult]:
        """Return each trial's outcome as well as the error rates, for comparing methods.

        If `eval_table` is None, evaluate a single matcher on its held-out development scores.
        """
        if eval_table is None:
            outcomes = TrialOutcomes.from_held_out(self._model, self._settings[0], self._sources[0].table)
            return outcomes, evaluator.summarize_outcomes(outcomes, evaluation_options)
        profiles = self._select_profiles(eval_table)
        return evaluator.evaluate_model(self._model, self._settings, profiles, eval_table, evaluation_options)

    def ranking(self, matcher: str | None = None, **kwargs: Unpack[options.RankingOptions]) -> Ranking:
        """Return the users, weakest first: all of them, unless there is a `limit`.

        For a fusion, `matcher` names the member whose scores are ranked.
        """
        member_names = self._member_names or [""]
        if (matcher or "") not in member_names:
            if self._member_names:
                requirement = f"must be one of the fusion's matchers ({', '.join(member_names)})"
            else:
                requirement = "must be None unless the model is a fusion"
            raise make_field_error("matcher", f"{requirement}, got {matcher!r}")
        source = self._sources[member_names.index(matcher or "")]
        query = validate_model(
            RankingQuery, {name: value for name, value in kwargs.items() if value is not None}
        )
        if kwargs.get("limit") is None:
            query = query.model_copy(update={"limit": len(source.user_ids)})
        snapshot = ProfileSnapshot.from_source(source, None if matcher else self._model)
        return UserRanking(snapshot, source, query).get_page(query)

    def wild_scores(self) -> list[dict[str, Any]]:
        """Return the outliers in `dev`, which are excluded from the profiles.

        Each has `user_id`, `score`, its `line` or `row` and, in a fusion, its `matcher`.
        """
        outliers = []
        for index, source in enumerate(self._sources):
            outlier_limits = self._model.scorer.normalizers[index].outlier_limits
            is_outlier = outlier_limits.is_outlier(source.settings.to_similarity(source.table.scores[0]))
            frame = source.table.frame.filter(is_outlier)["user_id", "score", "position"]
            rows = frame.rename({"position": source.table.position_unit}).to_dicts()
            matcher_field = {"matcher": self._member_names[index]} if self._member_names else {}
            outliers += [row | matcher_field for row in rows]
        return outliers

    @cached_property
    def _profiles(self) -> list[Profile]:
        """Each member's profiles without outliers, followed by an empty row for unknown users."""
        return [
            Profile.from_columns(np.hstack([profiles.columns, Profile.create_empty(1).columns]))
            for profiles in self._model.scorer.load_inlier_profiles(self._sources)
        ]

    def _select_profiles(self, table: ScoreTable) -> list[Profile]:
        """Return each member's profiles, with a row for each user of `table`."""
        user_indices = self._get_user_indices(table.encode_column("user_id")[0])
        return [profiles.take(user_indices) for profiles in self._profiles]

    @cached_property
    def _index_by_user_id(self) -> dict[str, int]:
        return {user_id: index for index, user_id in enumerate(self._sources[0].user_ids)}

    def _get_user_indices(self, user_ids: Sequence[str]) -> NDArray[np.int64]:
        """Return each user's row in `_profiles`. An unknown user gets -1, the empty row."""
        return np.array([self._index_by_user_id.get(user_id, -1) for user_id in user_ids], np.int64)
