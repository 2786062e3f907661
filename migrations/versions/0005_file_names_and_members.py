"""Add `batches.file_name`, and a field for the members' error rates to the findings of fusions."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    """Convert the database from format 0004 to 0005."""
    op.add_column("batches", sa.Column("file_name", sa.Text))
    connection = op.get_bind()
    rows = connection.execute(sa.text("SELECT id, findings FROM calibrations")).all()
    for calibration_id, findings_json in rows:
        findings = json.loads(findings_json)
        if findings["fusion"]:
            findings["fusion"]["members"] = None
            connection.execute(
                sa.text("UPDATE calibrations SET findings = :findings WHERE id = :id"),
                {"id": calibration_id, "findings": json.dumps(findings)},
            )
