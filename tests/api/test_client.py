"""The synchronous and asynchronous clients: errors, proxies, retries and concurrency."""

import asyncio
import contextlib
import http.server
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from scorenorm.client import AsyncClient, Busy, Client, Invalid, NotFound, ScorenormError, Unavailable
from tests.support.scores import FIXED_TARGET, make_score_rows


@contextlib.contextmanager
def start_lossy_proxy(upstream_url, drop_count, delay_seconds=0):
    """Forward every POST to `upstream_url`, but drop the first `drop_count` responses by disconnecting.

    Yield the proxy's URL and the list of upstream responses.
    """
    responses = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            responses.append(
                response := httpx.post(upstream_url + self.path, content=body, headers=dict(self.headers))
            )
            time.sleep(delay_seconds)
            if len(responses) > drop_count:
                self.send_response_only(response.status_code)
                self.send_header("Content-Type", response.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(response.content)

    with start_http_server(Handler) as url:
        yield url, responses


@contextlib.contextmanager
def start_http_server(handler_class):
    with http.server.HTTPServer(("127.0.0.1", 0), handler_class) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{http_server.server_port}"
        finally:
            http_server.shutdown()


@contextlib.contextmanager
def start_stub_gateway(status, body):
    """Respond to every request with `status` and `body`. Yield the URL and the list of requested paths."""
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response_only(status)
            self.send_header("Content-Type", "application/problem+json")
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

    with start_http_server(Handler) as url:
        yield url, paths


@pytest.mark.parametrize(
    "body", [b'{"title": "Slow down"}', b'{"type": 1}', b"[]", b"null", b"<html>", b"\xff"]
)
@pytest.mark.parametrize(("status", "error_type"), [(429, Busy), (200, ScorenormError)])
def test_client_raises_scorenorm_error_for_unexpected_gateway_response(status, body, error_type):
    with (
        start_stub_gateway(status, body) as (url, _),
        Client(url, retries=0) as client,
        pytest.raises(error_type) as exc_info,
    ):
        client.matchers()
    assert exc_info.value.cause == "unexpected-answer"


@pytest.mark.parametrize("prefix", ["/some/prefix", "/some/prefix/"])
def test_client_preserves_path_prefix_and_percent_encodes_user_id(prefix):
    body = json.dumps({"user_id": "a/b é"}).encode()
    with start_stub_gateway(200, body) as (url, paths), Client(url + prefix, retries=0) as client:
        client.verify("face", "a/b é", 0.5)
        client.user("face", "a/b é")
    assert [path.partition("?")[0] for path in paths] == [
        "/some/prefix/v1/matchers/face/verify",
        "/some/prefix/v1/matchers/face/users/a%2Fb%20%C3%A9",
    ]


@pytest.fixture
def no_proxy_variables(monkeypatch):
    for name in [variable for variable in os.environ if variable.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.usefixtures("no_proxy_variables")
@pytest.mark.parametrize(
    ("variable", "scheme"), [("HTTP_PROXY", "http"), ("ALL_PROXY", "socks5"), ("ALL_PROXY", "socks")]
)
def test_client_bypasses_proxy_for_loopback_url(server, monkeypatch, variable, scheme):
    async def list_keys():
        async with AsyncClient(server.url.replace("127.0.0.1", "localhost"), server.key) as client:
            return await client.keys()

    with start_stub_gateway(502, b"") as (proxy_url, proxied_paths), Client(server.url, server.key) as client:
        monkeypatch.setenv(variable, proxy_url.replace("http", scheme))
        assert client.keys()[0]["id"] == asyncio.run(list_keys())[0]["id"]
    assert not proxied_paths


@pytest.mark.usefixtures("no_proxy_variables")
def test_client_uses_proxy_for_remote_url(monkeypatch):
    with (
        start_stub_gateway(200, b'{"keys": []}') as (proxy_url, proxied_paths),
        Client("http://scorenorm.invalid") as client,
    ):
        monkeypatch.setenv("ALL_PROXY", proxy_url.replace("http", "socks"))
        with pytest.raises(Invalid, match="NO_PROXY"):
            client.keys()
        monkeypatch.setenv("ALL_PROXY", proxy_url)
        assert (client.keys(), proxied_paths) == ([], ["http://scorenorm.invalid/v1/keys"])


def test_retried_registration_is_stored_once(server, matcher):
    with start_lossy_proxy(server.url, 2) as (url, responses), Client(url, server.key) as client:
        assert client.register(matcher, iter(make_score_rows("alice", [1])))["accepted"] == 1
    assert (len(responses), server.client.user(matcher, "alice")["genuine"]["count"]) == (3, 1)


def test_client_does_not_retry_non_idempotent_request(server):
    with (
        start_lossy_proxy(server.url, 1) as (url, responses),
        Client(url, server.key) as client,
        pytest.raises(Unavailable),
    ):
        client.create_key("verify")
    assert len(responses) == 1


def test_verify_raises_unavailable_on_timeout(server, matcher):
    with (
        start_lossy_proxy(server.url, 1, delay_seconds=0.5) as (url, _),
        Client(url, server.key, timeout=0.1, retries=0) as client,
        pytest.raises(Unavailable, match="Timeout"),
    ):
        client.verify(matcher, "alice", 1)


@pytest.mark.parametrize("delay_seconds", [0, 0.3], ids=["disconnect", "timeout"])
@pytest.mark.parametrize(
    ("method", "args"), [("verify", ["alice", 0]), ("verify_batch", [[{"user_id": "alice", "score": 0}]])]
)
def test_verify_with_lost_response_counts_one_failure_and_logs_one_decision(
    server, calibrated_matcher, delay_seconds, method, args
):
    server.client.put_controls(calibrated_matcher, max_failures=2, keep_decisions_days=1)
    with (
        start_lossy_proxy(server.url, 3, delay_seconds) as (url, _),
        Client(url, server.key, timeout=0.2) as client,
        pytest.raises(Unavailable),
    ):
        getattr(client, method)(calibrated_matcher, *args)
    assert len(server.client.decisions(calibrated_matcher)["decisions"]) == 1
    assert server.client.verify(calibrated_matcher, "alice", 1)["decision"] == "accept"


@pytest.mark.parametrize(("status", "request_count"), [(429, 3), (502, 1), (503, 1), (504, 1)])
def test_verify_is_retried_only_if_request_was_not_processed(status, request_count):
    with (
        start_stub_gateway(status, b"") as (url, paths),
        Client(url) as client,
        pytest.raises(ScorenormError),
    ):
        client.verify_fused("login", "alice", {"face": 1})
    assert len(paths) == request_count


@pytest.mark.parametrize(
    ("method", "args", "response"),
    [
        ("verify", ["mallory", 1], {"user_id": "alice", "decision": "accept"}),
        ("verify_fused", ["mallory", {"face": 1}], {"user_id": "alice", "decision": "accept"}),
        ("capture", ["mallory"], {"user_id": "alice", "matchers": []}),
        ("verify_batch", [[{"user_id": "mallory"}]], {"decisions": [{"user_id": "alice"}]}),
        ("verify_fused_batch", [[{"user_id": "alice"}] * 2], {"decisions": [{"user_id": "alice"}]}),
    ],
)
def test_client_raises_unavailable_if_response_user_ids_differ_from_request(method, args, response):
    with (
        start_stub_gateway(200, json.dumps(response).encode()) as (url, _),
        Client(url) as client,
        pytest.raises(Unavailable) as exc_info,
    ):
        getattr(client, method)("face", *args)
    assert exc_info.value.cause == "wrong-user"


FORKING_SCRIPT = """
import os, sys
from scorenorm.client import Client

url, key, matcher = sys.argv[1:]
client = Client(url, key, retries=0)

def check_user(user_id, score, expected):
    for _ in range(30):
        assert client.verify(matcher, user_id, score)["decision"] == expected
        assert client.user(matcher, user_id)["user_id"] == user_id

check_user("alice", 1, "accept")
for _ in range(3):
    if not os.fork():
        check_user("bob", 0, "reject")
        client.close()
        os._exit(0)
check_user("alice", 1, "accept")
assert [os.wait()[1] for _ in range(3)] == [0] * 3
check_user("alice", 1, "accept")
"""


def test_forked_processes_use_separate_connections(server, calibrated_matcher):
    command = [sys.executable, "-c", FORKING_SCRIPT, server.url, server.key, calibrated_matcher]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr


def test_async_client_works_in_successive_and_concurrent_event_loops(server, calibrated_matcher):
    client = AsyncClient(server.url, server.key, retries=0)

    def verify_in_new_loop(_):
        return asyncio.run(client.verify(calibrated_matcher, "alice", 1))["decision"]

    assert list(map(verify_in_new_loop, range(4))) == ["accept"] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verify_in_new_loop, range(8))) == ["accept"] * 8


def test_async_client_registers_calibrates_and_verifies_concurrently(server, matcher):
    async def run_workflow():
        async with AsyncClient(server.url, server.key) as client:
            await client.register(matcher, make_score_rows("alice", [1], [0]))
            await client.calibrate(matcher, FIXED_TARGET, activate=True)
            with pytest.raises(NotFound) as exc_info:
                await client.user(matcher, "bob")
            assert exc_info.value.cause == "user-not-found"
            return await asyncio.gather(*(client.verify(matcher, "alice", step / 20) for step in range(20)))

    decisions = asyncio.run(run_workflow())
    assert [decision["normalized_score"] for decision in decisions] == [step / 20 for step in range(20)]


def test_client_and_testing_modules_import_no_server_dependencies():
    code = "import sys, scorenorm.client, scorenorm.testing; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "scorenorm.client.connections" in module_names
    assert not {"fastapi", "pydantic", "numpy", "scipy", "polars", "sqlalchemy"} & set(module_names)
