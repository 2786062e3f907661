"""A stored model contains all of its decision parameters, and a corrupt or newer model is never used."""

import contextlib
import json
import runpy
import zlib

import pytest
from pydantic import TypeAdapter

from scorenorm.calibration.model import CalibratedModel
from scorenorm.client import Conflict
from scorenorm.schemas.calibrations import CalibrationSummary
from scorenorm.scoring import outliers, population
from scorenorm.server.calibrations import model_codec
from scorenorm.server.db import tables
from scorenorm.server.db.factory import open_database
from tests.support.processes import PROJECT_ROOT
from tests.support.scores import (
    FIXED_TARGET,
    ONE_PERCENT_TARGET,
    append_scores,
    decide_scores,
    fit_model,
    make_score_rows,
    make_synthetic_trials,
)

_, TRIALS, _ = make_synthetic_trials(users=40)
MODEL = fit_model(TRIALS, ONE_PERCENT_TARGET, method="llr").model
ENCODED_MODEL = model_codec.encode_model(MODEL)


def patch_encoded_model(old_text, new_text):
    """Return `ENCODED_MODEL` with `old_text` replaced by `new_text`, and a valid checksum.

    This simulates a model that another release wrote.
    """
    fields = ENCODED_MODEL[ENCODED_MODEL.index('{"scorer"') : -1]
    assert old_text in fields
    fields = fields.replace(old_text, new_text, 1)
    return (
        f'{{"version":{model_codec.MODEL_VERSION},"checksum":{zlib.crc32(fields.encode())},"model":{fields}}}'
    )


def test_model_round_trips_through_codec():
    assert (
        model_codec.decode_model(ENCODED_MODEL)
        == model_codec.decode_model(patch_encoded_model("llr", "llr"))
        == MODEL
    )


@pytest.mark.parametrize(
    "text",
    [
        ENCODED_MODEL.replace(
            f'"version":{model_codec.MODEL_VERSION}', f'"version":{model_codec.MODEL_VERSION + 1}'
        ),
        ENCODED_MODEL.replace('"threshold":', '"threshold":-').replace("--", ""),
        ENCODED_MODEL[:-20],
        "{}",
        patch_encoded_model('"guard":', '"account_guard":'),
        patch_encoded_model('"guard":', '"measures":[1],"guard":'),
        patch_encoded_model('"gamma":0.5,', ""),
        patch_encoded_model('"gamma":0.5', '"gamma":"0.5"'),
        patch_encoded_model('"llr"', '"t-norm"'),
    ],
    ids=range(9),
)
def test_decode_model_rejects_corrupt_or_newer_model(text):
    with pytest.raises(Conflict, match="damaged, or from a newer release"):
        model_codec.decode_model(text)


def test_migration_does_not_convert_model_with_invalid_checksum():
    convert_model = runpy.run_path(PROJECT_ROOT / "migrations/versions/0004_measures.py")["convert_model"]
    fields = '{"scorer": {"normalizers": []}}'
    valid_model = f'{{"version":2,"checksum":{zlib.crc32(fields.encode())},"model":{fields}}}'
    assert convert_model(valid_model).startswith('{"version":3')
    assert convert_model(valid_model.replace("[]", "[{}]")).startswith('{"version":2')


def test_verify_and_activate_reject_corrupt_model(server, client, matcher):
    client.register(matcher, make_score_rows("alice", [0.9], [0.1]))
    corrupt_calibration_id = client.calibrate(matcher, FIXED_TARGET, activate=True)["id"]
    with contextlib.closing(open_database(server.database_url)) as database, database.write() as connection:
        connection.execute(
            tables.calibrations.update().where(tables.calibrations.c.id == corrupt_calibration_id),
            {"model": "{}"},
        )
    with pytest.raises(Conflict, match="damaged"):
        client.verify(matcher, "alice", 0.9)
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    with pytest.raises(Conflict, match="damaged"):
        client.activate(matcher, corrupt_calibration_id)
    assert client.verify(matcher, "alice", 0.9)["decision"] == "accept"
    assert client.calibrations(matcher)["total"] == 2


@pytest.mark.parametrize("method", ["f-norm", "z-norm", "llr"])
def test_stored_model_decisions_do_not_depend_on_module_constants(monkeypatch, method):
    encoded_model = model_codec.encode_model(fit_model(TRIALS, ONE_PERCENT_TARGET, method=method).model)
    edge_case_trials = append_scores(
        TRIALS.take(TRIALS.user > 2),
        [0, 0, 1, 1, 2],
        [True, False, False, False, False],
        [0, 0.8, 0.3, 0.3, 0.1],
    )

    def compute_scores_and_thresholds():
        decisions = decide_scores(
            model_codec.decode_model(encoded_model),
            edge_case_trials.profiles,
            edge_case_trials.profiles.counts * 0 + 0.6,
        )
        return decisions.normalized.tolist(), decisions.threshold.tolist()

    original_results = compute_scores_and_thresholds()
    for module in (population, outliers):
        for name, value in vars(module).items():
            if name.isupper() and isinstance(value, int | float):
                monkeypatch.setattr(module, name, value * 3)
    assert compute_scores_and_thresholds() == original_results


def test_stored_model_fields_match_snapshot():
    """If this fails, write the migration, raise `MODEL_VERSION` if needed, and update stored_fields.json."""
    schemas = TypeAdapter(tuple[CalibratedModel, CalibrationSummary]).json_schema()["$defs"]
    fields = {name: list(schema["properties"]) for name, schema in schemas.items()}
    assert fields == json.loads((PROJECT_ROOT / "tests/fixtures/formats/stored_fields.json").read_text())
    assert all(schema["required"] == fields[name] for name, schema in schemas.items())
