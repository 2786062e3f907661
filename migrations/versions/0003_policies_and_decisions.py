"""Add policies, controls, locks, traffic counts, the decision log and `calibrations.basis`."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
BINARY_COLLATED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def execute_sql(statement: str, *parameter_sets: dict[str, Any]) -> Any:
    """Execute `statement` once for each of `parameter_sets`, or once if there are none."""
    return op.get_bind().execute(sa.text(statement), parameter_sets or None)


def make_required_columns(**types: Any) -> list[sa.Column[Any]]:
    """Return a NOT NULL column for each name in `types`."""
    return [sa.Column(name, column_type, nullable=False) for name, column_type in types.items()]


def make_key_columns(**types: Any) -> list[sa.Column[Any]]:
    """Return a primary key column for each name in `types`."""
    return [sa.Column(name, column_type, primary_key=True) for name, column_type in types.items()]


def make_foreign_key(column: str, table: str) -> sa.ForeignKeyConstraint:
    """Return a foreign key from `column` to the id of `table`, with ON DELETE CASCADE."""
    return sa.ForeignKeyConstraint([column], [f"{table}.id"], ondelete="CASCADE")


def upgrade() -> None:
    """Convert the database from format 0002 to 0003."""
    for column in ("policies", "controls"):
        op.add_column("systems", sa.Column(column, sa.Text, nullable=False, server_default="{}"))
    op.add_column("systems", sa.Column("retention_days", sa.Float))
    op.add_column("calibrations", sa.Column("basis", sa.Text, nullable=False, server_default="[]"))
    create_tables()
    create_default_policies()
    fill_basis_column()
    for table, column in (
        ("systems", "calibration_id"),
        ("systems", "registered"),
        ("calibrations", "registered"),
    ):
        execute_sql(f"ALTER TABLE {table} DROP COLUMN {column}")


def create_tables() -> None:
    """Create the tables that are new in format 0003."""
    op.create_table(
        "activations",
        *make_key_columns(id=ID_TYPE),
        *make_required_columns(
            system_id=ID_TYPE, policy=BINARY_COLLATED_TEXT, calibration_id=ID_TYPE, at=sa.Float
        ),
        sa.Column("key_id", sa.BigInteger),
        make_foreign_key("system_id", "systems"),
        make_foreign_key("calibration_id", "calibrations"),
        sa.Index("activations_by_policy", "system_id", "policy", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "locks",
        *make_key_columns(system_id=ID_TYPE, user_id=BINARY_COLLATED_TEXT),
        *make_required_columns(reason=sa.Text, at=sa.Float, until=sa.Float),
        sa.Column("key_id", sa.BigInteger),
        sa.Column("note", sa.Text),
        make_foreign_key("system_id", "systems"),
        sa.Index("locks_by_end", "system_id", "until"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "failures",
        *make_key_columns(system_id=ID_TYPE, user_id=BINARY_COLLATED_TEXT),
        *make_required_columns(times=sa.LargeBinary, last_at=sa.Float),
        make_foreign_key("system_id", "systems"),
        sa.Index("failures_by_age", "system_id", "last_at"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "traffic",
        *make_key_columns(
            system_id=ID_TYPE,
            hour=sa.BigInteger,
            policy=BINARY_COLLATED_TEXT,
            calibration_id=sa.BigInteger,
            worker=BINARY_COLLATED_TEXT,
        ),
        *make_required_columns(tally=sa.Text),
        make_foreign_key("system_id", "systems"),
    )
    is_labelled = sa.text("label IS NOT NULL")
    op.create_table(
        "decisions",
        *make_key_columns(system_id=sa.BigInteger, id=BINARY_COLLATED_TEXT),
        *make_required_columns(
            user_id=BINARY_COLLATED_TEXT,
            decision=BINARY_COLLATED_TEXT,
            policy=BINARY_COLLATED_TEXT,
            calibration_id=sa.BigInteger,
        ),
        *make_required_columns(
            key_id=sa.BigInteger, attempt=sa.Text, answer=sa.Text, profiles=sa.LargeBinary
        ),
        sa.Column("label", sa.Text),
        sa.Index("decisions_by_user", "system_id", "user_id", "id"),
        sa.Index("decisions_by_outcome", "system_id", "decision", "id"),
        sa.Index(
            "labelled_decisions",
            "calibration_id",
            "id",
            sqlite_where=is_labelled,
            postgresql_where=is_labelled,
        ),
    )


def create_default_policies() -> None:
    """Make each active calibration the policy `default`, and copy its history from the audit trail."""
    systems = execute_sql("SELECT id, calibration_id FROM systems WHERE calibration_id > 0").all()
    for system_id, calibration_id in systems:
        policies = json.dumps({"default": calibration_id})
        execute_sql(
            "UPDATE systems SET policies = :policies WHERE id = :id", {"id": system_id, "policies": policies}
        )
    system_ids = dict(execute_sql("SELECT id, system_id FROM calibrations").all())
    events = execute_sql(
        "SELECT at, key_id, detail FROM audit WHERE action LIKE '%.activate' ORDER BY id"
    ).all()
    for timestamp, key_id, detail_json in events:
        detail = json.loads(detail_json)
        calibration_id = detail["calibration_id"]
        if calibration_id in system_ids and calibration_id != detail["previous"]:
            execute_sql(
                "INSERT INTO activations (system_id, policy, calibration_id, at, key_id) "
                "VALUES (:system, 'default', :calibration, :at, :key)",
                {
                    "system": system_ids[calibration_id],
                    "calibration": calibration_id,
                    "at": timestamp,
                    "key": key_id,
                },
            )


def fill_basis_column() -> None:
    """Store the last batch id and the score count that each member had when a calibration was created.

    A calibration read the batches that are older than it, and at least as many scores as its estimates count.
    """
    query = "SELECT id, system_id, findings, created_at FROM calibrations"
    for calibration_id, system_id, findings_json, created_at in execute_sql(query).all():
        estimates = json.loads(findings_json)["estimates"]
        trial_count = estimates["genuine_trials"] + estimates["impostor_trials"]
        members = execute_sql(
            "SELECT max(b.id), sum(b.stored) FROM members m "
            "LEFT JOIN batches b ON b.matcher_id = m.matcher_id AND b.created_at <= :created_at "
            "WHERE m.system_id = :system GROUP BY m.position ORDER BY m.position",
            {"system": system_id, "created_at": created_at},
        )
        basis = [
            [last_batch_id or 0, max(int(score_count or 0), trial_count)]
            for last_batch_id, score_count in members
        ]
        execute_sql(
            "UPDATE calibrations SET basis = :basis WHERE id = :id",
            {"id": calibration_id, "basis": json.dumps(basis)},
        )
