"""SQLite's mutual exclusion of writers and checkpoints, and its lock timeout."""

import contextlib
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event

from scorenorm.errors import Unavailable
from scorenorm.server.db import sqlite, tables
from scorenorm.server.db.database import LOCK_TIMEOUT_SECONDS
from scorenorm.server.db.migration import migrate_database
from scorenorm.server.db.sqlite import SqliteDatabase
from tests.support.http import HttpSession
from tests.support.scores import create_calibrated_matcher, make_score_rows


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(SqliteDatabase(f"sqlite:///{tmp_path}/test.db")) as database:
        migrate_database(database)
        yield database


def write_random_bytes(database, byte_count):
    with database.write() as connection:
        connection.execute(tables.scratch.insert(), {"filler": os.urandom(byte_count)})


def test_checkpoint_blocks_other_writers(database, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_SECONDS", 0.05)
    checkpoints = []

    @event.listens_for(database.engine, "before_cursor_execute")
    def assert_write_is_blocked(_connection, _cursor, statement, *_):
        if "wal_checkpoint" in statement:
            with (
                contextlib.closing(SqliteDatabase(database.url)) as other_database,
                pytest.raises(Unavailable),
            ):
                write_random_bytes(other_database, 1)
            checkpoints.append(statement)

    write_random_bytes(database, 2 * sqlite.MAX_WAL_BYTES)
    with database.write() as connection:
        database.request_scrub(connection)
    database.scrub()
    database.checkpoint(1)
    assert len(checkpoints) >= 3
    with database.read() as connection:
        settings = [
            connection.exec_driver_sql(f"PRAGMA {pragma}").scalar()
            for pragma in ("wal_autocheckpoint", "fullfsync")
        ]
    assert settings == [0, 1]


def test_wal_size_stays_bounded(database):
    for _ in range(30):
        write_random_bytes(database, sqlite.MAX_WAL_BYTES // 4)
    assert database.file.with_name("test.db-wal").stat().st_size < 2 * sqlite.MAX_WAL_BYTES


@contextlib.contextmanager
def start_blocked_writers(server, api):
    """Hold the write lock, and yield the futures of 20 write requests. Each returns (status, seconds)."""
    create_calibrated_matcher(server.client)

    def send_timed_write(index):
        start_time = time.monotonic()
        if index % 2:
            response = api.put(f"/v1/matchers/m{index}", json={"direction": "higher"})
        else:
            response = api.post(
                "/v1/matchers/face/scores?replace=true", json={"scores": make_score_rows("bob", [1])}
            )
        return response.status_code, time.monotonic() - start_time

    with (
        ThreadPoolExecutor(20) as pool,
        contextlib.closing(sqlite3.connect(server.directory / "scorenorm.db")) as blocker,
    ):
        blocker.execute("BEGIN IMMEDIATE")
        futures = [pool.submit(send_timed_write, index) for index in range(20)]
        time.sleep(0.5)
        yield futures


def test_blocked_writers_do_not_block_readers(scorenorm_server):
    with HttpSession(scorenorm_server.url, scorenorm_server.key) as api:
        with start_blocked_writers(scorenorm_server, api) as futures:
            for path in ("/metrics", "/v1/matchers", "/v1/matchers/face/ranking"):
                assert api.get(path).status_code == 200
            assert not any(future.done() for future in futures)
        assert {future.result()[0] for future in futures} == {200, 201}


@pytest.mark.slow
def test_blocked_writers_all_fail_within_one_lock_timeout(scorenorm_server):
    with (
        HttpSession(scorenorm_server.url, scorenorm_server.key) as api,
        start_blocked_writers(scorenorm_server, api) as futures,
    ):
        statuses, durations = zip(*(future.result() for future in futures), strict=True)
    assert set(statuses) == {503}
    assert max(durations) < 1.5 * LOCK_TIMEOUT_SECONDS
