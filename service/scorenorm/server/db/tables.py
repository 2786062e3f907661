"""The database schema, which docs/internals.md describes. Every change needs a migration."""

from sqlalchemy import (
    BigInteger,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData()

# SQLite autoincrements only a key of type INTEGER.
ID_TYPE = BigInteger().with_variant(Integer, "sqlite")
# Sorts in byte order in both databases, so that both break ties in rankings identically.
BINARY_COLLATED_TEXT = Text().with_variant(Text(collation="C"), "postgresql")


def _make_foreign_key_column(name: str, table: str, *, primary_key: bool = False) -> Column[int]:
    """Return a NOT NULL column that references the id of `table`, with ON DELETE CASCADE."""
    return Column(
        name, ID_TYPE, ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False, primary_key=primary_key
    )


def _make_counter_column(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, server_default="0")


# Ids are never reused (sqlite_autoincrement), so a cache entry cannot be mistaken for that of a newer row.
systems = Table(
    "systems",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", BINARY_COLLATED_TEXT, nullable=False),
    Column("settings", Text, nullable=False),
    Column("created_at", Float, nullable=False),
    _make_counter_column("users"),
    _make_counter_column("genuine"),
    _make_counter_column("impostor"),
    _make_counter_column("removals"),
    _make_counter_column("probe_codes"),
    Column("policies", Text, nullable=False, server_default="{}"),
    Column("controls", Text, nullable=False, server_default="{}"),
    Column("retention_days", Float),
    _make_counter_column("revision"),
    UniqueConstraint("kind", "name"),
    sqlite_autoincrement=True,
)

members = Table(
    "members",
    metadata,
    _make_foreign_key_column("system_id", "systems", primary_key=True),
    Column("position", Integer, primary_key=True),
    _make_foreign_key_column("matcher_id", "systems"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    _make_foreign_key_column("matcher_id", "systems"),
    Column("accepted", BigInteger, nullable=False),
    Column("stored", BigInteger, nullable=False),
    Column("upload", Text),
    Column("part", Integer),
    Column("parts", Integer),
    Column("created_at", Float, nullable=False),
    Column("digest", Text),
    Column("whole", Text),
    Column("file_name", Text),
    Index("batches_by_digest", "matcher_id", "digest"),
    Index("batches_by_whole", "matcher_id", "whole"),
    Index("batches_by_matcher", "matcher_id", "id"),
    Index("batches_by_upload", "matcher_id", "upload", "part", unique=True),
    sqlite_autoincrement=True,
)

staged_parts = Table(
    "staged_parts",
    metadata,
    _make_foreign_key_column("matcher_id", "systems", primary_key=True),
    Column("upload", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("parts", Integer, nullable=False),
    Column("digest", Text, nullable=False),
    Column("file_name", Text),
    Column("created_at", Float, nullable=False),
    Column("scores", LargeBinary, nullable=False),
)

# The per-user tables have no foreign keys, which PostgreSQL would check row by row in a large import.
# Writers hold their matcher's lock instead.
packs = Table(
    "packs",
    metadata,
    Column("matcher_id", BigInteger, primary_key=True),
    Column("user_id", BINARY_COLLATED_TEXT, primary_key=True),
    Column("batch_id", BigInteger, primary_key=True),
    Column("records", LargeBinary, nullable=False),
    Column("sessions", Text),
    Column("trials", Text),
    Column("measure_names", Text),
    Column("measures", LargeBinary),
    Index("packs_by_batch", "batch_id"),
)

profiles = Table(
    "profiles",
    metadata,
    Column("matcher_id", BigInteger, primary_key=True),
    Column("user_id", BINARY_COLLATED_TEXT, primary_key=True),
    Column("moments", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)

probes = Table(
    "probes",
    metadata,
    Column("matcher_id", BigInteger, primary_key=True),
    Column("probe_id", BINARY_COLLATED_TEXT, primary_key=True),
    Column("code", Integer, nullable=False),
    Index("probes_by_code", "matcher_id", "code"),
    sqlite_with_rowid=False,
)

calibrations = Table(
    "calibrations",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    _make_foreign_key_column("system_id", "systems"),
    Column("model", Text, nullable=False),
    Column("findings", Text, nullable=False),
    Column("det", Text, nullable=False),
    Column("created_at", Float, nullable=False),
    Column("basis", Text, nullable=False, server_default="[]"),
    Index("calibrations_by_system", "system_id", "id"),
    sqlite_autoincrement=True,
)

flags = Table(
    "flags",
    metadata,
    _make_foreign_key_column("calibration_id", "calibrations", primary_key=True),
    Column("matcher_id", BigInteger, primary_key=True),
    Column("user_id", BINARY_COLLATED_TEXT, primary_key=True),
    Column("reason", Text, nullable=False),
)

activations = Table(
    "activations",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    _make_foreign_key_column("system_id", "systems"),
    Column("policy", BINARY_COLLATED_TEXT, nullable=False),
    _make_foreign_key_column("calibration_id", "calibrations"),
    Column("at", Float, nullable=False),
    Column("key_id", BigInteger),
    Index("activations_by_policy", "system_id", "policy", "id"),
    sqlite_autoincrement=True,
)

locks = Table(
    "locks",
    metadata,
    _make_foreign_key_column("system_id", "systems", primary_key=True),
    Column("user_id", BINARY_COLLATED_TEXT, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("at", Float, nullable=False),
    Column("until", Float, nullable=False),
    Column("key_id", BigInteger),
    Column("note", Text),
    Index("locks_by_end", "system_id", "until"),
    sqlite_with_rowid=False,
)

failures = Table(
    "failures",
    metadata,
    _make_foreign_key_column("system_id", "systems", primary_key=True),
    Column("user_id", BINARY_COLLATED_TEXT, primary_key=True),
    Column("times", LargeBinary, nullable=False),
    Column("last_at", Float, nullable=False),
    Index("failures_by_age", "system_id", "last_at"),
    sqlite_with_rowid=False,
)

traffic = Table(
    "traffic",
    metadata,
    _make_foreign_key_column("system_id", "systems", primary_key=True),
    Column("hour", BigInteger, primary_key=True),
    Column("policy", BINARY_COLLATED_TEXT, primary_key=True),
    Column("calibration_id", BigInteger, primary_key=True),
    Column("worker", BINARY_COLLATED_TEXT, primary_key=True),
    Column("tally", Text, nullable=False),
)

_IS_LABELLED = text("label IS NOT NULL")

decisions = Table(
    "decisions",
    metadata,
    Column("system_id", BigInteger, primary_key=True),
    Column("id", BINARY_COLLATED_TEXT, primary_key=True),
    Column("user_id", BINARY_COLLATED_TEXT, nullable=False),
    Column("decision", BINARY_COLLATED_TEXT, nullable=False),
    Column("policy", BINARY_COLLATED_TEXT, nullable=False),
    Column("calibration_id", BigInteger, nullable=False),
    Column("key_id", BigInteger, nullable=False),
    Column("attempt", Text, nullable=False),
    Column("answer", Text, nullable=False),
    Column("profiles", LargeBinary, nullable=False),
    Column("label", Text),
    Index("decisions_by_user", "system_id", "user_id", "id"),
    Index("decisions_by_outcome", "system_id", "decision", "id"),
    Index(
        "labelled_decisions", "calibration_id", "id", sqlite_where=_IS_LABELLED, postgresql_where=_IS_LABELLED
    ),
)

receipts = Table(
    "receipts",
    metadata,
    _make_foreign_key_column("system_id", "systems", primary_key=True),
    Column("key_hash", BINARY_COLLATED_TEXT, primary_key=True),
    Column("request_hash", Text, nullable=False),
    Column("answer", Text, nullable=False),
    Column("created_at", Float, nullable=False),
    Index("receipts_by_age", "system_id", "created_at"),
)

keys = Table(
    "keys",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("matchers", Text),
    Column("origin", Text, nullable=False),
    Column("created_at", Float, nullable=False),
    Column("revoked_at", Float),
    Column("expires_at", Float),
    Column("last_used_at", Float),
    sqlite_autoincrement=True,
)

audit = Table(
    "audit",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    Column("at", Float, nullable=False),
    Column("key_id", BigInteger),
    Column("action", Text, nullable=False),
    Column("subject", Text),
    Column("detail", Text, nullable=False),
    sqlite_autoincrement=True,
)

scratch = Table("scratch", metadata, Column("filler", LargeBinary, nullable=False))

scrub_requests = Table(
    "scrub_requests", metadata, Column("id", ID_TYPE, primary_key=True), sqlite_autoincrement=True
)
