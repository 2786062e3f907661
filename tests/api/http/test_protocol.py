"""Third-party HTTP clients, pipelining, and requests that are slow, stalled or oversized."""

import contextlib
import json
import random
import re
import resource
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from scorenorm import limits
from scorenorm.errors import Invalid
from scorenorm.formats import json_structure
from tests.support.http import HttpSession, assert_problem, format_request_head, open_socket, start_upload
from tests.support.processes import wait_until
from tests.support.scores import (
    FIXED_TARGET,
    create_calibrated_matcher,
    make_score_rows,
    register_synthetic_scores,
)

ATTEMPT_JSON = json.dumps({"user_id": "alice", "score": 0.7})
UPGRADE_HEADERS = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
JAVA_CLIENT_SOURCE = """
import java.net.URI;
import java.net.http.*;

class Login {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(URI.create(args[0]))
            .header("Authorization", "Bearer " + args[1])
            .POST(HttpRequest.BodyPublishers.ofString(args[2])).build();
        for (int i = 0; i < 3; i++)
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


def run_external_client(*command):
    """Run `command`, and return the decision in each JSON line that it prints."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return [json.loads(line)["decision"] for line in output.splitlines()]


def test_java_and_curl_get_decisions_despite_http2_upgrade_headers(scorenorm_server, tmp_path):
    create_calibrated_matcher(scorenorm_server.client)
    url = f"{scorenorm_server.url}/v1/matchers/face/verify"
    key = scorenorm_server.key
    curl_command = [
        "curl",
        "-sS",
        "--noproxy",
        "*",
        "--http2",
        "-H",
        f"Authorization: Bearer {key}",
        "-d",
        ATTEMPT_JSON,
    ]
    assert run_external_client(*curl_command, "-w", r"\n", url, url) == ["accept"] * 2
    (tmp_path / "Login.java").write_text(JAVA_CLIENT_SOURCE)
    assert run_external_client("java", tmp_path / "Login.java", url, key, ATTEMPT_JSON) == ["accept"] * 3


def test_upgrade_headers_are_ignored_at_any_chunk_size(server, client, matcher):
    client.register(matcher, make_score_rows("alice", [0.9], [0.1]))
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    method_and_path = f"POST /v1/matchers/{matcher}/verify"
    fixed_length_request = (
        format_request_head(server, method_and_path, f"{UPGRADE_HEADERS}Content-Length: {len(ATTEMPT_JSON)}")
        + ATTEMPT_JSON.encode()
    )
    chunked_request = format_request_head(
        server, method_and_path, f"{UPGRADE_HEADERS}Transfer-Encoding: chunked"
    )
    chunked_request += f"{len(ATTEMPT_JSON):x}\r\n{ATTEMPT_JSON}\r\n0\r\n\r\n".encode()
    stream = (
        fixed_length_request
        + chunked_request
        + fixed_length_request
        + format_request_head(server, "GET /healthz", "Connection: close")
    )
    for chunk_size in (1, 7, 200, len(stream)):
        with open_socket(server) as connection:
            for start in range(0, len(stream), chunk_size):
                connection.sendall(stream[start : start + chunk_size])
            responses = b"".join(iter(lambda connection=connection: connection.recv(65536), b""))
        assert (responses.count(b" 200 OK"), responses.count(b'"accept"')) == (4, 3)


def test_pipelined_requests_get_responses_in_order(server, calibrated_matcher):
    def format_verify_request(user_id, score):
        body = json.dumps({"user_id": user_id, "score": score}).encode()
        return (
            format_request_head(
                server, f"POST /v1/matchers/{calibrated_matcher}/verify", f"Content-Length: {len(body)}"
            )
            + body
        )

    requests_by_outcome = {
        b"accept": format_verify_request("alice", 0.9),
        b"reject": format_verify_request("alice", 0.1),
        b"not_enrolled": format_verify_request("nobody", 0.9),
        b"422": format_verify_request("alice", "high"),
        b"404": format_request_head(server, "GET /v1/matchers/absent"),
    }
    expected_outcomes = random.Random(0).choices(list(requests_by_outcome), k=60)
    stream = b"".join(map(requests_by_outcome.get, expected_outcomes)) + format_request_head(
        server, "GET /healthz", "Connection: close"
    )
    for chunk_size in (150, 500, len(stream)):
        with open_socket(server) as connection:
            for start in range(0, len(stream), chunk_size):
                connection.sendall(stream[start : start + chunk_size])
                time.sleep(0.001)
            responses = b"".join(iter(lambda connection=connection: connection.recv(65536), b""))
        matches = re.findall(rb'"decision":"(\w+)"|HTTP/1.1 (4\d\d)', responses)
        assert [decision or status for decision, status in matches] == expected_outcomes


def test_cached_key_is_still_limited_to_its_role_and_matchers(
    server, client, calibrated_matcher, calibrated_fusion
):
    def get_verify_statuses(key, path, body):
        with HttpSession(server.url, key["key"]) as session:
            return {session.post(f"/v1/{path}/verify", json=body).status_code for _ in range(5)}

    attempt = json.loads(ATTEMPT_JSON)
    scoped_key = client.create_key("verify", matchers=[calibrated_matcher])
    assert get_verify_statuses(scoped_key, f"matchers/{calibrated_matcher}", attempt) == {200}
    assert get_verify_statuses(client.create_key("metrics"), f"matchers/{calibrated_matcher}", attempt) == {
        403
    }
    assert get_verify_statuses(
        client.create_key("verify", matchers=["other"]), f"matchers/{calibrated_matcher}", attempt
    ) == {403}
    assert get_verify_statuses(
        scoped_key,
        f"fusions/{calibrated_fusion}",
        {"user_id": "user-1", "scores": {f"{calibrated_fusion}a": 1}},
    ) == {403}


def test_connect_method_returns_400(server):
    with open_socket(server) as connection:
        connection.sendall(format_request_head(server, "CONNECT /healthz", UPGRADE_HEADERS.strip()))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    ("path", "allowed_methods"),
    [
        ("/v1/matchers/face", "DELETE, GET, PUT"),
        ("/v1/matchers/face/users/a/b", "DELETE, GET"),
        ("/v1/fusions/both/calibrations", "GET, POST"),
        ("/v1/matchers/face/verify", "POST"),
    ],
)
def test_405_response_lists_all_allowed_methods(api, path, allowed_methods):
    response = api.patch(path)
    assert (assert_problem(response, 405)["status"], response.headers["allow"]) == (405, allowed_methods)


def generate_memory_intensive_bodies(field, size):
    """Yield invalid JSON bodies of up to about `size` bytes that take the most memory to parse."""
    number_members = b",".join(b'"%x":0' % number for number in range(size // 11))
    yield b"{%b}" % number_members
    object_members = b",".join(
        b'"%x":{}' % number for number in range(min(size // 12, limits.MAX_JSON_ROWS - 9))
    )
    yield from (b"{%b}" % object_members, b'{"a":[],%b,"z":[]}' % object_members)
    for inner_object in (b"{%b}" % number_members, b'{"user_id":"a","scores":{%b}}' % number_members):
        yield b'{"%b":[%b]}' % (field, inner_object)
    for item in (b"0", b"[0]", b"{}", b'","', b'{"":{"":0}}', b"[" * 50 + b"]" * 50):
        yield b'{"%b":[%b0]}' % (field, (item + b",") * (size // (len(item) + 1) - 20))


@pytest.mark.stress
def test_json_bodies_are_rejected_within_a_memory_limit(scorenorm_server, is_long_run):
    server = scorenorm_server
    for seed, member in enumerate(("face", "voice")):
        server.client.put_matcher(member, "higher")
        register_synthetic_scores(server.client, member, users=20, seed=seed)
    server.client.put_fusion("both", ["face", "voice"])
    server.client.calibrate("face", FIXED_TARGET, activate=True)
    server.client.calibrate("both", FIXED_TARGET, activate=True, kind="fusion")
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (2**30, 2**30))
    scores_size = limits.MAX_JSON_BODY_BYTES if is_long_run else limits.MAX_BATCH_BODY_BYTES
    large_body_specs = {"verify-batch": (b"attempts", limits.MAX_BATCH_BODY_BYTES)}
    large_body_specs |= dict.fromkeys(("scores", "evaluations"), (b"scores", scores_size))
    with HttpSession(server.url, server.key) as api:
        operation_count = 0
        for path, operations in api.get("/openapi.json").json()["paths"].items():
            for method in (name for name in operations if "requestBody" in operations[name]):
                field, size = large_body_specs.get(
                    path.rpartition("/")[2], (b"target", limits.MAX_SMALL_BODY_BYTES)
                )
                for body in generate_memory_intensive_bodies(field, size):
                    url = path.format(matcher="face", fusion="both", user_id="a", decision_id="1")
                    headers = {"Content-Type": "application/json"}
                    assert_problem(api.request(method, url, content=body, headers=headers), 422)
                operation_count += 1
    assert operation_count >= 12
    assert server.client.verify("face", "user-1", 0.8)["decision"] == "accept"


@pytest.mark.parametrize("seed", range(5))
def test_json_structure_validation_ignores_syntax_characters_in_strings(seed):
    rng = random.Random(seed)
    user_ids = ("".join(rng.choices('{}[],"\\:é', k=rng.randrange(9))) for _ in range(2_000))
    rows = [
        {"user_id": user_id, "scores": {user_id: 1, "other": None}, "session": user_id}
        for user_id in user_ids
    ]
    body = json.dumps({"scores": rows}, indent=seed % 2 or None, ensure_ascii=seed < 3).encode()
    json_structure.validate_structure(body, "scores", 2_000)
    with pytest.raises(Invalid, match="at most 1999"):
        json_structure.validate_structure(body, "scores", 1_999)


def test_invalid_row_in_a_large_body_is_reported_by_index(api, matcher):
    rows = make_score_rows("alice", [1] * 1000) + make_score_rows("alice", [[1, {"a": 2}]])
    assert (
        assert_problem(api.post(f"/v1/matchers/{matcher}/scores", json={"scores": rows}), 422)["row"] == 1000
    )


def test_stalled_uploads_do_not_block_erasure(scorenorm_server):
    client = scorenorm_server.client
    create_calibrated_matcher(client)
    register_synthetic_scores(client, "face")
    with contextlib.ExitStack() as stack:
        for _ in range(10):
            stack.enter_context(start_upload(scorenorm_server, delay_seconds=0.05))
        client.erase("face", "alice")
        assert client.erase_everywhere("user-1")["matchers"] == ["face"]


def count_open_temporary_files(server):
    targets = []
    for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(str(descriptor.readlink()))
    return sum("scorenorm-" in target and target.endswith("(deleted)") for target in targets)


@contextlib.contextmanager
def start_export(server):
    """Request an export, and leave its body unread until the block ends."""
    with open_socket(server) as connection:
        connection.sendall(format_request_head(server, "GET /v1/matchers/face/scores"))
        assert connection.recv(12) == b"HTTP/1.1 200"
        yield


def register_large_score_set(server):
    server.client.put_matcher("face", "higher")
    server.client.register("face", b"user_id,label,score\n" + (b"a" * 250 + b",genuine,1\n") * 100_000)


def test_aborted_export_closes_its_temporary_file(scorenorm_server):
    register_large_score_set(scorenorm_server)
    with start_export(scorenorm_server):
        wait_until(lambda: count_open_temporary_files(scorenorm_server) == 1)
    wait_until(lambda: count_open_temporary_files(scorenorm_server) == 0, timeout_seconds=5)


@pytest.mark.slow
def test_idle_timeout_closes_stalled_transfers_but_not_slow_ones(scorenorm_server):
    server = scorenorm_server
    duration_seconds = limits.IDLE_TIMEOUT_SECONDS + 10
    register_large_score_set(server)

    def send_upload(keeps_sending):
        first_chunk = b"user_id,label,score\n" + b"alice,genuine,1\n" * 5000
        chunk = b"alice,genuine,1\n" * 190
        with open_socket(server) as connection:
            length_header = f"Content-Length: {len(first_chunk) + duration_seconds * len(chunk)}"
            connection.sendall(
                format_request_head(server, "POST /v1/matchers/face/scores", length_header) + first_chunk
            )
            for _ in range(duration_seconds):
                time.sleep(1)
                if keeps_sending:
                    connection.sendall(chunk)
            return int(connection.recv(100).split()[1])

    with start_export(server), ThreadPoolExecutor() as pool:
        assert list(pool.map(send_upload, (True, False))) == [201, 422]
        assert count_open_temporary_files(server) == 0
