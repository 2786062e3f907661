"""Compares each normalization method's error rates with those of a matcher's raw scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import polars as pl

from scorenorm import options
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.table import TEXT_COLUMNS
from scorenorm.data.validation import validate_model
from scorenorm.errors import Invalid, make_field_error, make_too_little_data_error, prefix_errors
from scorenorm.evaluation import pooled_curves
from scorenorm.evaluation.outcomes import TrialOutcomes
from scorenorm.formats import cells, contents, frames
from scorenorm.formats.columns import ColumnSpec
from scorenorm.formats.frames import FilePath, ScoreInput
from scorenorm.formats.options import FileOptions
from scorenorm.library import method_runs
from scorenorm.library.method_runs import ComparisonRequest, MethodResult, MethodRuns, NamedTable
from scorenorm.library.model import pop_model_fields
from scorenorm.schemas.evaluations import PooledCurves
from scorenorm.schemas.scores import Contents
from scorenorm.schemas.users import RankedUser

EvaluationBasis = Literal["other_scores", "held_out", "same_scores"]
DEFAULT_TARGET_FMR = 0.01
# Poh, Bengio and Ross's figure 6 excludes 10 and 20 of 200 users.
DEFAULT_EXCLUDED_SHARES = (0.05, 0.1)
# Errors with these causes mean that the options or the scores are wrong. Any other only rules out
# normalization, so the comparison falls back to raw scores.
INPUT_ERROR_CAUSES = ("wrong-direction", "self-matches", "invalid-score", "invalid-field")
USER_IDS_HINT = "Ids of recurring users would add each method's gain over raw scores, and the weakest users."


class ComparisonOptions(options.ReadingOptions, options.CostOptions, options.GroupOptions, total=False):
    """The additional keyword arguments of `evaluate`."""

    direction: options.Direction | None
    transform: options.Transform
    measures: Sequence[str]
    fmr: float | None
    methods: Sequence[options.Method]


class FileContents(Contents):
    """The summary of one input file, with its name."""

    name: str


class ComparisonSummary(TypedDict):
    """The results of a comparison.

    `judged_on` says what was evaluated: a second file (`other_scores`), the first file's held-out scores
    (`held_out`), or the raw scores that the threshold was set on (`same_scores`). `recommended` is the method
    that `auto` selects from the development scores alone.
    """

    files: list[FileContents]
    judged_on: EvaluationBasis
    direction: options.Direction
    target: dict[str, Any]
    by: str | None
    recommended: str | None
    methods: dict[str, MethodResult]
    weakest: list[RankedUser]
    warnings: list[str]


@dataclass(frozen=True)
class Comparison:
    """The result of `evaluate`: its `summary`, and the trials' `outcomes` by method name."""

    summary: ComparisonSummary
    outcomes: Mapping[str, TrialOutcomes]

    def scores(self) -> pl.DataFrame:
        """Return the evaluated trials in input order, with a column for each method but `raw` and `auto`.

        `normalized_score` and `accepted` are the last method's.
        """
        *_, last_method = self.outcomes
        last_outcomes = self.outcomes[last_method]
        columns = {
            method: pl.Series(outcomes.trials.score).replace(-np.inf, None)
            for method, outcomes in self.outcomes.items()
        }
        return last_outcomes.table.frame.select(
            pl.selectors.by_name("user_id", require_all=False),
            pl.when("genuine").then(pl.lit("genuine")).otherwise(pl.lit("impostor")).alias("label"),
            "score",
            pl.selectors.by_name(TEXT_COLUMNS, require_all=False),
            normalized_score=columns[last_method],
            accepted=pl.Series(last_outcomes.accepted),
            **{method: column for method, column in columns.items() if method not in ("raw", "auto")},
        )


def evaluate(
    dev: ScoreInput | None = None,
    later: ScoreInput | None = None,
    *,
    genuine: Any = None,
    impostor: Any = None,
    trials: FilePath | Sequence[FilePath] | None = None,
    **kwargs: Unpack[ComparisonOptions],
) -> Comparison:
    """Fit each method to the development scores `dev`, and evaluate it on the scores `later`.

    Without `later`, evaluate on `dev`'s held-out scores. Alternatively, pass two lists of scores as `genuine`
    and `impostor`. `trials` is a file with the labels for both `dev` and `later`, or one file for each.
    """
    request_fields = {name: value for name, value in kwargs.items() if value is not None}
    file_fields = pop_model_fields(request_fields, FileOptions)
    matcher_fields = pop_model_fields(request_fields, MatcherSettings)
    request = validate_model(ComparisonRequest, request_fields)
    file_options = validate_model(FileOptions, file_fields)
    sources = [source for source in (dev, later) if source is not None]
    measures = kwargs.get("measures") or ()
    files = read_inputs(sources, (genuine, impostor), trials, file_options, measures, request)
    return compare_methods(files, matcher_fields, request, file_options)


def read_inputs(
    sources: Sequence[ScoreInput],
    score_lists: tuple[Any, Any],
    trials: FilePath | Sequence[FilePath] | None,
    file_options: FileOptions,
    measures: Sequence[str],
    request: ComparisonRequest,
) -> list[NamedTable]:
    """Return a table for each of `sources`, or one table for the (genuine, impostor) `score_lists`.

    `sources` is one file, or pairs of a development file and an evaluation file.
    """
    list_count = sum(score_list is not None for score_list in score_lists)
    if list_count != (0 if sources else 2):
        list_options = f"{file_options.format_option('genuine')} and {file_options.format_option('impostor')}"
        raise make_field_error("scores", f"give either score files, or both {list_options}")
    if not sources:
        if trials:
            raise make_field_error("trials", "must not be given with lists of genuine and impostor scores")
        table = frames.read_score_lists(*score_lists, ColumnSpec.from_options(file_options))
        table = cells.add_group_column(table, request.by, None, file_options)
        list_names = map(frames.get_source_name, score_lists, ("genuine", "impostor"), strict=True)
        return [NamedTable(" and ".join(list_names), table)]

    trial_files: Sequence[FilePath | None] = [trials] if frames.is_path(trials) else trials or [None]
    if len(trial_files) not in (1, len(sources)):
        raise make_field_error(
            file_options.format_option("trials"),
            f"must be one file for all the score files or one for each, got {len(trial_files)} for "
            f"{len(sources)}",
        )
    files = []
    for index, source in enumerate(sources):
        is_eval_file = index % 2 == 1
        name = frames.get_source_name(source, "later" if is_eval_file else "dev")
        group_column = request.by if is_eval_file or len(sources) == 1 else None
        column_spec = ColumnSpec.from_options(file_options, (), [measures], group_column)
        table = frames.read_scores(
            source, column_spec.with_optional_users(), trial_files[index % len(trial_files)]
        )
        with prefix_errors(name):
            table.require_measures(measures)
            table = cells.add_group_column(table, group_column, request.by_pattern, file_options)
        files.append(NamedTable(name, table))
    return files


def compare_methods(
    files: Sequence[NamedTable],
    matcher_fields: Mapping[str, Any],
    request: ComparisonRequest,
    file_options: FileOptions,
) -> Comparison:
    """Compare the methods on `files`: a development file, and optionally an evaluation file.

    `matcher_fields` are the fields of `MatcherSettings`. A missing `direction` is inferred from the
    development scores. If the scores can't support normalization, only raw scores are evaluated.
    """
    dev_file = files[0]
    is_genuine = dev_file.table.frame["genuine"]
    if is_genuine.all() or not is_genuine.any():
        raise make_too_little_data_error(
            f"{dev_file.name}: every score is {'genuine' if is_genuine.any() else 'an impostor'}, and a "
            "threshold needs both labels. To evaluate these scores, name a file that has both before this "
            "one."
        )
    direction = matcher_fields.get("direction") or dev_file.table.likely_direction
    settings = validate_model(MatcherSettings, {**matcher_fields, "direction": direction})

    raw_only_warning = _explain_raw_only(files, file_options)
    runs = None
    try:
        if not raw_only_warning and set(request.methods) - {"raw"}:
            runs = _run_with_target(method_runs.run_all_methods, files, settings, request)
    except Invalid as error:
        if error.cause in INPUT_ERROR_CAUSES or (request.fmr and error.cause == "too-little-data"):
            raise
        raw_only_warning = f"These are raw scores' figures only. {error.detail}"
    basis: EvaluationBasis
    if len(files) > 1:
        basis = "other_scores"
    elif runs:
        basis = "held_out"
    else:
        basis = "same_scores"
    if runs is None:
        runs = _run_with_target(method_runs.run_raw_only, files, settings, request)

    file_contents: list[FileContents] = [
        {"name": name, **contents.summarize_contents(table, file_options)} for name, table in files
    ]
    warnings = [f"{file['name']}: {note}" for file in file_contents for note in file["notes"]]
    if raw_only_warning:
        warnings.append(raw_only_warning)
    warnings += _iter_score_warnings(files, settings, runs)
    warnings += runs.notes
    auto_calibration = runs.methods["auto"]["calibration"] if "auto" in runs.methods else None
    summary: ComparisonSummary = {
        "files": file_contents,
        "judged_on": basis,
        "direction": settings.direction,
        "target": runs.target,
        "by": request.by,
        "recommended": auto_calibration["method"] if auto_calibration else None,
        "methods": runs.methods,
        "weakest": runs.weakest,
        "warnings": list(dict.fromkeys(warnings)),
    }
    return Comparison(summary, runs.outcomes)


def pool(
    systems: Sequence[Comparison], exclude_weakest: Sequence[int] | None = None
) -> dict[str, list[PooledCurves]]:
    """Return the composite DET and pooled EPC of each method that all `systems` have.

    A method's list has the curves for all users, and then those without the weakest users, for each count in
    `exclude_weakest` in ascending order. The default counts are 5% and 10% of the ranked users.
    """
    if not systems or any(system.summary["judged_on"] != "other_scores" for system in systems):
        raise make_field_error(
            "systems",
            "pooling, and excluding the weakest users, need a development file and an evaluation file",
        )
    for system in systems:
        if not min(system.outcomes["raw"].trials.counts):
            raise make_too_little_data_error(
                f"{system.summary['files'][-1]['name']}: pooling needs scores of both labels."
            )
    ranked_count = min(int(np.sum(~np.isnan(system.outcomes["raw"].user_ratios))) for system in systems)
    if exclude_weakest is None:
        exclude_weakest = [round(share * ranked_count) for share in DEFAULT_EXCLUDED_SHARES]
    if exclude_weakest and (min(exclude_weakest) < 0 or max(exclude_weakest) >= ranked_count > 0):
        raise make_field_error(
            "exclude_weakest",
            f"each count must be at least 0 and below the number of ranked users ({ranked_count:,}), "
            f"got {', '.join(map(str, exclude_weakest))}",
        )
    return {
        method: [
            pooled_curves.pool_systems([system.outcomes[method] for system in systems], count)
            for count in sorted({0, *exclude_weakest})
        ]
        for method in systems[0].outcomes
        if all(method in system.outcomes for system in systems)
    }


def _explain_raw_only(files: Sequence[NamedTable], file_options: FileOptions) -> str | None:
    """Return a warning if the files lack the recurring user ids that normalization needs, or else None."""
    dev_file = files[0]
    eval_file = files[-1]
    dev_user_ids = dev_file.table.encode_column("user_id")[0]
    if file_name := next((name for name, table in files if "user_id" not in table), None):
        option = file_options.format_option("user_column")
        reason = f"we found no user ids in {file_name} (a table's are named with {option})"
    elif set(dev_user_ids).isdisjoint(eval_file.table.encode_column("user_id")[0]):
        reason = f"{dev_file.name} and {eval_file.name} have no user in common"
    elif len(dev_user_ids) == len(dev_file.table.frame):
        reason = f"no user in {dev_file.name} has more than one score"
    else:
        return None
    return f"These are raw scores' figures only, as {reason}. {USER_IDS_HINT}"


def _run_with_target(
    run: Callable[[Sequence[NamedTable], MatcherSettings, ComparisonRequest, dict[str, Any]], MethodRuns],
    files: Sequence[NamedTable],
    settings: MatcherSettings,
    request: ComparisonRequest,
) -> MethodRuns:
    """Call `run` at `request.fmr`. Without one, try the default FMR, then the EER if scores are too few."""
    try:
        return run(files, settings, request, {"kind": "fmr", "fmr": request.fmr or DEFAULT_TARGET_FMR})
    except Invalid as error:
        if request.fmr or error.cause != "too-little-data":
            raise
        return run(files, settings, request, {"kind": "eer"})


def _iter_score_warnings(
    files: Sequence[NamedTable], settings: MatcherSettings, runs: MethodRuns
) -> Iterator[str]:
    """Yield warnings about identical files, a doubtful direction, and trials that could not be scored."""
    dev_name, dev_table = files[0]
    eval_name, eval_table = files[-1]
    has_eval_file = len(files) > 1
    if has_eval_file and dev_table.frame["score"].sort().equals(eval_table.frame["score"].sort()):
        yield f"{dev_name} and {eval_name} hold the same scores, so expect higher error rates later."
    if settings.direction != dev_table.likely_direction:
        yield f"In {dev_name}, genuine scores are mostly {dev_table.likely_direction}: check the direction."
    outcomes = runs.outcomes["raw"]
    if not_enrolled_count := runs.methods["raw"]["evaluation"]["not_enrolled"]:
        yield (
            f"{not_enrolled_count:,} trials of {eval_name} are left out, as their users are not in "
            f"{dev_name}."
        )
    if not has_eval_file and (excluded_count := np.count_nonzero(~outcomes.is_counted)):
        yield f"{excluded_count:,} scores of {dev_name} are too good to be true, and left out of the rates."
    if fault_count := np.count_nonzero(outcomes.fault[outcomes.is_counted]):
        yield (
            f"{fault_count:,} trials of {eval_name} count as rejected: the score is too good to be true, "
            "or the user's own scores leave nothing to judge by."
        )
