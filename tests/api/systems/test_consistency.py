"""Matchers and fusions behave consistently, and definitions that exist in two modules agree."""

import json
import shutil
import subprocess
import sys

import polars as pl
import pytest

from scorenorm import options
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.client import queries
from scorenorm.data.matchers import FusionSettings, MatcherSettings
from scorenorm.diagnostics.ranking import RankingQuery
from scorenorm.server.calibrations.routes import EvaluationQuery
from scorenorm.server.demo import format_synthetic_csv
from scorenorm.server.scores.routes import RegistrationQuery
from tests.support.processes import PROJECT_ROOT
from tests.support.scores import ONE_PERCENT_TARGET, make_synthetic_trials, register_synthetic_scores


@pytest.fixture
def identical_members(client, name):
    """Create a fusion of two matchers with identical scores. Return their names and evaluation scores."""
    members = [f"{name}-a", f"{name}-b"]
    for member in members:
        client.put_matcher(member, "higher")
        eval_trials = register_synthetic_scores(client, member, users=100)[1]
    client.put_fusion(name, members)
    return members, pl.read_csv(format_synthetic_csv(eval_trials.take(eval_trials.user < 30)))


def test_exclude_weakest_selects_among_evaluated_users(client, name, identical_members):
    members, eval_scores = identical_members
    client.calibrate(members[0], ONE_PERCENT_TARGET, activate=True)
    client.calibrate(name, ONE_PERCENT_TARGET, kind="fusion", activate=True)
    table = eval_scores.with_columns(**dict.fromkeys(members, "score")).write_csv().encode()
    for system, kind in ((members[0], "matcher"), (name, "fusion")):
        evaluation = client.evaluate(system, table, kind=kind, exclude_weakest=20)
        assert (evaluation["excluded_users"], evaluation["frr_distribution"]["users"]) == (20, 10)


def test_explicit_default_options_give_same_calibration(client, name, identical_members):
    defaults = CalibrationRequest(target=ONE_PERCENT_TARGET).model_dump()
    implicit_calibration, explicit_calibration = (
        client.calibrate(name, kind="fusion", **request)
        for request in ({"target": ONE_PERCENT_TARGET}, defaults)
    )
    assert (implicit_calibration["method"], implicit_calibration["threshold"]) == (
        explicit_calibration["method"],
        explicit_calibration["threshold"],
    )


@pytest.mark.parametrize(
    ("options_type", "request_model", "positional_names"),
    [
        (options.MatcherOptions, MatcherSettings, {"direction"}),
        (options.FusionOptions, FusionSettings, {"matchers"}),
        (options.CalibrationOptions, CalibrationRequest, {"target"}),
        (options.RankingOptions, RankingQuery, set()),
        (queries.RegistrationQueryOptions, RegistrationQuery, {"trials_bytes"}),
        (queries.EvaluationQueryOptions, EvaluationQuery, {"trials_bytes"}),
    ],
)
def test_typed_keyword_options_match_request_model_fields(options_type, request_model, positional_names):
    assert set(options_type.__annotations__) | positional_names == set(request_model.model_fields)


@pytest.mark.parametrize(
    ("literal_name", "module", "expression"),
    [
        ("MethodName", "scoring/methods/z_shift", "fit(method='copy').calibration['method']"),
        ("RatioName", "diagnostics/criteria/f_ratio", "fit().ranking(criterion='copy')['criterion']"),
        (
            "TargetKind",
            "thresholds/targets/eer",
            "fit(target={'kind': 'copy'}).calibration['target']['kind']",
        ),
    ],
)
def test_new_method_criterion_or_target_needs_only_module_and_literal_value(
    tmp_path, literal_name, module, expression
):
    package_directory = shutil.copytree(PROJECT_ROOT / "service/scorenorm", tmp_path / "scorenorm")
    module_path = package_directory / f"{module}.py"
    options_path = package_directory / "options.py"
    module_path.with_name("copy.py").write_text(module_path.read_text().replace('"eer"', '"copy"'))
    options_path.write_text(
        options_path.read_text().replace(f"{literal_name} = Literal[", f'{literal_name} = Literal["copy", ')
    )
    (tmp_path / "dev.csv").write_bytes(format_synthetic_csv(make_synthetic_trials(users=20)[1]))
    code = (
        "import functools, scorenorm; "
        f"fit = functools.partial(scorenorm.fit, 'dev.csv', direction='higher', "
        f"target={json.dumps(ONE_PERCENT_TARGET)}); "
        f"print({expression})"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "copy\n", result.stderr
