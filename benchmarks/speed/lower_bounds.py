"""Lower bounds on each job's time: only the driver or framework, without keys, validation or statistics."""

import contextlib
import os
import sqlite3
import sys

import msgspec
import polars as pl
import psycopg
from fastapi import FastAPI

from benchmarks.speed.baseline_service import ScoreBatch
from scorenorm.server.runtime.batcher import RequestBatcher
from scorenorm.server.scores.block_repository import RECORD_DTYPE

IMPORT_LIBRARIES_COMMAND = (
    sys.executable,
    "-c",
    "import alembic.command, fastapi, numpy, polars, sqlalchemy, uvicorn",
)
_SELECT_PROFILES = "SELECT user_id, moments FROM profiles WHERE matcher_id = 1"


def open_connection(url):
    """Return a sqlite3 or psycopg connection to `url`, in autocommit mode."""
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), autocommit=True)
    return psycopg.connect(url, autocommit=True)


def create_reader_app():
    """Return an ASGI app that only reads the first matcher's profiles, batching concurrent requests."""
    connection = open_connection(os.environ["BASELINE_DATABASE"])
    if isinstance(connection, sqlite3.Connection):
        query = f"{_SELECT_PROFILES} AND user_id IN (SELECT value FROM json_each(?))"
        connection.execute("PRAGMA cache_size = -32768")
    else:
        query = f"{_SELECT_PROFILES} AND user_id = ANY(ARRAY(SELECT json_array_elements_text(%s::json)))"
        connection.execute("ANALYZE profiles; SET plan_cache_mode = force_generic_plan")

    async def read_profile_sizes(_key, requests):
        user_ids = [attempt["user_id"] for attempts in requests for attempt in attempts]
        profiles = dict(connection.execute(query, [msgspec.json.encode(user_ids).decode()]).fetchall())
        return [[len(profiles[attempt["user_id"]]) for attempt in attempts] for attempts in requests]

    batcher = RequestBatcher(read_profile_sizes)

    async def handle_request(scope, receive, send):
        request = msgspec.json.decode(await _read_body(receive))
        sizes = await batcher(None, request.get("attempts") or [request])
        await _send_response(send, msgspec.json.encode(sizes))

    return handle_request


def create_importer_app():
    """Return an ASGI app that only parses a CSV body and commits as many bytes as scorenorm would."""

    async def handle_request(scope, receive, send):
        _import_scores(await _read_body(receive), os.environ["BASELINE_DATABASE"])
        await _send_response(send, b"{}")

    return handle_request


def create_no_op_app():
    """Return a FastAPI app that validates a registration and stores nothing."""
    app = FastAPI()

    @app.post("/{matcher}", status_code=201)
    async def register_scores(matcher: str, batch: ScoreBatch) -> dict[str, int]:
        return {"accepted": len(batch.scores)}

    return app


def read_profiles(url):
    """Return the rows of all of the first matcher's profiles."""
    with contextlib.closing(open_connection(url)) as connection:
        return connection.execute(_SELECT_PROFILES).fetchall()


def _import_scores(csv_bytes, url):
    """Group the scores by user with Polars, and store a record's worth of random bytes for each score."""
    scores = pl.read_csv(csv_bytes, schema_overrides={"user_id": pl.Categorical, "label": pl.Categorical})
    score_counts = scores.group_by("user_id").agg(pl.all())["score"].list.len()
    random_bytes = os.urandom(RECORD_DTYPE.itemsize * score_counts.max())
    blocks = [(random_bytes[: RECORD_DTYPE.itemsize * count],) for count in score_counts]
    with contextlib.closing(open_connection(url)) as connection:
        for statement in ("BEGIN", "CREATE TABLE IF NOT EXISTS floor_packs (records bytea)"):
            connection.execute(statement)
        if isinstance(connection, sqlite3.Connection):
            connection.executemany("INSERT INTO floor_packs VALUES (?)", blocks)
        else:
            with connection.cursor().copy("COPY floor_packs FROM STDIN BINARY") as copy:
                for block in blocks:
                    copy.write_row(block)
        connection.execute("COMMIT")


async def _read_body(receive):
    messages = [await receive()]
    while messages[-1]["more_body"]:
        messages.append(await receive())
    return b"".join([message["body"] for message in messages])


async def _send_response(send, body):
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
