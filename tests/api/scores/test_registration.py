"""Matchers and the registration, removal, erasure and export of scores, on both databases."""

import csv
import gzip
import io
import json
import math
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest

from scorenorm.client import Conflict, Invalid, NotFound
from tests.support.http import assert_problem
from tests.support.scores import FIXED_TARGET, make_score_rows, register_synthetic_scores


def test_profile_contains_sample_statistics(client, matcher):
    genuine = [0.9, 0.7, 0.85]
    impostor = [0.1, 0.3, 0.2, 0.25]
    assert client.register(matcher, make_score_rows("alice", genuine[:1], impostor[:3]))["accepted"] == 4
    client.register(matcher, make_score_rows("alice", genuine[1:], impostor[3:]))
    user = client.user(matcher, "alice")
    for label, scores in (("genuine", genuine), ("impostor", impostor)):
        expected = {"count": len(scores), "mean": statistics.mean(scores), "std": statistics.stdev(scores)}
        assert user[label] == pytest.approx(expected)
    f_ratio = (user["genuine"]["mean"] - user["impostor"]["mean"]) / (
        user["genuine"]["std"] + user["impostor"]["std"]
    )
    assert user["eer"] == pytest.approx(0.5 - 0.5 * math.erf(f_ratio / math.sqrt(2)))


def test_std_is_exact_for_large_offsets_and_restored_by_batch_removal(client, matcher):
    for step in (1, 2, 3):
        client.register(matcher, make_score_rows("alice", impostor=[1e9 + step]))
    original_statistics = client.user(matcher, "alice")["impostor"]
    assert original_statistics == {"count": 3, "mean": 1e9 + 2, "std": 1}
    outlier_batch = client.register(
        matcher, make_score_rows("alice", impostor=[1e15]) + make_score_rows("bob", [1])
    )
    client.remove_batch(matcher, outlier_batch["batch_id"])
    assert client.user(matcher, "alice")["impostor"] == original_statistics
    assert client.matcher(matcher)["users"] == 1
    with pytest.raises(NotFound):
        client.remove_batch(matcher, outlier_batch["batch_id"])


@pytest.mark.parametrize(
    "user_id", ["007", "a/b+c=", "Zoë", " padded ", "...", "%2F?#", "'; DROP", "x" * 256, "a/../b", "/"]
)
def test_user_ids_are_opaque_strings(client, matcher, user_id):
    client.register(matcher, make_score_rows(user_id, [1]) + make_score_rows("7", [2]))
    assert client.user(matcher, user_id)["genuine"]["mean"] == 1
    client.erase(matcher, user_id)
    assert client.matcher(matcher)["users"] == 1


@pytest.mark.parametrize("user_id", ["", ".", "..", "a\n", "\0", "x" * 257])
def test_client_and_server_reject_unsafe_user_ids(api, client, matcher, user_id):
    with pytest.raises(Invalid):
        client.erase(matcher, user_id)
    problem = assert_problem(
        api.post(f"/v1/matchers/{matcher}/scores", json={"scores": make_score_rows(user_id, [1])}), 422
    )
    assert problem["field"] == "scores[0].user_id"


def test_trailing_newline_in_path_is_not_stripped(api, client, matcher):
    client.register(matcher, make_score_rows("alice", [1]))
    assert_problem(api.delete(f"/v1/matchers/{matcher}/users/alice%0A"), 404)
    assert client.matcher(matcher)["users"] == 1


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        *(
            (f'"label": "genuine", "score": {invalid_score}', "score")
            for invalid_score in ("NaN", "Infinity", "1e999", "true", '"1"', "2e15", "null", "11")
        ),
        ('"label": "client", "score": 1', "label"),
        ('"label": "genuine", "score": 1, "probe_id": "bob"', "probe_id"),
        ('"label": "genuine", "score": 1, "sesion": "a"', "sesion"),
        ('"label": "genuine", "score": 1, "session": "a\\nb"', "session"),
    ],
)
def test_invalid_row_is_reported_and_nothing_is_stored(api, client, name, fields, field):
    client.put_matcher(name, "higher", score_range=[0, 10])
    body = f'{{"scores": [{json.dumps(make_score_rows("alice", [1])[0])}, {{"user_id": "alice", {fields}}}]}}'
    response = api.post(
        f"/v1/matchers/{name}/scores", content=body, headers={"Content-Type": "application/json"}
    )
    problem = assert_problem(response, 422)
    assert (problem["row"], problem["field"].rpartition(".")[2]) == (1, field)
    assert (client.matcher(name)["users"], client.batches(name)["total"]) == (0, 0)


@pytest.mark.parametrize(
    "body", ['{"scores": []}', "", "{", "[" * 5000, '{"scores": [{"user_id": "\\ud800"}]}']
)
@pytest.mark.parametrize("endpoint", ["scores", "verify", "verify-batch", "calibrations", "evaluations"])
def test_empty_or_malformed_body_returns_422(api, matcher, endpoint, body):
    assert_problem(
        api.post(
            f"/v1/matchers/{matcher}/{endpoint}", content=body, headers={"Content-Type": "application/json"}
        ),
        422,
    )


def test_matcher_with_scores_rejects_scale_change_and_unconfirmed_deletion(client, matcher):
    client.register(matcher, make_score_rows("alice", [1], [0]))
    for change in ({"direction": "lower"}, {"direction": "higher", "transform": "atanh"}):
        with pytest.raises(Conflict):
            client.put_matcher(matcher, **change)
    with pytest.raises(Conflict, match="confirm"):
        client.delete_matcher(matcher)
    client.delete_matcher(matcher, confirm=matcher)
    assert client.put_matcher(matcher, "lower")["users"] == 0


def test_changing_direction_of_empty_matcher_deletes_calibrations(client, matcher):
    client.register(matcher, make_score_rows("alice", [1], [0]))
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    client.erase(matcher, "alice")
    assert client.put_matcher(matcher, "lower")["active_calibration_id"] is None
    assert client.calibrations(matcher)["total"] == 0


def test_replace_affects_only_users_in_request(client, matcher):
    client.register(matcher, make_score_rows("alice", [1, 2], [0]) + make_score_rows("bob", [3]))
    client.register(matcher, make_score_rows("alice", [5]), replace=True)
    alice = client.user(matcher, "alice")
    assert (alice["genuine"]["mean"], alice["impostor"]["count"]) == (5, 0)
    assert client.user(matcher, "bob")["genuine"]["count"] == 1
    assert [batch["stored"] for batch in client.batches(matcher)["batches"]] == [1, 1]
    assert client.audit(limit=1)["events"][0]["action"] == "users.re-enrol"


def test_export_round_trips_and_escapes_spreadsheet_formulas(client, matcher):
    special_ids = [
        "=1+1",
        "-5",
        "@x",
        "'=quoted",
        "'",
        " a",
        "b ",
        '\'" c"',
        'say "hi"; bye,',
        "007",
        "Zoë",
        "NaN",
    ]
    scores = [
        row
        for user_id in special_ids
        for row in make_score_rows(user_id, [0.1 + 0.2, 1e-300], session=user_id)
    ]
    scores += [
        row
        for user_id in special_ids
        for row in make_score_rows("alice", [], [-1 / 3], probe_id=user_id, trial_id=user_id)
    ]
    client.register(matcher, scores)
    export = client.export(matcher)
    for row in csv.DictReader(io.StringIO(export.decode())):
        assert not any(
            row[column].startswith(tuple("=+-@")) for column in ("user_id", "probe_id", "session", "trial_id")
        )
    client.put_matcher(copy_name := f"{matcher}-copy", "higher")
    client.register(copy_name, gzip.compress(export))
    assert client.export(copy_name) == export
    assert all(client.user(copy_name, user_id) == client.user(matcher, user_id) for user_id in special_ids)
    assert client.export(matcher, "007").decode().splitlines()[1:] == [
        "007,genuine,0.30000000000000004,,007,",
        "007,genuine,1e-300,,007,",
    ]


def test_large_file_is_stored_by_job_process(client, matcher):
    register_synthetic_scores(client, matcher)
    totals = client.matcher(matcher)
    assert (totals["users"], totals["genuine_scores"], totals["impostor_scores"]) == (200, 2000, 10_000)
    assert client.export(matcher).count(b"\n") == 12_001


def test_concurrent_registrations_are_all_stored_and_fail_independently(api, client, matcher):
    def post_scores(number):
        score = "bad" if number % 10 == 0 else number
        return api.post(
            f"/v1/matchers/{matcher}/scores",
            json={"scores": make_score_rows("alice", [score] * (1 + number % 3))},
        )

    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(post_scores, range(200)))
    assert [response.status_code for response in responses] == [
        201 if number % 10 else 422 for number in range(200)
    ]
    batch_sizes = {batch["id"]: batch["accepted"] for batch in client.batches(matcher, limit=200)["batches"]}
    results = {number: response.json() for number, response in enumerate(responses) if number % 10}
    for number, result in results.items():
        counts = batch_sizes[result["batch_id"]], result["accepted"], result["genuine_scores"]
        assert (counts, result["users"], result["impostor_scores"]) == ((1 + number % 3,) * 3, 1, 0)
    remaining_scores = [
        number for number in range(200) if number % 10 and number != 101 for _ in range(1 + number % 3)
    ]
    client.remove_batch(matcher, responses[101].json()["batch_id"])
    expected = {
        "count": len(remaining_scores),
        "mean": statistics.mean(remaining_scores),
        "std": statistics.stdev(remaining_scores),
    }
    assert client.user(matcher, "alice")["genuine"] == pytest.approx(expected)


def test_requests_with_same_idempotency_key_take_effect_once(client, matcher):
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(
                lambda _: client.register(matcher, make_score_rows("alice", [1], [0]), idempotency_key="k"),
                range(16),
            )
        )
        calibrations = list(
            pool.map(
                lambda _: client.calibrate(matcher, FIXED_TARGET, activate=True, idempotency_key="c"),
                range(8),
            )
        )
    assert responses == [responses[0]] * 16
    assert client.user(matcher, "alice")["genuine"]["count"] == 1
    newer_calibration = client.calibrate(matcher, FIXED_TARGET, activate=True)
    assert calibrations == [client.calibrate(matcher, FIXED_TARGET, activate=True, idempotency_key="c")] * 8
    assert client.matcher(matcher)["active_calibration_id"] == newer_calibration["id"]
    for different_request in (
        {"scores": make_score_rows("alice", [2])},
        {"scores": make_score_rows("alice", [1], [0]), "replace": True},
    ):
        with pytest.raises(Invalid, match="Idempotency-Key"):
            client.register(matcher, idempotency_key="k", **different_request)


def test_json_body_is_parsed_with_curl_default_content_type(api, name):
    curl_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.put(f"/v1/matchers/{name}", content='{"direction": "higher"}', headers=curl_headers).is_success
    body = json.dumps({"scores": make_score_rows("alice", [1])})
    assert api.post(f"/v1/matchers/{name}/scores", content=body, headers=curl_headers).json()["accepted"] == 1
