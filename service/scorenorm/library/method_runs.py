"""Fits each normalization method to one matcher's development scores, and evaluates it."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypedDict, get_args

from scorenorm import options
from scorenorm.calibration import calibrator
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.score_source import TableScoreSource
from scorenorm.data.table import ScoreTable
from scorenorm.data.validation import Rate, validate_model
from scorenorm.errors import prefix_errors
from scorenorm.evaluation import evaluator
from scorenorm.evaluation.outcomes import TrialOutcomes
from scorenorm.library.model import LibraryCalibration, Model
from scorenorm.metrics import heldout
from scorenorm.schemas.evaluations import EvaluationResult
from scorenorm.schemas.users import RankedUser

# The most users, or outliers, that a comparison lists.
MAX_LISTED_COUNT = 20
# Each thread holds a calibration in memory.
THREAD_COUNT = min(os.cpu_count() or 1, 4)


class ComparisonRequest(evaluator.EvaluationOptions):
    """The options of an evaluation, the target FMR, and the methods to compare."""

    fmr: Rate | None = None
    methods: Sequence[options.Method] = get_args(options.Method)


class NamedTable(NamedTuple):
    """A table of scores, and the name by which messages refer to it."""

    name: str
    table: ScoreTable


class MethodResult(TypedDict):
    """One method's results. `calibration` is None if raw scores were evaluated without profiles."""

    calibration: LibraryCalibration | None
    evaluation: EvaluationResult


class MethodRuns(NamedTuple):
    """The results and trial outcomes at `target` by method name, with the weakest users and any warnings."""

    target: dict[str, Any]
    methods: dict[str, MethodResult]
    outcomes: dict[str, TrialOutcomes]
    weakest: list[RankedUser]
    notes: list[str]


def run_all_methods(
    files: Sequence[NamedTable], settings: MatcherSettings, request: ComparisonRequest, target: dict[str, Any]
) -> MethodRuns:
    """Fit `raw` and the requested methods to the first file, and evaluate them on the second.

    Without a second file, they are evaluated on the first file's held-out scores.
    """
    dev_name, dev_table = files[0]
    eval_table = files[1].table if len(files) > 1 else None

    def build_request(**fields: Any) -> CalibrationRequest:
        return validate_model(CalibrationRequest, {"target": target, "max_fnmr": 1.0, **fields})

    def run_method(method: options.Method) -> tuple[Model, TrialOutcomes, EvaluationResult]:
        # Raw scores are the baseline, so they get no measures.
        model = Model(sources, system_scores, build_request(method=method, measures=method != "raw"))
        return model, *model.evaluate_table(eval_table, request)

    def list_weakest_users() -> list[RankedUser]:
        eer_model = Model(sources, system_scores, build_request(target={"kind": "eer"}, measures=False))
        return eer_model.ranking(criterion="risk", limit=MAX_LISTED_COUNT)["users"]

    methods = [method for method in get_args(options.Method) if method in ("raw", *request.methods)]
    # NumPy releases the GIL, so the threads run in parallel.
    with prefix_errors(dev_name), ThreadPoolExecutor(THREAD_COUNT) as executor:
        sources = [TableScoreSource(settings, dev_table.encode_column("user_id")[0], dev_table)]
        system_scores = SystemScores.load(sources, build_request(), None)
        # The last methods are the slowest, so they are submitted first.
        futures = {method: executor.submit(run_method, method) for method in reversed(methods)}
        runs = MethodRuns(target, {}, {}, executor.submit(list_weakest_users).result(), [])
        for method in methods:
            model, runs.outcomes[method], evaluation = futures[method].result()
            runs.methods[method] = {"calibration": model.calibration, "evaluation": evaluation}
    # The notes are those of the last method's model.
    if outliers := model.wild_scores():
        runs.notes.append(_describe_outliers(files[0], outliers))
    runs.notes.extend(model.calibration["notes"])
    return runs


def run_raw_only(
    files: Sequence[NamedTable], settings: MatcherSettings, request: ComparisonRequest, target: dict[str, Any]
) -> MethodRuns:
    """Set one threshold on the first file's raw scores, and evaluate it on the last file.

    No profiles are used, and no outliers are removed.
    """
    for name, table in files:
        with prefix_errors(name):
            table.validate_for_matcher(settings)
    dev_name, dev_table = files[0]
    raw_scores = heldout.wrap_raw_scores(dev_table.to_trials(settings.to_similarity(dev_table.scores[0])))
    with prefix_errors(dev_name):
        threshold = validate_model(CalibrationRequest, {"target": target}).target.solve(raw_scores)
    epc = calibrator.find_epc_thresholds(raw_scores.curve) if len(files) > 1 else ()
    outcomes = TrialOutcomes.from_raw_scores(files[-1].table, settings, threshold, epc)
    result: MethodResult = {
        "calibration": None,
        "evaluation": evaluator.summarize_outcomes(outcomes, request),
    }
    return MethodRuns(target, {"raw": result}, {"raw": outcomes}, [], [])


def _describe_outliers(file: NamedTable, outliers: Sequence[dict[str, Any]]) -> str:
    unit = file.table.position_unit
    lines = "".join(
        f"\n  {unit.capitalize()} {outlier[unit]}: {outlier['score']:g}, of {outlier['user_id']}"
        for outlier in outliers[:MAX_LISTED_COUNT]
    )
    return (
        f"{file.name}: {len(outliers):,} scores are left out of the users' profiles. They lie far outside "
        f"the others, as error codes do, and samples compared with themselves.{lines}"
    )
