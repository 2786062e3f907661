"""Authentication, roles, request size limits, and the absence of secrets from logs and errors."""

import contextlib
import json
import re
import socket
import stat
import time
from urllib.parse import urlsplit

import httpx
import pytest

from scorenorm.client import Client, Conflict, Unauthorized
from scorenorm.server.auth import service as auth_service
from scorenorm.server.db.factory import open_database
from scorenorm.testing import running_server
from tests.support.database import dump_database
from tests.support.http import HttpSession, assert_problem
from tests.support.processes import PROJECT_ROOT, run_cli_process
from tests.support.scores import FIXED_TARGET, make_score_rows, register_synthetic_scores

PUBLIC_PATHS = {"/healthz", "/readyz"}
# Listed here, not read from the OpenAPI document, so that giving a role another route fails a test.
VERIFY_ROUTES = {
    *(
        ("post", f"/v1/{kind}s/{{{kind}}}/{endpoint}")
        for kind in ("matcher", "fusion")
        for endpoint in ("verify", "verify-batch")
    ),
    ("get", "/v1/fusions/{fusion}/users/{user_id}"),
}
ROUTES_BY_ROLE = {
    "metrics": {("get", "/metrics")},
    "verify": VERIFY_ROUTES,
    "enroll": VERIFY_ROUTES
    | {("post", "/v1/matchers/{matcher}/scores"), ("get", "/v1/matchers/{matcher}/users/{user_id}")}
    | {("put", f"/v1/{kind}s/{{{kind}}}/decisions/{{decision_id}}/label") for kind in ("matcher", "fusion")},
}
ROUTES = [
    (method, path)
    for path, operations in json.loads((PROJECT_ROOT / "openapi/openapi.json").read_text())["paths"].items()
    for method in operations
    if path not in PUBLIC_PATHS
]


def collect_route_statuses(server, key):
    """Return the status code of every route in `ROUTES`, requested with `key` for nonexistent resources."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with httpx.Client(base_url=server.url, headers=headers, timeout=60) as session:
        bodies = {"/v1/fusions/{fusion}": {"matchers": ["a", "b"]}}
        return {
            (method, path): session.request(
                method, re.sub(r"{\w+}", "999999", path), json=bodies.get(path, {})
            ).status_code
            for method, path in ROUTES
        }


def test_every_non_public_route_requires_valid_key(server, client):
    revoked_key = client.create_key("admin")
    with Client(server.url, revoked_key["key"]) as revoked_client:
        revoked_client.matchers()
        client.revoke_key(revoked_key["id"])
        for send_request in (
            revoked_client.matchers,
            lambda: revoked_client.create_key("admin"),
            lambda: revoked_client.register("a", b""),
        ):
            with pytest.raises(Unauthorized):
                send_request()
    time.sleep(1)
    for key in (None, "wrong", revoked_key["key"]):
        assert set(collect_route_statuses(server, key).values()) == {401}
    assert {
        httpx.get(server.url + path).status_code for path in (*PUBLIC_PATHS, "/docs", "/openapi.json")
    } == {200}


def test_key_revoked_during_body_upload_gets_401_and_changes_nothing(server, client, name):
    key = client.create_key("admin")

    def iter_body_and_revoke_key():
        yield b'{"direction": '
        time.sleep(0.2)
        client.revoke_key(key["id"])
        yield b'"higher"}'

    with HttpSession(server.url, key["key"]) as session:
        assert_problem(session.put(f"/v1/matchers/{name}", content=iter_body_and_revoke_key()), 401)
    assert name not in [matcher["name"] for matcher in client.matchers()]


def test_create_key_rechecks_revocation_under_write_lock(server, client):
    key = client.create_key("admin")
    client.revoke_key(key["id"])
    with contextlib.closing(open_database(server.database_url)) as database, pytest.raises(Unauthorized):
        auth_service.create_key(database, auth_service.KeyRequest(role="admin"), key["id"])


def test_every_route_rejects_unknown_and_repeated_query_parameters(api, matcher):
    for method, path in [*ROUTES, *(("get", public_path) for public_path in PUBLIC_PATHS)]:
        problem = assert_problem(
            api.request(method, re.sub(r"{\w+}", "1", path) + "?subject=keys", json={}), 422
        )
        assert problem["field"] == "subject"
    response = api.post(f"/v1/matchers/{matcher}/scores?replace=true&replace=false", json={})
    assert "twice" in assert_problem(response, 422)["detail"]


@pytest.mark.parametrize("role", [*ROUTES_BY_ROLE, "admin"])
def test_role_can_access_only_its_routes(server, client, role):
    statuses = collect_route_statuses(server, client.create_key(role)["key"])
    assert {route for route, status in statuses.items() if status != 403} == ROUTES_BY_ROLE.get(
        role, set(ROUTES)
    )
    assert max(statuses.values()) < 500


def test_matcher_scoped_key_can_list_only_its_matchers_and_access_no_others(server, client, matcher):
    key = client.create_key("admin", matchers=[matcher])["key"]
    accessible_routes = {
        route for route, status in collect_route_statuses(server, key).items() if status != 403
    }
    assert accessible_routes == {("get", "/v1/matchers"), ("get", "/v1/fusions")}
    client.put_matcher(f"{matcher}-other", "higher")
    with Client(server.url, key) as scoped_client:
        assert [entry["name"] for entry in scoped_client.matchers()] == [matcher]


def send_raw_request(server, path, headers, body=b"", should_disconnect=False):
    """Send a POST over a socket. Return the status code, or None without reading if `should_disconnect`."""
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port), timeout=10) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n".encode() + body)
        return None if should_disconnect else int(connection.recv(100).split()[1])


@pytest.mark.parametrize("endpoint", ["verify", "verify-batch", "scores", "calibrations", "evaluations"])
def test_401_and_413_are_sent_before_body_is_read(server, matcher, endpoint):
    path = f"/v1/matchers/{matcher}/{endpoint}"
    assert send_raw_request(server, path, "Content-Length: 100") == 401
    assert (
        send_raw_request(server, path, f"Authorization: Bearer {server.key}\r\nContent-Length: {2**28 + 1}")
        == 413
    )


@pytest.mark.parametrize("endpoint", ["verify", "calibrations"])
def test_oversized_chunked_body_returns_413(api, matcher, endpoint):
    assert_problem(api.post(f"/v1/matchers/{matcher}/{endpoint}", content=iter([b" " * 9000] * 2)), 413)


def test_verify_batch_rejects_more_than_10000_attempts(api, matcher):
    attempts = [{"user_id": "a", "score": 1}] * 10_001
    response = api.post(f"/v1/matchers/{matcher}/verify-batch", json={"attempts": attempts})
    assert "10000" in assert_problem(response, 422)["detail"]


@pytest.mark.parametrize("row_count", [10, 20_000])
def test_truncated_upload_stores_nothing(server, client, matcher, row_count):
    body = b"user_id,label,score\n" + b"alice,genuine,1\n" * row_count
    headers = f"Authorization: Bearer {server.key}\r\nContent-Length: {len(body) + 16}"
    send_raw_request(server, f"/v1/matchers/{matcher}/scores", headers, body, should_disconnect=True)
    client.register(matcher, body)
    time.sleep(0.3)
    assert client.batches(matcher)["total"] == 1


@pytest.mark.parametrize("key", ["secret", "a" * 40, "password" * 4, "abcdefghij" * 3])
def test_serve_rejects_weak_admin_key(tmp_path, key):
    result = run_cli_process("serve", "--port", "0", cwd=tmp_path, SCORENORM_ADMIN_KEY=key)
    assert (result.returncode, "too weak" in result.stderr, key in result.stderr) == (2, True, False)
    assert list(tmp_path.iterdir()) == []


def test_last_admin_key_cannot_be_revoked_and_new_environment_key_replaces_old(database_url):
    with running_server({"SCORENORM_DATABASE_URL": database_url}) as first_server:
        first_server.client.create_key("admin", matchers=["face"])
        with pytest.raises(Conflict, match="last admin"):
            first_server.client.revoke_key(first_server.client.keys()[0]["id"])
    with running_server({"SCORENORM_DATABASE_URL": database_url}) as second_server:
        assert [event["action"] for event in second_server.client.audit()["events"][:2]] == [
            "key.create",
            "key.revoke",
        ]
        with Client(second_server.url, first_server.key) as old_key_client, pytest.raises(Unauthorized):
            old_key_client.matchers()


def test_erased_id_is_absent_from_database_and_secrets_are_absent_from_logs(database_url):
    erased_id = "secret-person"
    score = 0.7654321
    with (
        running_server({"SCORENORM_DATABASE_URL": database_url}) as server,
        HttpSession(server.url, server.key) as api,
    ):
        client = server.client
        for matcher in ("face", "voice"):
            client.put_matcher(matcher, "higher")
            register_synthetic_scores(client, matcher, users=20)
            impostor_rows = make_score_rows(
                "user-1",
                [],
                [0.3],
                probe_id=erased_id,
                session=f"{erased_id}/a",
                trial_id=f"{erased_id}/a.wav",
            )
            client.register(
                matcher,
                make_score_rows(erased_id, [score], [-9999]) + impostor_rows,
                idempotency_key=erased_id,
                replace=True,
            )
            assert (
                client.calibrate(matcher, FIXED_TARGET, activate=True)["flagged_users"][0]["user_id"]
                == erased_id
            )
            client.put_controls(matcher, keep_decisions_days=1, max_failures=5)
            client.verify_batch(
                matcher, [{"user_id": erased_id, "score": attempt_score} for attempt_score in (score, 0)]
            )
            client.lock(matcher, erased_id, f"{erased_id} called")
            client.user(matcher, erased_id)
            client.export(matcher, erased_id)
        client.put_fusion("both", ["face", "voice"])
        client.calibrate("both", FIXED_TARGET, kind="fusion", activate=True)
        client.put_controls("both", kind="fusion", keep_decisions_days=1)
        client.verify_fused("both", erased_id, {"face": score})
        client.lock("both", erased_id, kind="fusion")
        error_responses = [
            api.post("/v1/matchers/face/verify", json={"user_id": erased_id, "score": str(score)}),
            api.get(f"/v1/matchers/face/users/{erased_id}-else"),
            api.get(f"/{erased_id}"),
        ]
        assert erased_id in dump_database(database_url)
        assert client.erase_everywhere(erased_id) == {"matchers": ["face", "voice"]}
        assert erased_id not in dump_database(database_url)
        assert server.key not in dump_database(database_url)
        assert client.user("face", "user-1")["impostor"]["count"] == 1
        assert client.audit()["events"][0]["action"] == "user.erase"
        if database_url.startswith("sqlite"):
            for file in open_database(database_url).file.parent.glob("test.db*"):
                assert erased_id.encode() not in file.read_bytes()
                assert stat.S_IMODE(file.stat().st_mode) == 0o600

        log = (server.directory / "server.log").read_text()
        metrics = api.get("/metrics").text
        for text in (log, metrics, *(response.text for response in error_responses)):
            assert not any(secret in text for secret in (erased_id, str(score), server.key))
        entries_by_request_id = {entry["request_id"]: entry for entry in map(json.loads, log.splitlines())}
        assert (
            entries_by_request_id[error_responses[1].headers["x-request-id"]]["route"]
            == "/v1/matchers/{matcher}/users/{user_id}"
        )
