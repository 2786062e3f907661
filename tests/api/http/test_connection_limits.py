"""A peer's use of memory, time and file descriptors is bounded, with or without a key."""

import contextlib
import time

import psutil
import pytest

from scorenorm import limits
from scorenorm.client import Client
from tests.support.http import HttpSession, format_request_head, open_socket
from tests.support.processes import start_server_with_limits
from tests.support.scores import create_calibrated_matcher

TIMEOUT_SECONDS = 0.5
VERIFY_HEAD = b"POST /v1/matchers/face/verify HTTP/1.1\r\nHost: x\r\n"


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    resource_limits = {"RLIMIT_NOFILE": 300}
    with start_server_with_limits(
        directory, resource_limits, REQUEST_TIMEOUT_SECONDS=TIMEOUT_SECONDS, IDLE_TIMEOUT_SECONDS=1
    ) as server:
        create_calibrated_matcher(server.client)
        yield server


def read_until_closed(connection):
    connection.settimeout(10)
    chunks = []
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(65_536):
            chunks.append(chunk)
    return b"".join(chunks)


@pytest.mark.parametrize(
    ("request_start", "repeated_bytes"),
    [
        (b"GET /", b"a"),
        (VERIFY_HEAD + b"X-Filler: ", b"a"),
        (VERIFY_HEAD, b"X-Filler: a\r\n"),
        (VERIFY_HEAD + b"Transfer-Encoding: chunked\r\n\r\n0\r\n", b"X-Trailer: a\r\n"),
    ],
    ids=["url", "one header", "many headers", "trailers"],
)
def test_unbounded_headers_close_the_connection(limited_server, request_start, repeated_bytes):
    process = psutil.Process(limited_server.process.pid)
    memory_before = process.memory_info().rss
    with open_socket(limited_server) as connection, pytest.raises(ConnectionError):
        connection.sendall(request_start + repeated_bytes * (64 * limits.MIB // len(repeated_bytes)))
    assert process.memory_info().rss - memory_before < 16 * limits.MIB


@pytest.mark.parametrize(
    ("header_size", "expected_status"),
    [(limits.MAX_HEADER_BYTES - 1000, 200), (limits.MAX_HEADER_BYTES, 431)],
)
def test_header_size_limit_excludes_the_body(limited_server, header_size, expected_status):
    attempts = [{"user_id": "alice", "score": 0.9}] * (3000 if expected_status == 200 else 1)
    with HttpSession(limited_server.url, limited_server.key) as api:
        response = api.post(
            "/v1/matchers/face/verify-batch",
            json={"attempts": attempts},
            headers={"X-Filler": "a" * header_size},
        )
    assert response.status_code == expected_status


@pytest.mark.parametrize(
    ("request_start", "expected"),
    [
        (b"", b""),
        (VERIFY_HEAD, b"HTTP/1.1 408"),
        (VERIFY_HEAD + b"Content-Length: 30\r\n\r\n", b"HTTP/1.1 401"),
        (VERIFY_HEAD + b"Authorization: Bearer KEY\r\nContent-Length: 30\r\n\r\n", b"HTTP/1.1 422"),
    ],
    ids=["nothing", "half the headers", "no body and no key", "no body"],
)
def test_incomplete_request_closes_the_connection(limited_server, request_start, expected):
    with open_socket(limited_server) as connection:
        connection.sendall(request_start.replace(b"KEY", limited_server.key.encode()))
        assert read_until_closed(connection)[:12] == expected


@pytest.mark.parametrize(
    ("request_start", "repeated_bytes"),
    [
        (VERIFY_HEAD + b"X-Filler: ", b"a"),
        (VERIFY_HEAD + b"Content-Length: 9999\r\n\r\n", b"a"),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", b"\r\n"),
    ],
    ids=["header", "refused body", "blank lines"],
)
def test_slowly_sent_bytes_do_not_keep_a_connection_open(limited_server, request_start, repeated_bytes):
    def send_slowly(connection):
        for _ in range(100):
            time.sleep(TIMEOUT_SECONDS / 10)
            connection.sendall(repeated_bytes)

    with open_socket(limited_server) as connection:
        connection.sendall(request_start)
        with pytest.raises(ConnectionError):
            send_slowly(connection)


def test_peer_that_reads_no_response_is_disconnected(limited_server):
    with open_socket(limited_server) as connection:
        connection.sendall(b"GET /console/plotly.min.js HTTP/1.1\r\nHost: x\r\n\r\n" * 20)
        time.sleep(2.5)
        assert read_until_closed(connection).count(b"HTTP/1.1 200") < 20


def test_idle_connection_outlasts_the_request_timeout(limited_server):
    with open_socket(limited_server) as connection:
        for _ in range(2):
            connection.sendall(format_request_head(limited_server, "HEAD /healthz"))
            assert connection.recv(65_536).startswith(b"HTTP/1.1 200")
            time.sleep(1.5 * TIMEOUT_SECONDS)


@pytest.mark.parametrize(
    "request_bytes", [b"", b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"], ids=["silent", "idle"]
)
def test_verify_succeeds_with_more_connections_than_file_descriptors(limited_server, request_bytes):
    limited_server.client.put_controls("face", keep_decisions_days=1)
    with contextlib.ExitStack() as stack:
        for _ in range(400):
            stack.enter_context(open_socket(limited_server)).sendall(request_bytes)
        with Client(limited_server.url, limited_server.key, retries=0) as client:
            assert client.verify("face", "alice", 0.9)["decision"] == "accept"
