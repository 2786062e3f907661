"""Expiry, revocation and last-use times of API keys."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from scorenorm.client import Client, Conflict, Invalid, Unauthorized
from tests.support.http import format_request_head, open_socket
from tests.support.processes import run_cli_process, wait_until
from tests.support.scores import FIXED_TARGET, make_score_rows


def get_key_record(client, key):
    records = client.keys()
    return next(record for record in records if record["id"] == key["id"])


def test_key_is_rejected_from_its_expiry_time(server, client, matcher):
    client.register(matcher, make_score_rows("alice", [0.9], [0.1]))
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    expiry = datetime.now(UTC) + timedelta(seconds=1.7)
    authorized_request_times = []
    with Client(server.url, client.create_key("verify", expires_at=expiry)["key"]) as verify_client:

        def is_key_expired():
            request_time = time.time()
            try:
                verify_client.verify(matcher, "alice", 1)
            except Unauthorized as error:
                return error.cause == "key-expired"
            authorized_request_times.append(request_time)
            return False

        wait_until(is_key_expired)
    assert max(authorized_request_times) < expiry.timestamp() + 0.001


@pytest.mark.parametrize(
    "expiry", ["2001-01-01T00:00:00Z", "2200-01-01T00:00:00", "9999-12-31T23:59:59-23:00", "soon"]
)
def test_expires_at_must_be_future_time_with_timezone(client, expiry):
    with pytest.raises(Invalid, match="expires_at"):
        client.create_key("verify", expires_at=expiry)


def test_last_used_at_is_set_only_for_used_key(server, client):
    used_key = client.create_key("admin")
    unused_key = client.create_key("admin")
    with Client(server.url, used_key["key"]) as admin_client:
        admin_client.matchers()
    wait_until(lambda: get_key_record(client, used_key)["last_used_at"])
    assert get_key_record(client, used_key)["last_used_at"] >= used_key["created_at"]
    assert get_key_record(client, unused_key)["last_used_at"] is None


def test_expiring_admin_key_does_not_allow_revoking_last_permanent_admin_key(scorenorm_server):
    environment = {
        "SCORENORM_URL": scorenorm_server.url,
        "SCORENORM_KEY": scorenorm_server.key,
        "TZ": "UTC-2",
    }
    # TZ is read when a process starts.
    result = run_cli_process("keys", "create", "admin", "--expires-at", "2200-01-02", "--json", **environment)
    assert json.loads(result.stdout)["expires_at"] == "2200-01-01T22:00:00Z"
    with pytest.raises(Conflict, match="never expires"):
        scorenorm_server.client.revoke_key(1)


def test_pending_verify_request_gets_401_after_key_revocation(server, client, matcher):
    client.register(matcher, make_score_rows("alice", [0.9], [0.1]))
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    key = client.create_key("verify")
    body = b'{"user_id": "alice", "score": 1}'
    with open_socket(server) as connection:
        request_line = f"POST /v1/matchers/{matcher}/verify"
        connection.sendall(
            format_request_head(replace(server, key=key["key"]), request_line, f"Content-Length: {len(body)}")
        )
        time.sleep(0.2)
        client.revoke_key(key["id"])
        time.sleep(0.6)
        connection.sendall(body)
        assert connection.recv(12) == b"HTTP/1.1 401"
