"""Concurrent load generators that record which requests the service acknowledged."""

import contextlib
import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from scorenorm.client import Client, Unavailable
from scorenorm.server.db.factory import open_database
from scorenorm.server.locks import repository as lock_repository
from scorenorm.server.scores import integrity_service
from tests.support.processes import ADMIN_KEY, wait_until
from tests.support.scores import create_calibrated_matcher, make_score_rows

USER_IDS = [f"user-{index}" for index in range(10)]


class ConcurrentWriters:
    """Threads that register batches, each with a unique session, and record the acknowledged sessions."""

    def __init__(self):
        self.sent_row_counts = {}
        self.acknowledged_ids = set()
        self._session_numbers = itertools.count()

    def prepare(self, client):
        """Create the matcher that the threads use."""
        client.put_matcher("face", "higher")

    @contextlib.contextmanager
    def generate_load(self, url):
        """Send requests from six threads during the block, which starts once one is acknowledged."""
        stop_event = threading.Event()
        with ThreadPoolExecutor(6) as pool:
            futures = [
                pool.submit(self._send_requests, url, stop_event, 200 if index == 0 else 1)
                for index in range(6)
            ]
            try:
                initial_count = len(self.acknowledged_ids)
                wait_until(lambda: len(self.acknowledged_ids) > initial_count)
                yield
            finally:
                stop_event.set()
        for future in futures:
            future.result()

    def _send_requests(self, url, stop_event, batch_size):
        with Client(url, ADMIN_KEY, retries=0) as client:
            while not stop_event.is_set():
                session = f"b{next(self._session_numbers)}"
                batch = [
                    row
                    for user_id in USER_IDS
                    for row in make_score_rows(user_id, [random.random()] * batch_size, session=session)
                ]
                self.sent_row_counts[session] = len(batch)
                try:
                    client.register("face", batch)
                    self.acknowledged_ids.add(session)
                except Unavailable:
                    time.sleep(0.05)

    def assert_nothing_lost(self, client, database_url):
        """Assert that every acknowledged batch is stored, and that every stored batch is complete."""
        stored_counts = Counter(
            line.split(",")[4] for line in client.export("face").decode().splitlines()[1:]
        )
        assert self.acknowledged_ids <= set(stored_counts)
        assert stored_counts == {session: self.sent_row_counts[session] for session in stored_counts}
        assert_consistent(database_url)


class ConcurrentVerifiers(ConcurrentWriters):
    """Threads that send failing attempts, with the decision log and an attempt limit enabled."""

    def prepare(self, client):
        """Create a calibrated matcher that logs decisions and counts failures."""
        create_calibrated_matcher(client)
        client.put_controls("face", keep_decisions_days=1, max_failures=10**6)

    def _send_requests(self, url, stop_event, batch_size):
        with Client(url, ADMIN_KEY, retries=0) as client:
            while not stop_event.is_set():
                attempts = [{"user_id": f"user-{random.randrange(1000)}", "score": 0}] * batch_size
                try:
                    self.acknowledged_ids.update(
                        decision["decision_id"] for decision in client.verify_batch("face", attempts)
                    )
                except Unavailable:
                    time.sleep(0.05)

    def assert_nothing_lost(self, client, database_url):
        """Assert that every acknowledged decision is logged, and that each logged one counts as a failure."""
        decision_log = pl.read_csv(client.export_decisions("face"), infer_schema=False)
        assert self.acknowledged_ids <= set(decision_log["decision_id"])
        with contextlib.closing(open_database(database_url)) as database, database.read() as connection:
            failure_times = lock_repository.get_failure_times(
                connection, 1, decision_log["user_id"].unique().to_list()
            )
        assert {user_id: len(times) for user_id, times in failure_times.items()} == Counter(
            decision_log["user_id"]
        )


def assert_consistent(database_url):
    """Assert that the integrity check finds no error in the matcher `face`."""
    with contextlib.closing(open_database(database_url)) as database:
        assert integrity_service.check_integrity(database) == {"face": []}
