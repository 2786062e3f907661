"""Migrates a database to the format of this release."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect

from scorenorm.errors import Conflict
from scorenorm.server.db.database import Database, lock_administration
from scorenorm.server.db.sqlite import SqliteDatabase

MIGRATIONS_DIRECTORY = Path(__file__).parents[2] / "migrations"


def migrate_database(database: Database) -> str:
    """Apply all pending migrations, and return the format version. Several processes may do so at once."""
    database.prepare()
    config, known_versions = _load_migrations()
    with database.read() as connection:
        if _read_version(connection, known_versions) == known_versions[0]:
            return known_versions[0]
    with database.write() as connection:
        lock_administration(connection)
        # A newer release may have migrated the database while this process waited for the lock.
        _read_version(connection, known_versions)
        config.attributes.update(connection=connection, version_table=_select_version_table(connection))
        command.upgrade(config, "head")
    return known_versions[0]


def require_current_format(database: Database) -> None:
    """Raise `Conflict` unless the database exists in the current format. Neither create nor change it."""
    known_versions = _load_migrations()[1]
    if not isinstance(database, SqliteDatabase) or database.file.exists():
        with database.read() as connection:
            if _read_version(connection, known_versions) == known_versions[0]:
                return
    raise Conflict(
        "no-database",
        "SCORENORM_DATABASE_URL does not point to a database in the format of this release. "
        "Check it, or run `scorenorm migrate`.",
    )


def _load_migrations() -> tuple[Config, list[str]]:
    """Return Alembic's configuration, and the format versions from newest to oldest."""
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    return config, [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]


def _read_version(connection: Connection, known_versions: list[str]) -> str | None:
    """Return the format version, or None for an empty database. Raise `Conflict` for an unknown one."""
    options = {"version_table": _select_version_table(connection)}
    version = MigrationContext.configure(connection, opts=options).get_current_revision()
    if version is not None and version not in known_versions:
        raise Conflict(
            "newer-database",
            f"The database has format {version}, from a newer release; "
            f"this one reads up to {known_versions[0]}. "
            "Upgrade scorenorm, or restore a backup made by this release.",
        )
    return version


def _select_version_table(connection: Connection) -> str:
    """Return the name of the version table: Alembic's default, unless another application uses that."""
    table_names = set(inspect(connection).get_table_names())
    has_scorenorm_tables = {"systems", "packs", "profiles"} <= table_names
    is_default_in_use = "alembic_version" in table_names and not has_scorenorm_tables
    if is_default_in_use or "scorenorm_version" in table_names:
        return "scorenorm_version"
    return "alembic_version"
