"""The options that several commands share, and the creation of settings and clients."""

import os
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from pydantic import ValidationError

from scorenorm import options
from scorenorm.client import Client
from scorenorm.client.transport import DEFAULT_URL
from scorenorm.errors import Invalid, Unauthorized
from scorenorm.schemas.systems import Kind
lazy from scorenorm.server.settings import Settings

UrlOption = Annotated[
    str | None,
    typer.Option(
        envvar="SCORENORM_URL",
        help="The service's URL. The API key is read from SCORENORM_KEY. [default: the local service]",
    ),
]
MatcherArgument = Annotated[str, typer.Argument(help="The matcher's name.")]
UserArgument = Annotated[str, typer.Argument(help="The user's id.")]
CalibrationArgument = Annotated[int, typer.Argument(help="The calibration's id, as `history` lists it.")]
LimitOption = Annotated[int, typer.Option(help="The maximum number of rows to list.")]
FusionOption = Annotated[bool, typer.Option("--fusion", help="The name is a fusion's, not a matcher's.")]

NameArgument = Annotated[str, typer.Argument(help="The matcher's name, or with --fusion the fusion's.")]
PolicyOption = Annotated[
    str | None, typer.Option(help="The policy: a name for an active calibration. [default: default]")
]
TIME_FORMATS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S.%f%z"]

_FILE_PANEL = "Reading the file"
FormatOption = Annotated[
    options.Format | None,
    typer.Option(
        "--format", help="The file format. Required for files with no header.", rich_help_panel=_FILE_PANEL
    ),
]
ColumnsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=HEADER",
        help="The column for a role: user, label, score, probe, session or trial. Repeat for each.",
        rich_help_panel=_FILE_PANEL,
    ),
]
MeasuresOption = Annotated[
    list[str] | None,
    typer.Option(
        "--measure",
        metavar="HEADER",
        help="A column that contains a measure. Repeat for each.",
        rich_help_panel=_FILE_PANEL,
    ),
]
IdPatternOption = Annotated[
    str | None,
    typer.Option(
        help="A regular expression whose first group extracts the user id from a path, such as '^([^/]+)/'.",
        rich_help_panel=_FILE_PANEL,
    ),
]
SessionPatternOption = Annotated[
    str | None,
    typer.Option(
        help="A regular expression whose first group extracts the session.", rich_help_panel=_FILE_PANEL
    ),
]
DecimalOption = Annotated[
    options.Decimal | None,
    typer.Option(
        help="The decimal separator, for ambiguous numbers such as 1,234.", rich_help_panel=_FILE_PANEL
    ),
]
FieldsOption = Annotated[
    str | None,
    typer.Option(
        help="The field names of a file with no header, as in 'test - score enroll label'. A - skips one.",
        rich_help_panel=_FILE_PANEL,
    ),
]
_TRIALS_HELP = "The trials file or key that labels the scores."
TrialsOption = Annotated[Path | None, typer.Option(help=_TRIALS_HELP, rich_help_panel=_FILE_PANEL)]
TrialsListOption = Annotated[
    list[Path] | None,
    typer.Option(help=f"{_TRIALS_HELP} Give one, or one for each file.", rich_help_panel=_FILE_PANEL),
]
TrialsFieldsOption = Annotated[
    str | None,
    typer.Option(
        help="The field names of the trials file, if its layout is not standard.", rich_help_panel=_FILE_PANEL
    ),
]
CharsetOption = Annotated[
    str | None,
    typer.Option(
        help="The text encoding, if not UTF-8, UTF-16 or Windows-1252.", rich_help_panel=_FILE_PANEL
    ),
]


def make_time_option(description: str) -> Any:
    """Return a Typer option for a date or time, with help that starts with `description`."""
    help_text = f"{description} Such as 2040-01-31; local time unless it has a time zone."
    return typer.Option(formats=TIME_FORMATS, metavar="DATE", help=help_text)


def add_local_timezone(time: datetime | None) -> datetime | None:
    """Return `time` in the local time zone. A naive `time` is taken to be local."""
    return time.astimezone() if time else None


def get_kind(is_fusion: bool) -> Kind:
    """Return the kind of system that the --fusion flag selects."""
    return "fusion" if is_fusion else "matcher"


def load_settings() -> Settings:
    """Return the server settings from the environment, or raise `Invalid` for the first invalid variable."""
    try:
        return Settings()
    except ValidationError as error:
        first_error = error.errors()[0]
        variable = f"SCORENORM_{str(first_error['loc'][0]).upper()}"
        message = first_error["msg"].removeprefix("Value error, ")
        raise Invalid("invalid-setting", f"{variable}: {message}.") from None


def create_client(url: str | None) -> Client:
    """Return a client for `url`, with the API key from the environment.

    A missing URL or key is read from the files that a local server writes.
    """
    key = os.environ.get("SCORENORM_KEY") or os.environ.get("SCORENORM_ADMIN_KEY")
    if not (url and key):
        settings = load_settings()
        local_url = settings.url_path.read_text().strip() if settings.url_path.exists() else DEFAULT_URL
        url = url or local_url
        if not key and settings.admin_key:  # From SCORENORM_ADMIN_KEY_FILE.
            key = settings.admin_key.get_secret_value()
        # The local server's key must not be sent to any other service.
        is_local = url.rstrip("/").replace("localhost", "127.0.0.1") == local_url
        if not key and is_local and settings.key_path.exists():
            key = settings.key_path.read_text()
    if not key:
        raise Unauthorized(
            "key-needed",
            "No API key was found. Set SCORENORM_KEY, or run this in the directory where "
            "`scorenorm serve` runs.",
        )
    return Client(url, key)
