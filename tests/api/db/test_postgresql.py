"""PostgreSQL query plans, connection URLs, non-default settings, and failover to a streaming standby."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import psycopg
import pytest
from sqlalchemy import event

from scorenorm.client import Client, Unavailable
from scorenorm.server.db import idempotency
from scorenorm.server.db.factory import open_database
from scorenorm.server.locks import repository as lock_repository
from scorenorm.server.scores import deletion_service, probe_repository
from scorenorm.server.systems import repository as system_repository
from tests.support.http import HttpSession, assert_problem
from tests.support.load import ConcurrentWriters
from tests.support.postgres import start_postgres
from tests.support.processes import ADMIN_KEY, start_server, wait_until
from tests.support.scores import (
    FIXED_TARGET,
    create_calibrated_matcher,
    make_score_rows,
    register_synthetic_scores,
)

RECOVERY_TIMEOUT_SECONDS = 15


def execute_sql(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def build_multi_host_url(url, *ports):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://postgres@{hosts}/{url.rpartition('/')[2]}"


def assert_server_works(url):
    """Assert that the decision path, the thread pool and a job process can all use the database at `url`."""
    with start_server(url) as server:
        create_calibrated_matcher(server.client)
        register_synthetic_scores(server.client, "face")
        with Client(server.url, ADMIN_KEY, retries=0) as client:
            assert client.verify("face", "alice", 1)["decision"] == "accept"


def test_id_list_lookups_use_an_index_despite_stale_statistics(postgres):
    """With a filter in place of an index condition, each row would be compared with the whole id list."""
    url = postgres.create_database()
    plans = []
    with start_server(url) as server:
        for name in ("old", "new"):
            execute_sql(url, "ANALYZE")
            server.client.put_matcher(name, "higher")
            lines = (f"user-{index},impostor,0.{index},visitor-{index}\n" for index in range(3_000))
            server.client.register(name, "".join(["user_id,label,score,probe_id\n", *lines]).encode())
            for table, values in {
                "failures": "'', 1",
                "receipts": "'', '', 1",
                "locks": "'admin', 1, 1e10",
            }.items():
                from_clause = f"systems, generate_series(1, 3000) n WHERE name = '{name}'"
                execute_sql(url, f"INSERT INTO {table} SELECT id, 'user-' || n, {values} FROM {from_clause}")

    def record_plan(connection, cursor, statement, parameters, *_):
        if "= ANY" in statement:
            plans.append([line for (line,) in cursor.execute(f"EXPLAIN {statement}", parameters)])

    with contextlib.closing(open_database(url)) as database, database.write() as connection:
        event.listen(connection, "before_cursor_execute", record_plan)
        matcher = system_repository.get_system(connection, "matcher", "new")
        deletion_service.recount_profiles(connection, matcher, ["user-1", "user-2"])
        probe_repository.get_probe_ids(
            connection,
            matcher,
            list(probe_repository.find_codes(connection, matcher, ["visitor-1"]).values()),
        )
        lock_repository.get_failure_times(connection, matcher.id, ["nobody"])
        lock_repository.get_active_lock_reasons(connection, matcher.id, ["nobody"], 0)
        idempotency.find_responses(connection, matcher, [idempotency.IdempotencyRecord("key", "request")])
    assert len(plans) >= 7
    assert [line for plan in plans for line in plan if "Filter" in line and "ANY" in line] == []


def test_prepared_statements_never_use_generic_plans(postgres):
    url = postgres.create_database()
    count_query = "SELECT custom_plans, generic_plans FROM pg_prepared_statements"
    with start_server(url) as server:
        create_calibrated_matcher(server.client)
    with contextlib.closing(open_database(url)) as database, database.write() as connection:
        for _ in range(20):
            deletion_service.recount_profiles(
                connection, system_repository.get_system(connection, "matcher", "face"), ["alice"]
            )
        custom_plan_count, generic_plan_count = map(
            sum, zip(*connection.exec_driver_sql(count_query), strict=True)
        )
    assert (custom_plan_count > 20, generic_plan_count) == (True, 0)


def test_url_supports_a_socket_directory_and_a_search_path(postgres):
    url = postgres.create_database()
    execute_sql(url, "CREATE SCHEMA own")
    host = f"{quote(postgres.directory, safe='')}:{postgres.port}"
    assert_server_works(f"postgresql://postgres@{host}/{url.rpartition('/')[2]}?options=-csearch_path%3Down")
    execute_sql(url, "SELECT FROM own.profiles")


def test_unresponsive_first_host_fails_no_request(postgres):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        assert_server_works(
            build_multi_host_url(
                postgres.create_database(), unresponsive_socket.getsockname()[1], postgres.port
            )
        )


@pytest.mark.parametrize("isolation_level", ["repeatable read", "serializable"])
def test_writers_override_default_isolation_and_synchronous_commit(postgres, isolation_level):
    url = postgres.create_database()
    alter_prefix = f"ALTER DATABASE {url.rpartition('/')[2]} SET"
    execute_sql(
        url,
        f"{alter_prefix} default_transaction_isolation = '{isolation_level}'",
        f"{alter_prefix} synchronous_commit = off",
    )
    with (
        start_server(url) as server,
        Client(server.url, ADMIN_KEY, retries=0) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        client.put_matcher("face", "higher")
        list(
            pool.map(
                lambda index: client.register("face", make_score_rows(f"u{index}", [1]), replace=True),
                range(80),
            )
        )
        assert client.matcher("face")["users"] == 80
    with contextlib.closing(open_database(url)) as database, database.write() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


@pytest.fixture
def replicated_cluster(postgres):
    """A primary, its synchronous standby, and a URL that lists both."""
    with start_postgres() as primary:
        url = primary.create_database()
        with start_postgres(primary) as standby:
            execute_sql(url, "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
            yield primary, standby, build_multi_host_url(url, primary.port, standby.port)


def assert_recovers(server, writers):
    with Client(server.url, ADMIN_KEY, retries=0) as client:

        def has_recovered():
            with contextlib.suppress(Unavailable):
                initial_count = len(writers.acknowledged_ids)
                client.register("face", make_score_rows("leaver", [1]))
                client.erase_everywhere("leaver")
                return client.ranking("face") and len(writers.acknowledged_ids) > initial_count

        wait_until(has_recovered, RECOVERY_TIMEOUT_SECONDS)


@pytest.mark.stress
def test_standby_is_never_used_and_the_server_recovers_after_a_primary_restart(
    replicated_cluster, is_long_run
):
    primary, _, url = replicated_cluster
    writers = ConcurrentWriters()
    with start_server(url) as server, HttpSession(server.url, ADMIN_KEY) as api:
        server.client.put_matcher("face", "higher")
        for _ in range(10 if is_long_run else 1):
            with writers.generate_load(server.url):
                primary.crash()
                assert api.get("/readyz").status_code == 503
                assert (
                    api.post("/v1/matchers/face/verify", json={"user_id": "a", "score": 1}).status_code == 503
                )
                primary.start()
                assert_recovers(server, writers)
        writers.assert_nothing_lost(server.client, url)


@pytest.mark.parametrize("failure", ["crash", pytest.param("hang", marks=pytest.mark.slow)])
def test_server_fails_over_to_a_promoted_standby_and_ignores_the_old_primary(replicated_cluster, failure):
    primary, standby, url = replicated_cluster
    writers = ConcurrentWriters()
    with start_server(url) as server:
        server.client.put_matcher("face", "higher")
        with writers.generate_load(server.url):
            assert_recovers(server, writers)
            with primary.simulate_hang() if failure == "hang" else primary.simulate_crash():
                standby.promote()
                assert_recovers(server, writers)
            assert_recovers(server, writers)
        with standby.simulate_crash(), pytest.raises(Unavailable):
            server.client.ready()
        writers.assert_nothing_lost(server.client, url)
    with start_server(url) as restarted_server:
        writers.assert_nothing_lost(restarted_server.client, build_multi_host_url(url, standby.port))


def test_decisions_that_write_return_503_while_the_synchronous_standby_is_down(replicated_cluster):
    _, standby, url = replicated_cluster
    with (
        start_server(url) as server,
        HttpSession(server.url, ADMIN_KEY) as api,
        ThreadPoolExecutor(4) as pool,
    ):
        api.timeout = RECOVERY_TIMEOUT_SECONDS
        create_calibrated_matcher(server.client)
        server.client.put_matcher("voice", "higher")
        server.client.register("voice", make_score_rows("alice", [0.9], [0.1]))
        server.client.calibrate("voice", FIXED_TARGET, activate=True)
        server.client.put_controls("face", max_failures=100, keep_decisions_days=1)

        def get_verify_status(matcher):
            attempt = {"user_id": "alice", "score": 0.9}
            return api.post(f"/v1/matchers/{matcher}/verify", json=attempt).status_code

        with standby.simulate_crash():
            assert list(pool.map(get_verify_status, ["face"] * 40)) == [503] * 40
            assert "synchronous standby" in assert_problem(api.get("/readyz"), 503)["detail"]
            assert (get_verify_status("voice"), api.get("/v1/matchers").status_code) == (200, 200)
        wait_until(lambda: api.get("/readyz").status_code == 200, RECOVERY_TIMEOUT_SECONDS)
        assert get_verify_status("face") == 200

        server.client.put_controls("face")
        with standby.simulate_crash():
            assert (api.get("/readyz").status_code, get_verify_status("face")) == (200, 200)


def test_unreplicated_calibration_is_discarded_after_failover(postgres):
    with start_postgres() as primary:
        url = primary.create_database()
        with start_server(url) as server:
            server.client.put_matcher("face", "higher")
            server.client.register("face", make_score_rows("alice", [0.9], [0.1]))
        with (
            start_postgres(primary) as standby,
            start_server(build_multi_host_url(url, primary.port, standby.port)) as server,
        ):
            client = server.client
            standby.crash()
            lost_calibration = client.calibrate("face", FIXED_TARGET, activate=True)
            assert client.verify("face", "alice", 0.6)["decision"] == "accept"
            primary.crash()
            standby.start()
            standby.promote()
            assert (
                client.calibrate("face", FIXED_TARGET | {"threshold": 0.9}, activate=True)["id"]
                == lost_calibration["id"]
            )
            assert client.verify("face", "alice", 0.6)["decision"] == "reject"
