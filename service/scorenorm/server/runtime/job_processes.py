"""Starts and initializes the child processes that run CPU-intensive jobs."""

import functools
import gc
import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from scorenorm import limits
from scorenorm.server import json_logging
from scorenorm.server.db.database import Database
from scorenorm.server.db.factory import open_database

# A lower priority than that of decisions, but not so low that a job starves while it holds a lock.
NICENESS = 10


def start_job_process() -> ProcessPoolExecutor:
    """Return a pool with one job process, which is spawned for the first job."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_process)


def run_job[Result](job: Callable[[Database], Result], url: str, generation: int) -> Result:
    """Run `job` on this process's database, which is reopened if `url` or `generation` has changed."""
    return job(_get_database(url, generation))


def warm_up(database: Database) -> None:
    """Import the modules that jobs use, and open a database connection."""
    for module in ("users", "scores", "calibrations"):
        importlib.import_module(f"scorenorm.server.{module}.service")
    for library in ("scipy.special", "bs4"):
        importlib.import_module(library)
    with database.read():
        pass


def on_parent_exit(callback: Callable[[], object]) -> None:
    """Call `callback` in a thread when the multiprocessing parent exits, if this process has one.

    A child process gets no signal when its parent is killed.
    """
    if parent := multiprocessing.parent_process():

        def wait_for_parent() -> None:
            parent.join()
            callback()

        threading.Thread(target=wait_for_parent, daemon=True).start()


@functools.lru_cache(maxsize=1)
def _get_database(url: str, generation: int) -> Database:
    """Return the cached database. `generation` is only part of the cache key."""
    return open_database(url)


def _initialize_process() -> None:
    gc.set_threshold(limits.GC_THRESHOLD)
    json_logging.configure_logging("warning")
    os.nice(NICENESS)
    # On these signals, the server finishes its requests, for which it needs its job processes.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    on_parent_exit(lambda: os._exit(1))
