"""Conventional implementations with pandas, scikit-learn and SQLAlchemy. Their imports are not timed."""

import contextlib
import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
from sklearn.metrics import det_curve
from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from benchmarks.speed.baseline_service import Base, Profile, open_engine
from tests.support.postgres import find_free_port
from tests.support.processes import wait_until


def read_and_group_scores(path):
    """Return the scores in a CSV file, and their count, mean and standard deviation by user and label."""
    scores = pd.read_csv(path)
    return scores, scores.groupby(["user_id", "label"])["score"].agg(["count", "mean", "std"])


def calibrate_threshold(path, fmr):
    """Apply F-norm to the scores in a CSV file, and return the lowest threshold with at most `fmr`."""
    scores, statistics = read_and_group_scores(path)
    means = statistics["mean"].unstack()
    scales = (means["genuine"] + means["genuine"].mean()) / 2 - means["impostor"]
    user_ids = scores["user_id"]
    normalized = (scores["score"] - user_ids.map(means["impostor"])) / user_ids.map(scales)
    fmrs, _, thresholds = det_curve(scores["label"] == "genuine", normalized)
    return thresholds[np.argmax(fmrs <= fmr)]


def store_profiles(path, profiles):
    """Create the baseline service's database at `path` with `profiles`, and return its engine."""
    engine = open_engine(path)
    Base.metadata.create_all(engine)
    columns = zip(
        profiles.genuine.mean.tolist(),
        profiles.impostor.mean.tolist(),
        profiles.impostor.std.tolist(),
        strict=True,
    )
    with engine.begin() as connection:
        rows = [
            {
                "user_id": f"user-{index}",
                "genuine_mean": genuine_mean,
                "impostor_mean": impostor_mean,
                "impostor_std": impostor_std,
            }
            for index, (genuine_mean, impostor_mean, impostor_std) in enumerate(columns)
        ]
        connection.execute(insert(Profile), rows)
    return engine


def rank_users(engine):
    """Return the 100 weakest profiles, sorted in Python after loading all of them through the ORM."""
    with Session(engine) as session:
        profiles = session.scalars(select(Profile))
        ranking = sorted(profiles, key=lambda profile: profile.f_norm_scale / max(profile.impostor_std, 1e-9))
        return ranking[:100]


@contextlib.contextmanager
def serve_app(factory, database=""):
    """Serve the app that `factory` returns in a subprocess, and yield its URL.

    It uses the same uvicorn, event loop and HTTP parser as scorenorm, and has no access log.
    """
    port = find_free_port()
    options = ["--factory", f"--port={port}", "--no-access-log", "--log-level=warning", "--lifespan=off"]
    command = [sys.executable, "-m", "uvicorn", f"{factory.__module__}:{factory.__name__}", *options]
    with subprocess.Popen(command, env={**os.environ, "BASELINE_DATABASE": str(database)}) as process:
        try:
            wait_until(lambda: _is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _is_listening(port):
    with socket.socket() as client_socket:
        return client_socket.connect_ex(("127.0.0.1", port)) == 0
