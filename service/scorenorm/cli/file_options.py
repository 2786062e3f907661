"""Parses a score file's options from the command line, and names them by their flags in errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from scorenorm.data.validation import validate_model
from scorenorm.errors import Invalid, make_field_error
from scorenorm.formats.options import FileOptions

# The fields whose flag is not derived from their name.
_FLAG_BY_FIELD = {
    "measures": "--measure",
    "methods": "--method",
    "scores": "DEV",
    "systems": "--exclude-weakest",
}


class CommandLineOptions(FileOptions):
    """File options whose messages use the command line's syntax."""

    def format_option(self, option: str, value: str = "") -> str:
        """Return `option` as a flag, followed by any `value`, quoted unless it is alphanumeric."""
        role, column_suffix, _ = option.partition("_column")
        if column_suffix:
            return f"--column {role}=NAME"
        if not value:
            return _format_flag(option)
        argument = value if value.isalnum() else f"'{value}'"
        return f"{_format_flag(option)} {argument}"


def parse_file_options(columns: list[str] | None, **values: str | None) -> FileOptions:
    """Return the file options for the ROLE=HEADER arguments in `columns` and the other options' `values`."""
    for column in columns or ():
        role, _, header = column.partition("=")
        if not header or f"{role}_column" not in FileOptions.model_fields:
            raise make_field_error(
                "--column",
                "must be ROLE=HEADER, where ROLE is user, label, score, probe, session or trial, "
                f"got '{column}'",
            )
        values[f"{role}_column"] = header
    with translate_field_names():
        return validate_model(CommandLineOptions, values)


@contextmanager
def translate_field_names() -> Iterator[None]:
    """Replace the field's name with its flag in any invalid-field error that the block raises."""
    try:
        yield
    except Invalid as error:
        if error.cause != "invalid-field":
            raise
        field = error.where["field"]
        detail = error.detail.replace(f"{field}: ", f"{_format_flag(field)}: ", 1)
        raise Invalid(error.cause, detail) from None


def _format_flag(field: str) -> str:
    """Return the flag of `field`, ignoring any list index, as in `methods[0]`."""
    name = field.partition("[")[0]
    if name.startswith("--"):
        return name
    return _FLAG_BY_FIELD.get(name, f"--{name.replace('_', '-')}")
