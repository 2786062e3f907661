"""Add `systems.revision`, and the tables `staged_parts` and `scrub_requests`.

Stored models get new field names and an empty `guard_cap`, so every calibration keeps its thresholds.
Calibration requests are hashed in a new way, so the stored hashes are cleared.
"""

import json
import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
# No old name is used for two different fields of a model.
NEW_FIELD_NAMES = {
    "policy": "decision_rule",
    "newcomers": "cold_start_thresholds",
    "expected": "shrunk_z_score",
    "own": "sample_z_score",
    "line": "llr_transform",
    "least_gap": "min_gap",
    "disbelief": "mean_outlier_rule",
    "few": "max_z_score_small_sample",
    "many": "max_z_score_large_sample",
    "many_from": "large_sample_count",
    "fences": "outlier_limits",
    "dead_after": "min_constant_count",
    "lost_after": "min_outlier_count",
    "between": "between_variance",
    "within": "within_variance",
    "stiffness": "variance_prior_dof",
    "dependence": "design_effect",
    "least_std": "min_std",
    "centre": "mean",
    "spread": "std",
    "most": "max_z_score",
    "shift": "shift_coefficient",
    "stretch": "scale_coefficient",
    "shifts": "shift_range",
    "then": "output_transform",
}


def upgrade() -> None:
    """Convert the database from format 0005 to 0006."""
    op.add_column("systems", sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "staged_parts",
        sa.Column("matcher_id", ID_TYPE, sa.ForeignKey("systems.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("upload", sa.Text, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("parts", sa.Integer, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("file_name", sa.Text),
        sa.Column("created_at", sa.Float, nullable=False),
        sa.Column("scores", sa.LargeBinary, nullable=False),
    )
    op.create_table("scrub_requests", sa.Column("id", ID_TYPE, primary_key=True), sqlite_autoincrement=True)
    op.execute("UPDATE receipts SET request_hash = '' WHERE answer LIKE '[%'")
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        # Earlier erasures may have left ids in the unallocated space of the file's pages.
        op.execute("INSERT INTO scrub_requests SELECT 1 WHERE EXISTS (SELECT 1 FROM audit)")
    for calibration_id in connection.scalars(sa.text("SELECT id FROM calibrations")).all():
        parameters = {"id": calibration_id}
        model_json = connection.scalar(sa.text("SELECT model FROM calibrations WHERE id = :id"), parameters)
        update = sa.text("UPDATE calibrations SET model = :model WHERE id = :id")
        connection.execute(update, {**parameters, "model": convert_model(model_json)})


def convert_model(model_json: str) -> str:
    """Convert a model from version 3 to 4. A damaged one stays as it is, without a valid checksum."""
    header, _, fields_json = model_json[:-1].partition(',"model":')
    if header != f'{{"version":3,"checksum":{zlib.crc32(fields_json.encode())}':
        return model_json
    model = json.loads(fields_json, object_hook=rename_fields)
    for normalizer in model["scorer"]["normalizers"]:
        normalizer["population"]["guard_cap"] = None
    fields_json = json.dumps(model)
    return f'{{"version":4,"checksum":{zlib.crc32(fields_json.encode())},"model":{fields_json}}}'


def rename_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return one JSON object of a model with the field names of version 4."""
    return {NEW_FIELD_NAMES.get(name, name): value for name, value in fields.items()}
