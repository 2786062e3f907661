"""Duplicate detection: a file is stored once in any format, and new scores never count as duplicates."""

import gzip
import io
import itertools

import numpy as np
import polars as pl
import pytest

from scorenorm.client import Conflict, Invalid
from scorenorm.formats import digests
from scorenorm.server.demo import format_synthetic_csv
from tests.support.files import read_score_file
from tests.support.scores import make_score_rows, make_synthetic_trials

SCORES_CSV, OTHER_SCORES_CSV = (
    format_synthetic_csv(make_synthetic_trials(users=4, seed=seed)[1]) for seed in range(2)
)
SCORES_FRAME = pl.read_csv(SCORES_CSV)
CSV_HALVES = [frame.write_csv().encode() for frame in SCORES_FRAME.iter_slices(120)]


def count_stored_scores(client, matcher):
    summary = client.matcher(matcher)
    return summary["genuine_scores"] + summary["impostor_scores"]


def to_parquet_bytes(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


UPLOAD_VARIANTS = {
    "plain": (SCORES_CSV, {}),
    "named": (gzip.compress(SCORES_CSV), {"upload": "monday"}),
    "replacing": (SCORES_CSV, {"replace": True}),
    "commas": (SCORES_FRAME.write_csv(separator=";", decimal_comma=True).encode(), {"decimal": "comma"}),
    "shuffled": (to_parquet_bytes(SCORES_FRAME.reverse().drop("probe_id")), {}),
    "json": (SCORES_FRAME.to_dicts(), {}),
}


@pytest.mark.parametrize("first_variant", UPLOAD_VARIANTS)
def test_same_scores_in_any_format_are_stored_once(client, matcher, first_variant):
    client.register(matcher, UPLOAD_VARIANTS[first_variant][0], **UPLOAD_VARIANTS[first_variant][1])
    for variant, (body, query) in UPLOAD_VARIANTS.items():
        assert client.register(matcher, body, **query)["duplicate"] == (variant != "replacing")
        assert count_stored_scores(client, matcher) == 240


def test_multipart_upload_is_duplicate_of_whole_file(client, matcher):
    for upload in ("first", "again"):
        for part, half in enumerate(CSV_HALVES, 1):
            assert client.register(matcher, half, upload=upload, part=part, parts=2)["duplicate"] == (
                upload == "again"
            )
    assert client.register(matcher, SCORES_CSV)["duplicate"]
    with pytest.raises(Invalid, match="upload"):
        client.register(matcher, SCORES_CSV, part=1, parts=2)
    assert count_stored_scores(client, matcher) == 240


@pytest.mark.parametrize("query", [{}, {"replace": True}, {"part": 2, "parts": 2}], ids=str)
def test_different_file_with_existing_upload_name_raises_conflict(client, matcher, query):
    client.register(matcher, SCORES_CSV, upload="monday")
    original_export = client.export(matcher)
    with pytest.raises(Conflict, match="monday"):
        client.register(matcher, OTHER_SCORES_CSV, upload="monday", **query)
    assert client.export(matcher) == original_export


def test_file_is_duplicate_only_while_its_scores_are_stored(client, matcher):
    client.register(matcher, SCORES_CSV, upload="monday")
    client.erase(matcher, "user-0")
    assert client.register(matcher, SCORES_CSV).items() >= {"duplicate": True, "removed_since": 60}.items()
    assert count_stored_scores(client, matcher) == 180
    client.register(matcher, OTHER_SCORES_CSV, replace=True)
    assert not client.register(matcher, SCORES_CSV, upload="monday")["duplicate"]
    assert count_stored_scores(client, matcher) == 480


def test_coincidentally_equal_scores_are_not_duplicates(client, matcher):
    for day in ("monday", "tuesday", "tuesday"):
        client.register(matcher, f"user_id,label,score,session\nalice,genuine,100,{day}".encode())
        client.register(matcher, make_score_rows("alice", [100]))
    assert count_stored_scores(client, matcher) == 2 + 3


def test_digest_matches_pinned_value():
    """Digests are stored in the database, so the algorithm must not change."""
    content = b"user_id,label,score,session\nZo\xc3\xab,genuine,0.5,a\nbob,impostor,-0,"
    assert digests.compute_digest(read_score_file(content)) == "84b7e2bc51a87514"


@pytest.mark.parametrize("first_boundaries", [(), (100,), (700,)])
def test_file_resent_with_different_part_boundaries_is_stored_once(client, matcher, first_boundaries):
    header, *lines = format_synthetic_csv(make_synthetic_trials(users=20)[1]).splitlines(keepends=True)

    def send_parts(upload, boundaries):
        line_ranges = list(itertools.pairwise((0, *boundaries, len(lines))))
        return [
            client.register(
                matcher, header + b"".join(lines[start:end]), upload=upload, part=part, parts=len(line_ranges)
            )
            for part, (start, end) in enumerate(line_ranges, 1)
        ]

    send_parts("first", first_boundaries)
    original_export = client.export(matcher)
    assert send_parts("second", (700,))[-1]["duplicate"]
    assert (client.export(matcher), client.matcher(matcher)["genuine_scores"]) == (original_export, 200)


def register_in_batches(client, matcher, frame):
    """Register `frame` as JSON in three batches, none of which has the digest of an export."""
    for index in range(3):
        client.register(matcher, frame.gather_every(3, index).to_dicts())


@pytest.mark.parametrize(
    "frame",
    [
        SCORES_FRAME,
        SCORES_FRAME.with_columns(score=(pl.col("score") * 100).round()),
        SCORES_FRAME.with_columns(pl.col("score").round()),
    ],
    ids=["continuous", "integer", "binary"],
)
def test_export_of_same_matcher_is_duplicate(api, client, matcher, frame):
    register_in_batches(client, matcher, frame)
    client.erase(matcher, "user-0")
    export = client.export(matcher)
    reordered_export = to_parquet_bytes(pl.read_csv(export).reverse())
    for content in (export, reordered_export, client.export(matcher, "user-1")):
        assert client.register(matcher, content)["duplicate"]
    assert api.post(f"/v1/matchers/{matcher}/scores/preview", content=export).json()["stored_as"]
    assert client.export(matcher) == export


def test_outdated_export_is_duplicate_or_raises_conflict(client, matcher):
    register_in_batches(client, matcher, SCORES_FRAME)
    export = client.export(matcher)
    client.register(matcher, OTHER_SCORES_CSV)
    assert client.register(matcher, export)["duplicate"]
    client.erase(matcher, "user-0")
    with pytest.raises(Conflict, match="180 of these 240"):
        client.register(matcher, export)
    assert count_stored_scores(client, matcher) == 360

    new_rows = pl.read_csv(export).filter(user_id="user-0")
    assert not client.register(matcher, new_rows.write_csv().encode())["duplicate"]
    client.register(matcher, export, replace=True)
    assert client.export(matcher) == export


@pytest.mark.parametrize(("scale", "user_count", "score_count"), [(100, 2, 600), (30, 40, 30), (3, 200, 1)])
def test_new_integer_scores_are_not_detected_as_duplicates(client, matcher, scale, user_count, score_count):
    generator = np.random.default_rng(0)
    expected_count = 0
    for count in (score_count, score_count, 1 + score_count // 20, 2 * score_count):
        scores = generator.exponential(scale / 10, user_count * count).round()
        frame = pl.DataFrame({"user_id": np.arange(len(scores)) % user_count, "label": 0, "score": scores})
        client.register(matcher, frame.write_csv().encode())
        expected_count += len(frame)
    assert count_stored_scores(client, matcher) == expected_count
