"""Migrations, databases in earlier formats, the integrity check, and sampled calibration."""

import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from scorenorm.calibration import calibrator
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.data.matchers import MatcherSettings
from scorenorm.errors import Conflict, Invalid
from scorenorm.server.calibrations import service as calibration_service
from scorenorm.server.db import tables
from scorenorm.server.db.factory import open_database
from scorenorm.server.db.migration import migrate_database
from scorenorm.server.demo import format_synthetic_csv
from scorenorm.server.scores import deletion_service, integrity_service
from scorenorm.server.scores import service as score_service
from scorenorm.server.scores.uploads import BodyOptions, Upload
from scorenorm.server.systems import service as system_service
from scorenorm.testing import running_server
from tests.support.processes import PROJECT_ROOT, run_cli, run_cli_process
from tests.support.scores import (
    FIXED_TARGET,
    HIGHER_SETTINGS,
    ONE_PERCENT_TARGET,
    make_score_rows,
    make_synthetic_trials,
)

FORMAT_0001_DIRECTORY = PROJECT_ROOT / "tests/fixtures/formats/0001"


@pytest.fixture
def database(database_url):
    with contextlib.closing(open_database(database_url)) as database:
        migrate_database(database)
        yield database


def populate_database(database, **trial_options):
    system_service.put_matcher(database, "face", HIGHER_SETTINGS, None)
    upload = Upload(format_synthetic_csv(make_synthetic_trials(**trial_options)[1]), BodyOptions())
    score_service.register_scores(database, "face", [score_service.RegistrationRequest(upload)])


def test_table_definitions_match_the_migrations(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_concurrent_migrations_succeed(database_url):
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: run_cli_process("migrate", SCORENORM_DATABASE_URL=database_url), range(4))
        )
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 4


def test_newer_database_format_is_rejected_at_startup(database, tmp_path):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    result = run_cli_process("serve", "--port", "0", cwd=tmp_path, SCORENORM_DATABASE_URL=database.url)
    assert (result.returncode, "newer release" in result.stderr) == (2, True)


def restore_dump(database_url, directory):
    """Load the SQL dump in `directory` into the database.

    The dumps represent databases that earlier releases wrote. Never regenerate them.
    """
    if database_url.startswith("sqlite"):
        with contextlib.closing(sqlite3.connect(open_database(database_url).file)) as connection:
            connection.executescript((directory / "sqlite.sql").read_text())
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute((directory / "postgresql.sql").read_text())


def test_format_0001_with_tiny_likelihoods_uploaded_in_parts_migrates(database_url):
    restore_dump(database_url, FORMAT_0001_DIRECTORY / "likelihoods")
    with running_server({"SCORENORM_DATABASE_URL": database_url}) as server:
        client = server.client
        assert client.verify("gmm", "user-0", 0.01)["normalized_score"] == pytest.approx(0.7624568584372785)
        assert client.register("gmm", client.export("gmm"))["duplicate"]
        assert client.calibrate("gmm", FIXED_TARGET, activate=True, idempotency_key="once")["id"] == 1
    assert run_cli("check", SCORENORM_DATABASE_URL=database_url).returncode == 0


def test_format_0001_migrates_without_data_loss(database_url):
    restore_dump(database_url, FORMAT_0001_DIRECTORY)
    recording = json.loads((FORMAT_0001_DIRECTORY / "answers.json").read_text())
    with running_server(
        {"SCORENORM_DATABASE_URL": database_url, "SCORENORM_ADMIN_KEY": recording["key"]}
    ) as server:
        for method, arguments, expected in recording["calls"]:
            response = getattr(server.client, method)(*arguments)
            if "Zoë" in arguments:
                # Her only impostor score is an outlier. Format 0001's release ignored her whole profile,
                # whereas this one ignores only that score.
                server.client.register("face", make_score_rows("twin", [0.8]))
                assert response == server.client.verify("face", "twin", 0.6) | {"user_id": "Zoë"}
                assert (response["decision"], response["threshold"] >= 0.3635) == ("accept", True)
                server.client.erase("face", "twin")
                server.client.remove_batch("face", server.client.batches("face")["batches"][0]["id"])
            elif method == "export":
                assert response.decode() == expected
            else:
                assert {name: response[name] for name in expected} == pytest.approx(expected)
        (policy,) = server.client.policies("face")
        assert (policy["name"], policy["calibration_id"], policy["key_id"]) == ("default", 1, 1)
        assert server.client.policies("both", kind="fusion")[0]["activated_at"].startswith("2027-01-02")
        assert server.client.health("both", kind="fusion")["status"] == "ok"
        assert server.client.overview("voice")["scores_since_calibration"] == 0
        assert server.client.register("voice", server.client.export("voice"))["duplicate"]
        assert server.client.activate("face", 1)["max_fnmr"] == 1
    assert run_cli("check", SCORENORM_DATABASE_URL=database_url).returncode == 0


def assert_contains(actual, expected):
    """Compare nested JSON values, allowing `actual` to have fields that `expected` lacks."""
    if isinstance(expected, dict):
        for field, value in expected.items():
            assert_contains(actual[field], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == (pytest.approx(expected, rel=1e-12) if isinstance(expected, float) else expected)


def test_format_0005_returns_the_responses_recorded_by_its_release(database_url):
    directory = PROJECT_ROOT / "tests/fixtures/formats/0005"
    restore_dump(database_url, directory)
    recording = json.loads((directory / f"{database_url.partition(':')[0]}.json").read_text())
    environment = {"SCORENORM_DATABASE_URL": database_url, "SCORENORM_ADMIN_KEY": recording["key"]}
    with running_server(environment) as server:
        for call in recording["calls"]:
            response = getattr(server.client, call["method"])(*call["args"], **call["kwargs"])
            if call["method"] == "user" and call["args"][0] == "face":
                # That release left Zoë unranked, because one of her scores is an outlier.
                del call["response"]["rank"], call["response"]["ranked_users"]
            assert_contains(response.decode() if isinstance(response, bytes) else response, call["response"])
        target = {"kind": "fmr", "fmr": 0.05}
        retry = server.client.calibrate(
            "face", target, method="llr", activate=True, idempotency_key="face-once"
        )
        assert retry["id"] == 1
        with pytest.raises(Invalid, match="Idempotency-Key"):
            server.client.register("face", make_score_rows("new", [1]), idempotency_key="face-once")
    assert run_cli("check", SCORENORM_DATABASE_URL=database_url).returncode == 0


def test_calibration_fails_if_the_matcher_is_redefined_concurrently(database, monkeypatch):
    populate_database(database, users=20)
    original_calibrate = calibrator.calibrate

    def reverse_direction_then_calibrate(*arguments):
        deletion_service.remove_batches(database, "face", 1, None)
        system_service.put_matcher(database, "face", MatcherSettings(direction="lower"), None)
        return original_calibrate(*arguments)

    monkeypatch.setattr(calibrator, "calibrate", reverse_direction_then_calibrate)
    with pytest.raises(Conflict, match="redefined"):
        calibration_service.create_calibration(
            database, "matcher", "face", CalibrationRequest(target=ONE_PERCENT_TARGET)
        )


@pytest.mark.parametrize(
    ("corrupting_statement", "expected_message"),
    [
        ("DELETE FROM packs WHERE user_id = 'user-1'", "not whole"),
        ("DELETE FROM profiles WHERE user_id = 'user-1'", "1 profiles differ"),
        ("UPDATE systems SET genuine = 1", "totals"),
    ],
)
def test_check_command_detects_corruption(database, corrupting_statement, expected_message):
    populate_database(database, users=5)
    assert integrity_service.check_integrity(database) == {"face": []}
    with database.write() as connection:
        connection.exec_driver_sql(corrupting_statement)
    result = run_cli("check", SCORENORM_DATABASE_URL=database.url)
    assert (result.returncode, expected_message in result.stdout) == (1, True)


@pytest.mark.parametrize(
    "trial_options",
    [{"users": 3000, "impostor": 20}, {"users": 30, "genuine": 500, "impostor": 2500}],
    ids=str,
)
def test_sampled_calibration_is_noted_repeatable_and_close_to_the_full_one(
    database, monkeypatch, trial_options
):
    populate_database(database, **trial_options)
    request = CalibrationRequest(target=ONE_PERCENT_TARGET)
    full_calibration = calibration_service.create_calibration(database, "matcher", "face", request)
    monkeypatch.setattr("scorenorm.calibration.request.MAX_SAMPLE_SIZE", 40_000)
    sampled_calibration, repeated_calibration = (
        calibration_service.create_calibration(database, "matcher", "face", request) for _ in range(2)
    )
    assert "seeded sample" in sampled_calibration["notes"][-1]
    assert (
        sampled_calibration["estimates"]["genuine_trials"]
        + sampled_calibration["estimates"]["impostor_trials"]
        < 60_000
    )
    assert sampled_calibration["threshold"] == repeated_calibration["threshold"]
    assert np.isclose(sampled_calibration["threshold"], full_calibration["threshold"], rtol=0.05)
