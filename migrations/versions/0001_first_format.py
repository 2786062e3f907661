"""Create the tables and indexes of the first format."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
BINARY_COLLATED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def make_required_columns(**types: Any) -> list[sa.Column[Any]]:
    """Return a NOT NULL column for each name in `types`."""
    return [sa.Column(name, column_type, nullable=False) for name, column_type in types.items()]


def make_nullable_columns(**types: Any) -> list[sa.Column[Any]]:
    """Return a nullable column for each name in `types`."""
    return [sa.Column(name, column_type) for name, column_type in types.items()]


def make_key_columns(**types: Any) -> list[sa.Column[Any]]:
    """Return a primary key column for each name in `types`."""
    return [sa.Column(name, column_type, primary_key=True) for name, column_type in types.items()]


def make_foreign_key(column: str, table: str) -> sa.ForeignKeyConstraint:
    """Return a foreign key from `column` to the id of `table`, with ON DELETE CASCADE."""
    return sa.ForeignKeyConstraint([column], [f"{table}.id"], ondelete="CASCADE")


def create_table_with_id(name: str, *schema_items: Any) -> None:
    """Create a table with `schema_items` and a serial `id` whose values are never reused."""
    op.create_table(name, *make_key_columns(id=ID_TYPE), *schema_items, sqlite_autoincrement=True)


def upgrade() -> None:
    """Create format 0001 in an empty database."""
    counters = ("users", "genuine", "impostor", "registered", "removals", "probe_codes")
    create_table_with_id(
        "systems",
        *make_required_columns(kind=sa.Text, name=BINARY_COLLATED_TEXT, settings=sa.Text),
        *make_nullable_columns(calibration_id=sa.BigInteger),
        *make_required_columns(created_at=sa.Float),
        *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in counters),
        sa.UniqueConstraint("kind", "name"),
    )
    op.create_table(
        "members",
        *make_key_columns(system_id=ID_TYPE, position=sa.Integer),
        *make_required_columns(matcher_id=ID_TYPE),
        make_foreign_key("system_id", "systems"),
        make_foreign_key("matcher_id", "systems"),
    )
    create_table_with_id(
        "batches",
        *make_required_columns(matcher_id=ID_TYPE, accepted=sa.BigInteger, stored=sa.BigInteger),
        *make_nullable_columns(upload=sa.Text, part=sa.Integer, parts=sa.Integer),
        *make_required_columns(created_at=sa.Float),
        make_foreign_key("matcher_id", "systems"),
    )
    op.create_table(
        "packs",
        *make_key_columns(matcher_id=sa.BigInteger, user_id=BINARY_COLLATED_TEXT, batch_id=sa.BigInteger),
        *make_required_columns(records=sa.LargeBinary),
        *make_nullable_columns(sessions=sa.Text, trials=sa.Text),
    )
    op.create_table(
        "profiles",
        *make_key_columns(matcher_id=sa.BigInteger, user_id=BINARY_COLLATED_TEXT),
        *make_required_columns(moments=sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "probes",
        *make_key_columns(matcher_id=sa.BigInteger, probe_id=BINARY_COLLATED_TEXT),
        *make_required_columns(code=sa.Integer),
        sqlite_with_rowid=False,
    )
    create_table_with_id(
        "calibrations",
        *make_required_columns(system_id=ID_TYPE, model=sa.Text, findings=sa.Text, det=sa.Text),
        *make_required_columns(registered=sa.BigInteger, created_at=sa.Float),
        make_foreign_key("system_id", "systems"),
    )
    op.create_table(
        "flags",
        *make_key_columns(calibration_id=ID_TYPE, matcher_id=sa.BigInteger, user_id=BINARY_COLLATED_TEXT),
        *make_required_columns(reason=sa.Text),
        make_foreign_key("calibration_id", "calibrations"),
    )
    op.create_table(
        "receipts",
        *make_key_columns(system_id=ID_TYPE, key_hash=BINARY_COLLATED_TEXT),
        *make_required_columns(request_hash=sa.Text, answer=sa.Text, created_at=sa.Float),
        make_foreign_key("system_id", "systems"),
    )
    create_table_with_id(
        "keys",
        *make_required_columns(hash=sa.Text, name=sa.Text, role=sa.Text),
        *make_nullable_columns(matchers=sa.Text),
        *make_required_columns(origin=sa.Text, created_at=sa.Float),
        *make_nullable_columns(revoked_at=sa.Float),
        sa.UniqueConstraint("hash"),
    )
    create_table_with_id(
        "audit",
        *make_required_columns(at=sa.Float),
        *make_nullable_columns(key_id=sa.BigInteger),
        *make_required_columns(action=sa.Text),
        *make_nullable_columns(subject=sa.Text),
        *make_required_columns(detail=sa.Text),
    )
    op.create_table("scratch", *make_required_columns(filler=sa.LargeBinary))

    op.create_index("batches_by_matcher", "batches", ["matcher_id", "id"])
    op.create_index("batches_by_upload", "batches", ["matcher_id", "upload", "part"], unique=True)
    op.create_index("packs_by_batch", "packs", ["batch_id"])
    op.create_index("probes_by_code", "probes", ["matcher_id", "code"])
    op.create_index("calibrations_by_system", "calibrations", ["system_id", "id"])
    op.create_index("receipts_by_age", "receipts", ["system_id", "created_at"])
    if op.get_bind().dialect.name == "postgresql":
        # Disable compression: it saves little space on scores, and takes longer than writing them.
        op.execute("ALTER TABLE packs ALTER COLUMN records SET STORAGE EXTERNAL")
