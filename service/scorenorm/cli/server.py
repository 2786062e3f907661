"""Commands that run the service or work on its database directly."""

import contextlib
import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated
lazy import resource

import typer
lazy import uvicorn
lazy from sqlalchemy.exc import DBAPIError
lazy from uvicorn.supervisors import Multiprocess

from scorenorm import limits
from scorenorm.cli.common import load_settings
from scorenorm.cli.output import JsonOption, print_json, print_table
from scorenorm.errors import Invalid, Unavailable
lazy from scorenorm.server import demo, json_logging
lazy from scorenorm.server.auth import service as auth_service
lazy from scorenorm.server.db import migration
lazy from scorenorm.server.db.database import Database
lazy from scorenorm.server.db.factory import open_database
lazy from scorenorm.server.db.sqlite import SqliteDatabase
lazy from scorenorm.server.scores import integrity_service
lazy from scorenorm.server.settings import Settings, list_unknown_variables

commands = typer.Typer()
PANEL = "Running the service"
HostOption = Annotated[str, typer.Option(help="The address to listen on.")]
PortOption = Annotated[
    int, typer.Option(min=0, max=65535, help="The port to listen on. 0 selects a free one.")
]


@commands.command("serve", rich_help_panel=PANEL)
def run_service(
    host: HostOption = "127.0.0.1",
    port: PortOption = 8000,
    workers: Annotated[int, typer.Option(min=1, help="The number of server processes.")] = 1,
) -> None:
    """Migrate the database at SCORENORM_DATABASE_URL (default: ./scorenorm.db), and run the service."""
    settings = _load_server_settings()
    with _create_listener(host, port) as listener:
        _prepare_database(settings)
        if settings.admin_key and settings.admin_key_file:
            key_location = f"in {settings.admin_key_file}"
        elif settings.admin_key:
            key_location = "SCORENORM_ADMIN_KEY"
        elif settings.key_path.exists():
            key_location = f"in {settings.key_path.resolve()}"
        else:
            key_location = "made earlier (if lost, set SCORENORM_ADMIN_KEY)"
        _run_server(listener, workers, settings, f"Admin key: {key_location}")


@commands.command("demo", rich_help_panel=PANEL)
def run_demo(
    host: HostOption = "127.0.0.1",
    port: PortOption = 8000,
    key: Annotated[
        str | None, typer.Option(envvar="SCORENORM_ADMIN_KEY", help="The admin key. [default: a random one]")
    ] = None,
    write_scores: Annotated[
        Path | None,
        typer.Option(
            metavar="DIRECTORY", help="Write synthetic scores to dev.csv and eval.csv there, and don't serve."
        ),
    ] = None,
) -> None:
    """Serve a synthetic population, already calibrated, from a temporary database."""
    if write_scores:
        dev_path, eval_path = demo.write_score_files(write_scores)
        print(f"Wrote synthetic scores of {demo.USER_COUNT} users to {dev_path} and {eval_path}.")
        return
    with (
        _create_listener(host, port) as listener,
        tempfile.TemporaryDirectory(prefix="scorenorm-demo-") as directory,
    ):
        secret = key or auth_service.generate_secret()
        for name in ("KEY_FILE", "ADMIN_KEY_FILE", "DATABASE_URL_FILE"):
            os.environ.pop(f"SCORENORM_{name}", None)
        os.environ.update(SCORENORM_DATABASE_URL=f"sqlite:///{directory}/demo.db", SCORENORM_ADMIN_KEY=secret)
        settings = _load_server_settings()
        _prepare_database(settings)
        with _open_database(settings) as database:
            demo.populate_database(database)
        data_description = (
            f"Synthetic data: matchers {' and '.join(demo.MATCHERS)}, fusion {demo.FUSION}, "
            f"users user-0 to user-{demo.USER_COUNT - 1}. It is deleted on exit."
        )
        key_description = "the one you gave" if key else secret
        _run_server(listener, 1, settings, f"Admin key: {key_description}\n{data_description}")


@commands.command("migrate", rich_help_panel=PANEL)
def migrate_database() -> None:
    """Migrate the database to this release's format. `serve` does this too."""
    with _open_database(_load_server_settings()) as database:
        print(f"The database has format {migration.migrate_database(database)}.")


@commands.command("check", rich_help_panel=PANEL)
def check_integrity(as_json: JsonOption = False) -> None:
    """Check every profile against the stored scores. This is safe while the service runs."""
    with _open_database(_load_server_settings()) as database:
        migration.require_current_format(database)
        faults_by_matcher = integrity_service.check_integrity(database)
    if as_json:
        print_json(faults_by_matcher)
    else:
        rows = [(name, "; ".join(faults) or "sound") for name, faults in faults_by_matcher.items()]
        print_table(["matcher", "result"], rows)
    raise typer.Exit(any(faults_by_matcher.values()))


@commands.command("backup", rich_help_panel=PANEL)
def back_up_database(
    target: Annotated[Path, typer.Argument(help="The backup file, which must not exist.")],
) -> None:
    """Copy a SQLite database consistently, while the service runs."""
    with _open_database(_load_server_settings()) as database:
        migration.require_current_format(database)
        if not isinstance(database, SqliteDatabase):
            raise Invalid(
                "invalid-setting", "`scorenorm backup` supports only SQLite. For PostgreSQL, use pg_dump."
            )
        database.copy_to(target)


def _load_server_settings() -> Settings:
    """Load the settings, configure logging, and warn of variables that have no effect."""
    settings = load_settings()
    json_logging.configure_logging(settings.log_level)
    # Not an error: Kubernetes sets variables such as SCORENORM_PORT for a service of that name.
    if unknown_variables := list_unknown_variables():
        logging.getLogger(__name__).warning(
            "ignoring unknown environment variables: %s", ", ".join(unknown_variables)
        )
    return settings


@contextlib.contextmanager
def _open_database(settings: Settings) -> Iterator[Database]:
    """Open the database for the block, and report its failures with the driver's own message.

    The operator needs that message, such as a wrong password. Callers of the API never get it.
    """
    # This logger would repeat the error, with less detail.
    database_logger = logging.getLogger("scorenorm.server.db.database")
    database_logger.disabled = True
    try:
        with contextlib.closing(open_database(settings.database_url)) as database:
            yield database
    except (DBAPIError, Unavailable) as error:
        driver_error = getattr(error.__cause__, "orig", error.__cause__) or error
        diagnostics = getattr(driver_error, "diag", None)  # Only PostgreSQL's errors have these.
        message = getattr(diagnostics, "message_primary", None) or str(driver_error)
        detail = f"The database can't be used: {' '.join(message.split())}"
        if isinstance(error, Unavailable):
            raise Unavailable(error.cause, detail) from None
        remedy = (
            "scorenorm needs a role that may create and use its tables, in a database or schema of its own"
        )
        raise Invalid("invalid-setting", f"{detail}. {remedy}.") from None
    finally:
        database_logger.disabled = False


def _prepare_database(settings: Settings) -> None:
    """Migrate the database, and make sure that it has an admin key."""
    with _open_database(settings) as database:
        migration.migrate_database(database)
        auth_service.ensure_admin_key(database, settings)


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Invalid(
            "invalid-setting", f"Can't listen on {host}:{port}: {error.strerror}. Try another --port."
        ) from None


def _raise_descriptor_limit() -> None:
    """Raise the soft limit on file descriptors, often 1,024, to fit MAX_CONNECTIONS, up to the hard limit."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required_limit = min(limits.MAX_CONNECTIONS + limits.RESERVED_DESCRIPTORS, hard_limit)
    with contextlib.suppress(ValueError, OSError):  # macOS has a further limit.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, required_limit), hard_limit))


def _run_server(listener: socket.socket, workers: int, settings: Settings, startup_message: str) -> None:
    """Write the service's URL to `settings.url_path`, print it with `startup_message`, and run uvicorn."""
    _raise_descriptor_limit()
    host, port = listener.getsockname()[:2]
    client_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{client_host}]:{port}" if ":" in host else f"http://{client_host}:{port}"
    # The directory may be read-only, as in a container. The command line then needs --url.
    with contextlib.suppress(OSError):
        settings.url_path.write_text(url + "\n")
    print(f"scorenorm is serving on {url} (console at /console, API at /docs)\n{startup_message}", flush=True)
    config = uvicorn.Config(
        "scorenorm.server.app:create_app",
        factory=True,
        workers=workers,
        log_config=None,
        access_log=False,  # Paths contain user ids.
        proxy_headers=False,
        server_header=False,
        http="scorenorm.server.http.protocol:FastPathProtocol",
        ws="none",
        timeout_graceful_shutdown=limits.SHUTDOWN_TIMEOUT_SECONDS,
        timeout_keep_alive=75,  # Longer than a proxy's, so that the proxy closes first.
    )
    # uvicorn raises the signal again after it has shut down. `sys.exit` lets temporary files be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if workers == 1:
        uvicorn.Server(config).run([listener])
        return
    with tempfile.TemporaryDirectory(prefix="scorenorm-metrics-") as directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        Multiprocess(config, [listener]).run()
