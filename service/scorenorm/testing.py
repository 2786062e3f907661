"""Runs a real, isolated server for other services' tests.

Installing scorenorm registers this module as a pytest plugin, with the fixture `scorenorm_server`.
"""

import os
import re
import secrets
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scorenorm.client import Client

# The timeouts for the server to start, and to exit before it is killed.
START_SECONDS = 60
STOP_SECONDS = 15


@dataclass(frozen=True)
class Server:
    """A running test server.

    `key` is an admin key, which `client` uses. `directory` is the server's working directory, and contains
    server.log and the default database.
    """

    url: str
    key: str
    client: Client
    directory: Path
    database_url: str
    process: subprocess.Popen[str]


@contextmanager
def running_server(
    environment: Mapping[str, str] | None = None, command: Sequence[str] = ("serve",)
) -> Iterator[Server]:
    """Start a server on a free port with a temporary database, and stop it when the context exits.

    The server does not inherit this process's SCORENORM_* variables. `environment` sets additional variables,
    such as SCORENORM_DATABASE_URL. `command` is the scorenorm command to run, with any options other than
    `--port`. Raises `RuntimeError`, with the server's log, if it does not start.
    """
    inherited_variables = {
        name: value for name, value in os.environ.items() if not name.upper().startswith("SCORENORM_")
    }
    server_environment = {**inherited_variables, **(environment or {})}
    key = _resolve_variable(server_environment, "SCORENORM_ADMIN_KEY", secrets.token_hex(24))
    with (
        tempfile.TemporaryDirectory(prefix="scorenorm-") as directory,
        Path(directory, "server.log").open("w") as log_file,
    ):
        database_url = _resolve_variable(
            server_environment, "SCORENORM_DATABASE_URL", f"sqlite:///{directory}/scorenorm.db"
        )
        arguments = [sys.executable, "-m", "scorenorm", *command, "--port", "0"]
        with subprocess.Popen(
            arguments,
            cwd=directory,
            env=server_environment,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
        ) as process:
            try:
                assert process.stdout
                readable_streams, _, _ = select.select([process.stdout], [], [], START_SECONDS)
                first_line = process.stdout.readline() if readable_streams else ""
                url_match = re.search(r"http://\S+", first_line)
                if not url_match:
                    raise RuntimeError(f"scorenorm did not start:\n{Path(log_file.name).read_text()}")
                url = url_match[0]
                with Client(url, key, timeout=START_SECONDS) as client:
                    client.ready()
                    yield Server(url, key, client, Path(directory), database_url, process)
            finally:
                process.terminate()
                try:
                    process.wait(STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()


def _resolve_variable(environment: dict[str, str], name: str, default: str) -> str:
    """Return the variable's value, from its `_FILE` form if that is set. If neither is, set `default`."""
    if path := environment.get(f"{name}_FILE"):
        return Path(path).read_text("utf-8-sig").strip()
    return environment.setdefault(name, default)


# pytest is already imported when it loads this plugin. Other callers can use `running_server` without it.
if "pytest" in sys.modules:
    import pytest

    @pytest.fixture
    def scorenorm_server() -> Iterator[Server]:
        """Start a server with an empty database for one test."""
        with running_server() as server:
            yield server
