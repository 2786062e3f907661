"""Erasure removes an id from concurrent decisions' records, from upload names and from the SQLite file."""

import contextlib
import random
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from scorenorm.data.matchers import MatcherSettings
from scorenorm.server.db import sqlite_pages
from scorenorm.server.db.factory import open_database
from scorenorm.server.db.migration import migrate_database
from scorenorm.server.scores import integrity_service
from scorenorm.server.scores import service as score_service
from scorenorm.server.scores.uploads import BodyOptions, Upload
from scorenorm.server.systems import service as system_service
from scorenorm.server.users import erasure_service
from tests.support.database import dump_database
from tests.support.processes import wait_until
from tests.support.scores import FIXED_TARGET, make_score_rows


@pytest.mark.parametrize(
    "controls", [{"keep_decisions_days": 1}, {"max_failures": 9, "keep_decisions_days": 1}]
)
@pytest.mark.parametrize("kind", ["matcher", "fusion"])
def test_concurrent_decisions_log_no_profile_of_erased_user(client, calibrated_fusion, kind, controls):
    member = f"{calibrated_fusion}a"
    name = calibrated_fusion if kind == "fusion" else member
    client.calibrate(member, FIXED_TARGET, activate=True)
    client.put_controls(name, kind=kind, **controls)
    user_ids = [f"user-{index}" for index in range(6)]
    attempt = {"scores": {member: 0.8}} if kind == "fusion" else {"score": 0.8}
    verify_batch = client.verify_fused_batch if kind == "fusion" else client.verify_batch

    def verify_until_done(erasure_future):
        while not erasure_future.done():
            verify_batch(name, [{"user_id": user_id, **attempt} for user_id in user_ids])

    with ThreadPoolExecutor(5) as pool:
        erasure_future = pool.submit(lambda: [client.erase(member, user_id) for user_id in user_ids])
        list(pool.map(verify_until_done, [erasure_future] * 4))
        erasure_future.result()
    records = client.decisions(name, kind=kind, limit=10_000)["decisions"]
    assert [record for record in records if record["profiles"][member]["genuine"]["count"]] == []


def test_decision_concurrent_with_erasure_is_not_accepted_or_logged(scorenorm_server):
    server = scorenorm_server
    client = scorenorm_server.client
    client.put_matcher("face", "higher")
    client.register("face", make_score_rows("alice", [1], [0]) + make_score_rows("bob", [1], [0]))
    client.calibrate("face", FIXED_TARGET, activate=True)
    client.put_controls("face", keep_decisions_days=1, max_failures=5)
    attempts = [{"user_id": "alice", "score": 1}, {"user_id": "bob", "score": 1}]

    with contextlib.closing(open_database(server.database_url)) as database, ThreadPoolExecutor(1) as pool:
        response_futures = []
        request_scrub = database.request_scrub

        def verify_before_commit(connection):
            response_futures.append(pool.submit(client.verify_batch, "face", attempts))
            time.sleep(0.5)
            request_scrub(connection)

        database.request_scrub = verify_before_commit
        erasure_service.erase_user(database, "face", "alice", None)
    decisions = [
        (decision["decision"], bool(decision["decision_id"])) for decision in response_futures[0].result()
    ]
    assert decisions == [("not_enrolled", False), ("accept", True)]
    assert "alice" not in dump_database(server.database_url)


def test_erasure_removes_id_from_upload_and_file_names(server, client, matcher):
    erased_id = f"{matcher}-person"
    client.register(matcher, make_score_rows(erased_id, [0.8]), upload=f"{erased_id}-first")
    client.register(matcher, make_score_rows(erased_id, [0.9]), upload=f"{erased_id}-second", replace=True)
    client.register(
        matcher,
        make_score_rows("bob", [], [0.1], probe_id=erased_id),
        upload=erased_id,
        file_name=f"{erased_id}.csv.gz",
    )
    client.register(
        matcher, make_score_rows("bob", [0.7]) + make_score_rows(erased_id, [0.6]), upload="everyone"
    )
    client.erase(matcher, erased_id)
    assert erased_id not in dump_database(server.database_url)
    shared_batch, renamed_batch, *_ = client.batches(matcher)["batches"]
    assert shared_batch["upload"] == "everyone"
    client.remove_upload(matcher, renamed_batch["upload"])
    assert client.user(matcher, "bob")["impostor"]["count"] == 0


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(open_database(f"sqlite:///{tmp_path}/test.db")) as database:
        migrate_database(database)
        system_service.put_matcher(database, "face", MatcherSettings(direction="higher"), None)
        yield database


def register_users(database, user_ids):
    lines = [f"{user_id},genuine,0.5" for user_id in user_ids]
    upload = Upload("\n".join(["user_id,label,score", *lines]).encode(), BodyOptions())
    score_service.register_scores(database, "face", [score_service.RegistrationRequest(upload)])


def read_sqlite_files(database_file):
    """Return the bytes of the database file and its auxiliary files.

    A subprocess reads them, because closing a file in this process would release its SQLite locks.
    """
    files = database_file.parent.glob(f"{database_file.name}*")
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def test_erasure_removes_stale_copies_of_rows_moved_between_pages(database):
    generator = random.Random(0)
    user_ids = [f"person-{generator.getrandbits(64):016x}" for _ in range(6_000)]
    for start in range(0, len(user_ids), 100):
        register_users(database, user_ids[start : start + 100])
    database.checkpoint(1)
    content = read_sqlite_files(database.file)
    # An id occurs in its profile, its score block and the index of score blocks. Any further copy is stale.
    moved_ids = [user_id for user_id in user_ids if content.count(user_id.encode()) > 3]
    assert moved_ids

    for user_id in moved_ids[:5]:
        erasure_service.erase_user(database, "face", user_id, None)
        # This registration rewrites the same pages, and must not use stale cached copies of them.
        register_users(database, [other_id[:-1] + "x" for other_id in user_ids[::10]])
        assert user_id.encode() not in read_sqlite_files(database.file)
    assert integrity_service.check_integrity(database) == {"face": []}
    with database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def test_scrub_prevents_write_back_of_cached_stale_page(database):
    register_users(database, ["alice"])
    with database.write() as connection:
        database.request_scrub(connection)
        root_page = connection.exec_driver_sql(
            "SELECT rootpage FROM sqlite_master WHERE name = 'packs'"
        ).scalar()
    database.checkpoint(1)
    database.close()
    with database.file.open("r+b") as file:
        file.seek((root_page - 1) * 4096 + 1000)
        file.write(b"stale-copy")
    with database.read() as connection:
        connection.exec_driver_sql("SELECT * FROM packs").all()
    database.scrub()
    register_users(database, ["bob"])
    assert b"stale-copy" not in read_sqlite_files(database.file)


def test_scrub_preserves_rows_with_arbitrary_bytes(database):
    """Overflow pages hold arbitrary bytes, which may look like page headers."""
    generator = random.Random(0)
    blobs = [bytes(generator.choices([0, 2, 5, 10, 13], k=generator.randrange(20_000))) for _ in range(300)]
    with database.write() as connection:
        connection.exec_driver_sql("INSERT INTO scratch VALUES (?)", [(blob,) for blob in blobs])
        connection.exec_driver_sql("DELETE FROM scratch WHERE rowid % 3 = 0")
        database.request_scrub(connection)
    original_dump = dump_database(database.url)
    database.scrub()
    assert sqlite_pages.find_stale_pages(database.file, 4096) == []
    assert dump_database(database.url) == original_dump.replace("[(1,)]", "[]")


def test_scrub_skips_database_with_pointer_map_pages(tmp_path, caplog):
    with contextlib.closing(sqlite3.connect(tmp_path / "shared.db")) as other_connection:
        other_connection.executescript("PRAGMA auto_vacuum = FULL; CREATE TABLE other (value)")
    with contextlib.closing(open_database(f"sqlite:///{tmp_path}/shared.db")) as database:
        migrate_database(database)
        erasure_service.erase_user(database, None, "alice", None)
    assert "run VACUUM" in caplog.text


def test_id_erased_during_read_transaction_is_scrubbed_after_it_ends(scorenorm_server):
    database_file = scorenorm_server.directory / "scorenorm.db"
    client = scorenorm_server.client
    client.put_matcher("face", "higher")
    client.register("face", make_score_rows("erased-person", [1], [0]))
    with contextlib.closing(sqlite3.connect(database_file)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM profiles")
        client.erase("face", "erased-person")
        assert b"erased-person" in read_sqlite_files(database_file)
    wait_until(lambda: b"erased-person" not in read_sqlite_files(database_file), poll_interval_seconds=0.2)
