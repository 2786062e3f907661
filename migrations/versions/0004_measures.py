"""Add measures to score blocks, models and findings. Every calibration keeps its scores and thresholds."""

import json
import zlib

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Convert the database from format 0003 to 0004."""
    op.add_column("packs", sa.Column("measure_names", sa.Text))
    op.add_column("packs", sa.Column("measures", sa.LargeBinary))
    connection = op.get_bind()
    for calibration_id in connection.scalars(sa.text("SELECT id FROM calibrations")).all():
        query = sa.text("SELECT model, findings FROM calibrations WHERE id = :id")
        model_json, findings_json = connection.execute(query, {"id": calibration_id}).one()
        connection.execute(
            sa.text("UPDATE calibrations SET model = :model, findings = :findings WHERE id = :id"),
            {
                "id": calibration_id,
                "model": convert_model(model_json),
                "findings": json.dumps(json.loads(findings_json) | {"measures": None}),
            },
        )


def convert_model(model_json: str) -> str:
    """Convert a model from version 2 to 3. A damaged one stays as it is, without a valid checksum."""
    header, _, fields_json = model_json[:-1].partition(',"model":')
    if header != f'{{"version":2,"checksum":{zlib.crc32(fields_json.encode())}':
        return model_json
    model = json.loads(fields_json)
    for normalizer in model["scorer"]["normalizers"]:
        normalizer["line"] = {"slope": 1.0, "intercept": 0.0}
    model["scorer"]["measures"] = []
    fields_json = json.dumps(model)
    return f'{{"version":3,"checksum":{zlib.crc32(fields_json.encode())},"model":{fields_json}}}'
