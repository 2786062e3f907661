"""Server processes under kills, hangs, resource exhaustion and contention. `make trials` runs them longer."""

import contextlib
import gzip
import itertools
import random
import re
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import psycopg
import pytest

from scorenorm.client import Client, TooLarge, Unauthorized
from scorenorm.testing import running_server
from tests.support.http import HttpSession, assert_problem, start_upload
from tests.support.load import USER_IDS, ConcurrentVerifiers, ConcurrentWriters, assert_consistent
from tests.support.postgres import find_binaries, start_postgres
from tests.support.processes import (
    ADMIN_KEY,
    has_exited,
    run_cli_process,
    start_server,
    start_two_processes,
    wait_until,
)
from tests.support.scores import (
    FIXED_TARGET,
    create_calibrated_matcher,
    make_score_rows,
    register_synthetic_scores,
)


@pytest.mark.stress
def test_sigkill_during_writes_loses_no_acknowledged_batch(database_url, is_long_run):
    writers = ConcurrentWriters()
    rng = random.Random(0)
    for _ in range(100 if is_long_run else 3):
        with start_server(database_url) as server:
            server.client.put_matcher("face", "higher")
            with writers.generate_load(server.url):
                time.sleep(rng.uniform(0, 2))
                child_processes = psutil.Process(server.process.pid).children()
                server.process.kill()
        wait_until(lambda child_processes=child_processes: all(map(has_exited, child_processes)))
    with start_server(database_url) as server:
        writers.assert_nothing_lost(server.client, database_url)


@pytest.mark.stress
def test_sigkill_during_verification_loses_no_decision_or_failure_count(database_url, is_long_run):
    verifiers = ConcurrentVerifiers()
    rng = random.Random(0)
    for round_index in range(100 if is_long_run else 2):
        with start_server(database_url) as server:
            if round_index == 0:
                verifiers.prepare(server.client)
            with verifiers.generate_load(server.url):
                time.sleep(rng.uniform(0, 1))
                server.process.kill()
    with start_server(database_url) as server:
        verifiers.assert_nothing_lost(server.client, database_url)


def assert_unavailable(api):
    """Assert that database requests and /readyz return 503 with Retry-After, while /healthz returns 200."""
    requests = [
        ("POST", "verify", {"user_id": "alice", "score": 1}),
        ("POST", "scores", {"scores": make_score_rows("alice", [1])}),
        ("GET", "ranking", None),
    ]
    with ThreadPoolExecutor() as pool:
        futures = [
            pool.submit(api.request, method, f"/v1/matchers/face/{path}", json=body)
            for method, path, body in requests
        ]
        futures.append(pool.submit(api.get, "/readyz"))
    for future in futures:
        assert_problem(future.result(), 503)
        assert "retry-after" in future.result().headers
    assert api.get("/healthz").status_code == 200


def assert_recovers(api):
    wait_until(lambda: api.get("/readyz").status_code == 200)
    body = {"scores": make_score_rows("bob", [1], session="recovered")}
    assert api.post("/v1/matchers/face/scores", json=body).status_code == 201


@pytest.mark.stress
@pytest.mark.parametrize("load_class", [ConcurrentWriters, ConcurrentVerifiers])
def test_postgresql_crash_under_load_loses_no_acknowledged_write(postgres, is_long_run, load_class):
    with start_postgres() as instance:
        database_url = instance.create_database()
        load_generator = load_class()
        with start_server(database_url) as server, HttpSession(server.url, ADMIN_KEY) as api:
            load_generator.prepare(server.client)
            for _ in range(20 if is_long_run else 2):
                with load_generator.generate_load(server.url):
                    time.sleep(0.5)
                    instance.crash()
                    assert_unavailable(api)
                instance.start()
                assert api.get("/readyz").status_code == 200
            load_generator.assert_nothing_lost(server.client, database_url)


def test_hung_postgresql_returns_503_and_recovers(postgres):
    with (
        start_postgres() as instance,
        start_server(instance.create_database()) as server,
        HttpSession(server.url, ADMIN_KEY) as api,
    ):
        create_calibrated_matcher(server.client)
        api.timeout = 15
        with instance.simulate_hang():
            assert_unavailable(api)
        assert_recovers(api)
        assert server.client.verify("face", "alice", 1)["decision"] == "accept"


@contextlib.contextmanager
def simulate_full_disk(server, database_url):
    """Make writes fail, with a file size limit on SQLite or a disk_full trigger on PostgreSQL."""
    if database_url.startswith("sqlite"):
        original_limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (40_000, original_limits[1]))
        yield
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, original_limits)
        return
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(
            "CREATE FUNCTION fail_insert() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'"
        )
        for table in ("packs", "decisions", "scratch"):
            connection.execute(
                f"CREATE TRIGGER disk_full BEFORE INSERT ON {table} EXECUTE FUNCTION fail_insert()"
            )
        yield
        connection.execute("DROP FUNCTION fail_insert CASCADE")


def test_verify_returns_503_when_the_decision_cannot_be_logged(database_url):
    with start_server(database_url) as server, HttpSession(server.url, ADMIN_KEY) as api:
        create_calibrated_matcher(server.client)
        server.client.put_controls("face", keep_decisions_days=1)
        with simulate_full_disk(server, database_url):
            assert_problem(api.post("/v1/matchers/face/verify", json={"user_id": "alice", "score": 1}), 503)
            wait_until(lambda: api.get("/readyz").status_code == 503)
        assert_recovers(api)
        assert server.client.decisions("face")["decisions"] == []
        assert server.client.health("face")["traffic"] == []


def test_full_database_returns_503_and_recovers(database_url):
    with start_server(database_url) as server, HttpSession(server.url, ADMIN_KEY) as api:
        create_calibrated_matcher(server.client)
        with simulate_full_disk(server, database_url):
            problem = assert_problem(
                api.post("/v1/matchers/face/scores", json={"scores": make_score_rows("alice", [1])}), 503
            )
            assert problem["type"].endswith("database-full")
            wait_until(lambda: api.get("/readyz").status_code == 503)
            assert_unavailable(api)
        assert_recovers(api)
        assert server.client.user("face", "alice")["genuine"]["count"] == 1


@pytest.mark.stress
def test_two_processes_write_calibrate_and_remove_concurrently_without_loss(database_url, is_long_run):
    round_count = 500 if is_long_run else 15

    def make_batch(step):
        return [
            row
            for user_id in USER_IDS[::step]
            for row in make_score_rows(user_id, [random.uniform(0.6, 1)], [random.uniform(0, 0.4)])
        ]

    def write_batches(client, step, should_remove):
        for _ in range(round_count):
            batch_id = client.register("face", make_batch(step))["batch_id"]
            if should_remove:
                client.remove_batch("face", batch_id)

    def calibrate_repeatedly(client):
        return [
            client.calibrate("face", FIXED_TARGET, activate=True)["estimates"]
            for _ in range(round_count // 3)
        ]

    with start_two_processes(database_url) as clients, ThreadPoolExecutor(8) as pool:
        clients[0].put_matcher("face", "higher")
        retried_batch = make_batch(1)
        responses = list(
            pool.map(lambda client: client.register("face", retried_batch, idempotency_key="once"), clients)
        )
        assert responses == [responses[0]] * len(clients)
        write_futures = [
            pool.submit(write_batches, clients[index], (-1) ** index, index >= 4) for index in range(6)
        ]
        calibration_futures = [pool.submit(calibrate_repeatedly, client) for client in clients[6:]]
        assert [future.result() for future in write_futures] == [None] * 6
        for estimates in itertools.chain(*(future.result() for future in calibration_futures)):
            # Each batch has one score per label and user, so a consistent snapshot has equal counts.
            assert estimates["genuine_trials"] == estimates["impostor_trials"]
            assert estimates["genuine_trials"] % len(USER_IDS) == 0
        assert {clients[1].user("face", user_id)["genuine"]["count"] for user_id in USER_IDS} == {
            4 * round_count + 1
        }
        assert (
            sum(
                calibration["active"]
                for calibration in clients[0].calibrations("face", limit=1000)["calibrations"]
            )
            == 1
        )
    assert_consistent(database_url)


def test_all_processes_see_writes_immediately_and_revocations_within_a_second(database_url):
    with start_two_processes(database_url) as clients, contextlib.ExitStack() as stack:
        create_calibrated_matcher(clients[0])
        key = clients[0].create_key("verify")
        verify_clients = [stack.enter_context(Client(client.url, key["key"])) for client in clients]
        for index, writer in enumerate(clients):
            assert {
                verifier.verify("face", f"new-{index}", 1)["decision"] for verifier in verify_clients
            } == {"not_enrolled"}
            writer.register("face", make_score_rows(f"new-{index}", [0.9]))
            assert {
                verifier.verify("face", f"new-{index}", 1)["decision"] for verifier in verify_clients
            } == {"accept"}
        clients[0].revoke_key(key["id"])
        time.sleep(1)
        for verifier in verify_clients:
            with pytest.raises(Unauthorized):
                verifier.verify("face", "alice", 1)


def test_metrics_are_summed_across_workers():
    with running_server(command=["serve", "--workers", "2"]) as server:
        create_calibrated_matcher(server.client)
        with httpx.Client(
            headers={"Authorization": f"Bearer {server.key}", "Connection": "close"}
        ) as http_client:
            with ThreadPoolExecutor(8) as pool:
                for _ in range(200):
                    pool.submit(
                        http_client.post,
                        f"{server.url}/v1/matchers/face/verify",
                        json={"user_id": "alice", "score": 1},
                    )
            for _ in range(4):
                metrics_text = http_client.get(f"{server.url}/metrics").text
                assert re.search(
                    r'decisions_total\{basis="user",guarded="false".*outcome="accept"\} 200\.0', metrics_text
                )
                assert 'scorenorm_calibration_age_seconds{kind="matcher",matcher="face"}' in metrics_text


def test_full_job_queue_returns_429_and_a_killed_job_process_is_replaced():
    with (
        running_server({"SCORENORM_HEAVY_JOBS": "1", "SCORENORM_WAITING_JOBS": "0"}) as server,
        HttpSession(server.url, server.key) as api,
    ):
        create_calibrated_matcher(server.client)
        with start_upload(server) as finish_upload:
            response = api.post(
                "/v1/matchers/face/scores", content=gzip.compress(b"user_id,label,score\nbob,1,1")
            )
            assert (assert_problem(response, 429)["status"], response.headers["retry-after"]) == (429, "2")
            assert server.client.verify("face", "alice", 1)["decision"] == "accept"
            assert finish_upload() == 201
        for child_process in psutil.Process(server.process.pid).children():
            if "spawn_main" in " ".join(child_process.cmdline()):
                child_process.kill()
        register_synthetic_scores(server.client, "face")
        assert server.client.matcher("face")["users"] == 201


def test_decompression_bomb_is_rejected_under_a_memory_limit(scorenorm_server):
    client = scorenorm_server.client
    create_calibrated_matcher(client)
    # The job process inherits the limit.
    resource.prlimit(scorenorm_server.process.pid, resource.RLIMIT_DATA, (2**31, 2**31))
    for bomb in (gzip.compress(b"0" * 2**24) * 1024, gzip.compress(b"\n" * 2**24) * 15):
        with pytest.raises(TooLarge):
            client.register("face", bomb)
    assert client.verify("face", "alice", 1)["decision"] == "accept"


def test_backup_taken_under_load_can_be_restored(database_url, tmp_path, request):
    writers = ConcurrentWriters()
    with start_server(database_url) as server:
        server.client.put_matcher("face", "higher")
        with writers.generate_load(server.url):
            acknowledged_before = set(writers.acknowledged_ids)
            if database_url.startswith("sqlite"):
                result = run_cli_process("backup", tmp_path / "copy.db", SCORENORM_DATABASE_URL=database_url)
                assert result.returncode == 0
                restored_url = f"sqlite:///{tmp_path}/copy.db"
            else:
                bin_directory = find_binaries()
                restored_url = request.getfixturevalue("postgres").create_database()
                subprocess.run(
                    [bin_directory / "pg_dump", "--format=custom", "--file", tmp_path / "dump", database_url],
                    check=True,
                )
                subprocess.run(
                    [bin_directory / "pg_restore", "--dbname", restored_url, tmp_path / "dump"], check=True
                )
    writers.acknowledged_ids = acknowledged_before
    with start_server(restored_url) as server:
        writers.assert_nothing_lost(server.client, restored_url)
        assert server.client.register("face", make_score_rows("alice", [1]))["accepted"] == 1
