"""However the server is stopped, it exits and leaves no process that serves requests."""

import shutil
import signal
import socket
import sqlite3
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import metadata
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from scorenorm.testing import running_server
from tests.support.database import dump_database
from tests.support.http import HttpSession, assert_problem, format_request_head, open_socket, start_upload
from tests.support.processes import (
    PROJECT_ROOT,
    has_exited,
    start_server,
    start_server_with_limits,
    wait_until,
)
from tests.support.scores import create_calibrated_matcher, make_score_rows, register_synthetic_scores


def test_sigterm_lets_in_flight_requests_finish(database_url):
    with start_server(database_url) as server:
        server.client.put_matcher("face", "higher")
        with start_upload(server) as finish_upload:
            server.process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            assert finish_upload() == 201
        assert server.process.wait(20) == 0


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_stops_the_server_despite_a_partial_request_and_a_blocked_writer(workers):
    with (
        running_server(command=["serve", "--workers", workers]) as server,
        open_socket(server) as connection,
        closing(sqlite3.connect(server.directory / "scorenorm.db")) as blocker,
        HttpSession(server.url, server.key) as api,
        ThreadPoolExecutor() as pool,
    ):
        create_calibrated_matcher(server.client)
        connection.sendall(format_request_head(server, "POST /v1/matchers/face/scores", "Content-Length: 30"))
        blocker.execute("BEGIN IMMEDIATE")
        write_future = pool.submit(
            api.post, "/v1/matchers/face/scores", json={"scores": make_score_rows("bob", [1])}
        )
        time.sleep(1)
        child_processes = psutil.Process(server.process.pid).children(recursive=True)
        server.process.terminate()
        assert server.process.wait(28) == 0
        assert connection.recv(12) == b"HTTP/1.1 503"
        assert assert_problem(write_future.result(), 503)["type"].endswith("stopping")
        wait_until(lambda: all(map(has_exited, child_processes)))


def test_workers_exit_when_their_supervisor_is_killed():
    with running_server(command=["serve", "--workers", "2"]) as server:
        create_calibrated_matcher(server.client)
        child_processes = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        wait_until(lambda: all(map(has_exited, child_processes)))
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"{server.url}/healthz")
        socket.create_server(("127.0.0.1", urlsplit(server.url).port)).close()


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sqlite_file_is_complete_without_its_wal_after_sigterm(tmp_path, workers):
    with start_server(f"sqlite:///{tmp_path}/live.db", "--workers", workers) as server:
        create_calibrated_matcher(server.client)
        register_synthetic_scores(server.client, "face")  # A job process opens the file too.
        server.client.verify("face", "alice", 0.9)
        server.process.terminate()
        assert server.process.wait(20) == 0
    shutil.copy(tmp_path / "live.db", tmp_path / "copy.db")
    assert dump_database(f"sqlite:///{tmp_path}/copy.db") == dump_database(server.database_url)


def test_verify_request_interrupted_by_sigterm_returns_503(tmp_path):
    with (
        start_server_with_limits(tmp_path, SHUTDOWN_TIMEOUT_SECONDS=0.5, EXIT_TIMEOUT_SECONDS=1) as server,
        closing(sqlite3.connect(server.directory / "scorenorm.db")) as blocker,
        open_socket(server) as connection,
    ):
        create_calibrated_matcher(server.client)
        server.client.put_controls("face", max_failures=5)
        blocker.execute("BEGIN IMMEDIATE")
        server.client.matchers()  # This caches the key, so the next request takes the fast path.
        body = b'{"user_id": "alice", "score": 0.9}'
        connection.sendall(
            format_request_head(server, "POST /v1/matchers/face/verify", f"Content-Length: {len(body)}")
            + body
        )
        time.sleep(0.2)
        server.process.terminate()
        assert connection.recv(12) == b"HTTP/1.1 503"


def test_uvicorn_is_pinned_to_the_tested_minor_version():
    major, minor = map(int, metadata.version("uvicorn").split(".")[:2])
    dependencies = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"uvicorn>={major}.{minor},<{major}.{minor + 1}" in dependencies
