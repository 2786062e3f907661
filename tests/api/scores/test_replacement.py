"""Re-enrolment with `replace=true` is atomic across parts and immediately visible in every endpoint."""

import contextlib

import polars as pl
import pytest

from scorenorm.client import Conflict, Invalid, NotFound
from scorenorm.server.db.factory import open_database
from scorenorm.server.demo import format_synthetic_csv
from scorenorm.server.scores import deletion_service, staged_part_repository
from tests.support.database import dump_database
from tests.support.scores import ONE_PERCENT_TARGET, make_score_rows, make_synthetic_trials

OLD_SCORES, NEW_SCORES = (
    format_synthetic_csv(make_synthetic_trials(users=20, seed=seed)[1]) for seed in range(2)
)
# Every user has rows in each part.
PARTS = [frame.write_csv().encode() for frame in pl.read_csv(NEW_SCORES).sort("label").iter_slices(400)]


@pytest.fixture
def matcher_with_scores(client, matcher):
    client.register(matcher, OLD_SCORES)
    return matcher


def send_part(client, matcher, part, content=None, **query):
    query = {"replace": True, "upload": "new", "part": part, "parts": len(PARTS)} | query
    return client.register(matcher, content or PARTS[part - 1], **query)


def get_sorted_rows(content):
    return sorted(content.splitlines()[1:])


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 1, 2)], ids=str)
def test_multipart_replacement_is_applied_when_last_part_arrives(client, matcher_with_scores, order):
    original_export = client.export(matcher_with_scores)
    for part in order[:-1]:
        response = send_part(client, matcher_with_scores, part)
        assert (response["batch_id"], response["missing_parts"] > 0) == (None, True)
        assert client.export(matcher_with_scores) == original_export
    response = send_part(client, matcher_with_scores, order[-1], idempotency_key="last")
    assert response["missing_parts"] == 0
    assert response == send_part(client, matcher_with_scores, order[-1], idempotency_key="last")
    assert get_sorted_rows(client.export(matcher_with_scores)) == get_sorted_rows(NEW_SCORES)
    assert (
        client.matcher(matcher_with_scores).items()
        >= {"users": 20, "genuine_scores": 200, "impostor_scores": 1000}.items()
    )
    assert client.user(matcher_with_scores, "user-0")["impostor"]["count"] == 50
    assert client.register(matcher_with_scores, NEW_SCORES)["duplicate"]


def test_removing_incomplete_upload_keeps_existing_scores(client, matcher_with_scores):
    original_export = client.export(matcher_with_scores)
    send_part(client, matcher_with_scores, 1)
    client.remove_upload(matcher_with_scores, "new")
    assert [send_part(client, matcher_with_scores, part)["missing_parts"] for part in (2, 3)] == [2, 1]
    assert client.export(matcher_with_scores) == original_export


def test_rejected_part_changes_nothing(client, matcher_with_scores):
    original_export = client.export(matcher_with_scores)
    for part in (1, 2):
        send_part(client, matcher_with_scores, part)
    with pytest.raises(Invalid):
        send_part(client, matcher_with_scores, 3, PARTS[2] + b"alice,genuine,high\n")
    with pytest.raises(Conflict, match="holds other scores"):
        send_part(client, matcher_with_scores, 2, PARTS[2])
    with pytest.raises(Conflict, match="begun with replace=true"):
        send_part(client, matcher_with_scores, 3, replace=False)
    assert client.export(matcher_with_scores) == original_export
    assert send_part(client, matcher_with_scores, 3)["missing_parts"] == 0


def test_replace_part_cannot_continue_append_upload(client, matcher_with_scores):
    send_part(client, matcher_with_scores, 1, replace=False)
    with pytest.raises(Conflict, match="begun with replace=false"):
        send_part(client, matcher_with_scores, 2)
    client.remove_upload(matcher_with_scores, "new")
    assert [send_part(client, matcher_with_scores, part)["missing_parts"] for part in (1, 2, 3)] == [2, 1, 0]


def test_id_erased_between_parts_is_not_restored(server, client, matcher_with_scores):
    erased_id = f"{matcher_with_scores}-person"
    lines = f"{erased_id},genuine,0.7,,,\nuser-0,impostor,0.123,{erased_id},{erased_id}-day,\n"
    send_part(client, matcher_with_scores, 1, PARTS[0] + lines.encode(), file_name=f"{erased_id}.csv")
    client.erase(matcher_with_scores, erased_id)
    for part in (2, 3):
        send_part(client, matcher_with_scores, part)
    assert erased_id not in dump_database(server.database_url)
    assert b"user-0,impostor,0.123,,,\n" in client.export(matcher_with_scores)


def test_parts_of_incomplete_upload_expire(server, client, matcher_with_scores, monkeypatch):
    send_part(client, matcher_with_scores, 1)
    with contextlib.closing(open_database(server.database_url)) as database:
        deletion_service.delete_expired_parts(database)
        assert send_part(client, matcher_with_scores, 2)["missing_parts"] == 1
        monkeypatch.setattr(staged_part_repository, "RETENTION_SECONDS", 0)
        deletion_service.delete_expired_parts(database)
    with pytest.raises(NotFound):
        client.remove_upload(matcher_with_scores, "new")


def test_replacement_with_same_counts_updates_profile_ranking_and_health(client, matcher_with_scores):
    client.calibrate(matcher_with_scores, ONE_PERCENT_TARGET, activate=True)
    assert client.user(matcher_with_scores, "user-0")["rank"] > 1
    assert "broken_profiles" not in str(client.health(matcher_with_scores))

    client.register(
        matcher_with_scores, make_score_rows("user-0", [0.31] * 10, [0.2, 0.45] * 25), replace=True
    )
    assert client.user(matcher_with_scores, "user-0")["genuine"]["mean"] == 0.31
    assert client.ranking(matcher_with_scores)["users"][0]["user_id"] == "user-0"
    client.register(matcher_with_scores, make_score_rows("user-0", [0.5] * 10, [0.5] * 50), replace=True)
    assert "broken_profiles" in str(client.health(matcher_with_scores))
