"""A failed server start reports its cause in one line."""

import contextlib
import sqlite3
import uuid

import psycopg
import pytest
from sqlalchemy import text

from scorenorm.errors import Invalid
from scorenorm.server.db.factory import open_database
from tests.support.postgres import find_free_port
from tests.support.processes import run_cli_process, start_server
from tests.support.scores import create_calibrated_matcher

PASSWORD = "hunter-two"


def get_startup_error(url, directory):
    """Run `serve` on `url`, assert that it fails without printing the password, and return the error line."""
    result = run_cli_process("serve", "--port", "0", cwd=directory, SCORENORM_DATABASE_URL=url)
    (line,) = result.stderr.splitlines()
    assert result.returncode in (2, 4)
    assert PASSWORD not in line
    return line


def execute_sql(url, *statements):
    """Execute `statements`, and return the first column of the last result if it has rows."""
    with contextlib.closing(open_database(url)) as database:
        database.prepare()
        with database.write() as connection:
            results = [connection.execute(text(statement)) for statement in statements]
            return results[-1].scalars().all() if results[-1].returns_rows else None


def test_unsupported_sqlite_version_is_rejected(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(Invalid, match=r"needs 3\.35"):
        open_database(f"sqlite:///{tmp_path}/test.db")


def test_startup_reports_a_file_that_is_not_a_database(tmp_path):
    (tmp_path / "notes").write_text("something else\n" * 100)
    assert "not a database" in get_startup_error(f"sqlite:///{tmp_path}/notes", tmp_path)


@pytest.mark.parametrize(
    ("url_suffix", "expected_message"),
    [
        ("@127.0.0.1:{port}/none?options=-csearch_path=x", "percent-encode"),
        ("@127.0.0.1:{port}/none?sslmod=require", "Check the names"),
        ("%zz@127.0.0.1:{port}/none", "percent-encode"),
        (f"@{PASSWORD}@127.0.0.1:{{port}}/none", "percent-encode"),
        ("@/none?host=127.0.0.1:{port}&host=127.0.0.1:{port}", "HOST:PORT,HOST:PORT"),
        ("@127.0.0.1:{port}/none", 'database "none" does not exist'),
        ("@127.0.0.1:{closed_port}/none", "refused"),
    ],
)
def test_startup_reports_why_a_postgresql_url_is_invalid(postgres, tmp_path, url_suffix, expected_message):
    url_suffix = url_suffix.format(port=postgres.port, closed_port=find_free_port())
    assert expected_message in get_startup_error(f"postgresql://postgres:{PASSWORD}{url_suffix}", tmp_path)


def test_startup_reports_a_role_without_create_privilege(postgres, tmp_path):
    url = postgres.create_database()
    role = f"r{uuid.uuid4().hex}"
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    assert "permission denied" in get_startup_error(url.replace("postgres@", f"{role}@"), tmp_path)


@pytest.mark.parametrize("version", ["0001", "ae1027a6acf"])
def test_startup_preserves_another_applications_alembic_version(database_url, version):
    execute_sql(
        database_url,
        "CREATE TABLE alembic_version (version_num VARCHAR(32))",
        f"INSERT INTO alembic_version VALUES ('{version}')",
    )
    for _ in range(2):
        with start_server(database_url) as server:
            create_calibrated_matcher(server.client)
    assert execute_sql(database_url, "SELECT * FROM alembic_version") == [version]


def test_startup_reports_a_table_name_conflict(database_url, tmp_path):
    execute_sql(database_url, "CREATE TABLE keys (door TEXT)")
    assert "already exists" in get_startup_error(database_url, tmp_path)
