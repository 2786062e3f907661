"""The options that tell the reader how to parse a score file."""

from typing import Annotated

from pydantic import Field

from scorenorm.data.validation import RequestModel, Text
from scorenorm.options import Decimal, Format

ColumnName = Annotated[Text | None, Field(description="The header of that column, if it is not the default.")]


class FileOptions(RequestModel):
    """How to parse a score file. A field left out is detected from the file, or has its default."""

    format: Format | None = Field(default=None, description="Required for the formats that have no header.")
    fields: Text | None = Field(
        default=None,
        description="The columns of any other file without a header, as in `test - score enroll label`. "
        "`-` skips a column.",
    )
    trials_fields: Text | None = Field(default=None, description="Like `fields`, for the trials file.")
    user_column: ColumnName = None
    label_column: ColumnName = None
    score_column: ColumnName = None
    probe_column: ColumnName = None
    session_column: ColumnName = None
    trial_column: ColumnName = None
    id_pattern: Text | None = Field(
        default=None,
        description="A regular expression whose first group is the person's id in user and probe cells.",
    )
    session_pattern: Text | None = Field(default=None, description="Like `id_pattern`, for session cells.")
    decimal: Decimal | None = Field(
        default=None, description="The decimal mark, for ambiguous numbers such as 1,234."
    )
    charset: Text | None = Field(
        default=None, description="The text encoding, if it is not UTF-8, UTF-16 or Windows-1252."
    )

    def format_option(self, option: str, value: str = "") -> str:
        """Format `option` for a message. The console replaces names in backticks with labels."""
        return f"`{option}={value}`" if value else f"`{option}`"
