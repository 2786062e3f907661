"""Secrets in files, unknown variables, and backups."""

import contextlib
import subprocess
import sys

import pytest

from scorenorm.client import Client
from scorenorm.errors import Invalid
from scorenorm.server.auth import service as auth_service
from scorenorm.server.db.factory import open_database
from scorenorm.server.db.migration import migrate_database
from scorenorm.server.settings import Settings
from scorenorm.testing import running_server
from tests.support.database import dump_database
from tests.support.processes import ADMIN_KEY, build_environment, run_cli, run_cli_process
from tests.support.scores import register_synthetic_scores


def test_database_url_and_admin_key_are_read_from_files(database_url, tmp_path):
    (tmp_path / "url").write_text(f"{database_url}\n")
    (tmp_path / "key").write_text(f"{ADMIN_KEY}\r\n", "utf-8-sig")
    file_variables = {
        "SCORENORM_DATABASE_URL_FILE": f"{tmp_path}/url",
        "SCORENORM_ADMIN_KEY_FILE": f"{tmp_path}/key",
    }
    unknown_variables = {"SCORENORM_PORT": "tcp://10.0.0.1:8000", "SCORENORM_DATABASE_URI": "hunter-two"}
    with (
        running_server(file_variables | unknown_variables) as server,
        Client(server.url, ADMIN_KEY) as client,
    ):
        client.put_matcher("from-files", "higher")
        assert "from-files" in run_cli("matchers", "--url", server.url, **file_variables).stdout
        log = (server.directory / "server.log").read_text()
        assert not (server.directory / "scorenorm.db").exists()
    assert "from-files" in dump_database(database_url)
    assert "variables: SCORENORM_DATABASE_URI, SCORENORM_PORT" in log
    assert "hunter-two" not in log


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SCORENORM_DATABASE_URL_FILE": "missing"}, "can't read missing"),
        ({"SCORENORM_DATABASE_URL_FILE": "empty"}, "must be sqlite:///FILE"),
        ({"SCORENORM_ADMIN_KEY_FILE": "empty"}, "too weak"),
        ({"SCORENORM_ADMIN_KEY_FILE": "empty", "SCORENORM_ADMIN_KEY": ADMIN_KEY}, "not both"),
    ],
)
def test_invalid_secret_file_aborts_startup(tmp_path, variables, expected):
    (tmp_path / "empty").touch()
    result = run_cli_process("serve", "--port", "0", cwd=tmp_path, **variables)
    assert (result.returncode, expected in result.stderr) == (2, True)
    assert [file.name for file in tmp_path.iterdir()] == ["empty"]


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(open_database(f"sqlite:///{tmp_path}/test.db")) as database:
        migrate_database(database)
        yield database


def test_existing_key_file_is_used_and_not_modified(database, tmp_path):
    (key_file := tmp_path / "secret").write_text(ADMIN_KEY)
    auth_service.ensure_admin_key(database, Settings(key_file=key_file))
    assert key_file.read_text() == ADMIN_KEY
    environment = {"SCORENORM_DATABASE_URL": database.url}
    with running_server(environment) as server, Client(server.url, ADMIN_KEY) as client:
        assert client.keys()[0]["name"] == "first admin (file)"


def test_key_file_with_other_content_is_rejected_and_not_modified(database, tmp_path):
    (key_file := tmp_path / "secret").write_text("-----BEGIN PRIVATE KEY-----\n")
    with pytest.raises(Invalid, match="Name a file that does not exist"):
        auth_service.ensure_admin_key(database, Settings(key_file=key_file))
    assert key_file.read_text() == "-----BEGIN PRIVATE KEY-----\n"
    auth_service.ensure_admin_key(database, Settings(key_file=tmp_path / "new"))
    assert (tmp_path / "new").read_text().startswith("sn_")


def test_failed_backup_leaves_no_file_and_can_be_retried(scorenorm_server, tmp_path):
    scorenorm_server.client.put_matcher("face", "higher")
    register_synthetic_scores(scorenorm_server.client, "face")
    variables = {"SCORENORM_DATABASE_URL": scorenorm_server.database_url}
    backup_path = tmp_path / "copy.db"
    limited_command = (
        "import resource; from scorenorm.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)); main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", limited_command, "backup", backup_path],
        env=build_environment(**variables),
        capture_output=True,
    )
    assert (result.returncode, list(tmp_path.iterdir())) == (4, [])
    assert [run_cli("backup", backup_path, **variables).returncode for _ in range(2)] == [0, 2]
    assert backup_path.stat().st_mode & 0o777 == 0o600
    assert "user-199" in dump_database(f"sqlite:///{backup_path}")
