"""Erasure of a cohort member who is referenced in every user's score blocks, which takes many commits."""

import contextlib
from types import SimpleNamespace

import pytest

from scorenorm.server.db import bulk
from scorenorm.server.db.factory import open_database
from scorenorm.server.users import erasure_service
from tests.support.database import dump_database

# Enough rows for the bulk insert to use PostgreSQL's COPY.
USER_COUNT = bulk.MIN_COPY_ROWS + 200


def make_cohort_csv(user_ids, *probe_ids):
    lines = (
        f"{user_id},impostor,0.1,{probe_id},{probe_id}-day,{user_id} {probe_id}-take"
        for user_id in user_ids
        for probe_id in probe_ids
    )
    return "\n".join(["user_id,label,score,probe_id,session,trial_id", *lines]).encode()


@pytest.fixture
def erase_cohort_member(server, client, matcher, monkeypatch):
    """Yield a function that erases the cohort member and calls `between_commits` between the commits."""
    monkeypatch.setattr(erasure_service, "BYTES_PER_COMMIT", 20_000)
    client.register(matcher, make_cohort_csv(range(USER_COUNT), f"{matcher}-gone", "stays"))

    def run_erasure(between_commits):
        monkeypatch.setattr(erasure_service, "time", SimpleNamespace(sleep=lambda _: between_commits()))
        return erasure_service.erase_user(database, matcher, f"{matcher}-gone", None)

    with contextlib.closing(open_database(server.database_url)) as database:
        yield run_erasure


def test_erasure_removes_id_from_scores_registered_between_its_commits(
    server, client, matcher, erase_cohort_member
):
    new_user_ids = []

    def register_new_user():
        new_user_ids.append(f"late-{len(new_user_ids)}")
        client.register(matcher, make_cohort_csv(new_user_ids[-1:], f"{matcher}-gone"))

    assert erase_cohort_member(register_new_user) == {"matchers": [matcher]}
    export = client.export(matcher)
    assert len(new_user_ids) > 5
    assert f"{matcher}-gone" not in dump_database(server.database_url)
    assert (export.count(b",0.1,,,\n"), export.count(b"stays-take")) == (
        USER_COUNT + len(new_user_ids),
        USER_COUNT,
    )


def test_interrupted_erasure_can_be_repeated(server, client, matcher, erase_cohort_member):
    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        erase_cohort_member(raise_interrupt)
    assert 0 < client.export(matcher).count(b"gone-take") < USER_COUNT
    client.erase(matcher, f"{matcher}-gone")
    assert f"{matcher}-gone" not in dump_database(server.database_url)
