"""The service's settings, which are read from SCORENORM_* environment variables."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from scorenorm import limits
from scorenorm.errors import Invalid

ENV_PREFIX = "SCORENORM_"
SQLITE_URL_PREFIX = "sqlite:///"
MIN_KEY_LENGTH = 16
MIN_DISTINCT_KEY_CHARACTERS = 8


class Settings(BaseSettings):
    """The settings that docs/operations.md describes. Each field is one environment variable."""

    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, hide_input_in_errors=True)

    database_url: str = Field(default=f"{SQLITE_URL_PREFIX}scorenorm.db", repr=False)
    database_url_file: Path | None = None
    admin_key: SecretStr | None = None
    admin_key_file: Path | None = None
    key_file: Path | None = None
    max_file_bytes: int = Field(default=limits.MAX_FILE_BYTES, ge=limits.KIB)
    heavy_jobs: int = Field(default=2, ge=1)
    waiting_jobs: int = Field(default=8, ge=0)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @model_validator(mode="before")
    @classmethod
    def _read_secret_files(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Set `database_url` and `admin_key` from the files that their `_FILE` variables name."""
        for name in ("database_url", "admin_key"):
            if path := values.get(f"{name}_file"):
                variable = f"{ENV_PREFIX}{name.upper()}"
                if name in values:
                    raise Invalid("invalid-setting", f"Set either {variable} or {variable}_FILE, not both.")
                values[name] = read_secret(Path(path), f"{variable}_FILE")
        return values

    @field_validator("database_url")
    @classmethod
    def _validate_database_url(cls, url: str) -> str:
        """Return `url` with a normalized scheme. SQLite URLs must name a file, and have no options."""
        if url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
            return "postgresql://" + url.partition("://")[2]
        if (
            not url.startswith(SQLITE_URL_PREFIX)
            or url == SQLITE_URL_PREFIX
            or ":memory:" in url
            or "?" in url
        ):
            raise ValueError("the URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE")
        return url

    @field_validator("admin_key")
    @classmethod
    def _validate_admin_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None:
            validate_key(key.get_secret_value())
        return key

    @property
    def key_path(self) -> Path:
        """The path of the file that holds a generated admin key.

        It is `key_file` if set, and otherwise next to the SQLite file, or in the working directory.
        """
        if self.key_file:
            return self.key_file
        if self.database_url.startswith(SQLITE_URL_PREFIX):
            return Path(self.database_url.removeprefix(SQLITE_URL_PREFIX)).with_suffix(".key")
        return Path("scorenorm.key")

    @property
    def url_path(self) -> Path:
        """The path of the file in which a running server stores its URL for the CLI."""
        return self.key_path.with_suffix(".url")


def validate_key(key: str) -> None:
    """Raise `ValueError` if `key` is easy to guess, or can't be sent in a header."""
    # If `key` is a repetition of a shorter string, it occurs inside `key + key`, at that string's length.
    has_short_period = key in (key + key)[1:-1] and (key + key).find(key, 1) < MIN_KEY_LENGTH
    if len(key) < MIN_KEY_LENGTH or len(set(key)) < MIN_DISTINCT_KEY_CHARACTERS or has_short_period:
        raise ValueError(
            f"the key is too weak: use at least {MIN_KEY_LENGTH} random characters, "
            "as from `openssl rand -hex 24`"
        )
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise ValueError("the key must be printable ASCII without spaces, because it is sent in a header")


def read_secret(path: Path, variable: str) -> str:
    """Return the text in `path`, without surrounding whitespace. Errors name the `variable`."""
    try:
        return path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Invalid("invalid-setting", f"{variable}: can't read {path}: {error.strerror}.") from None


def list_unknown_variables() -> list[str]:
    """Return the names of the SCORENORM_* variables that neither the service nor the command line reads."""
    known_names = {f"{ENV_PREFIX}{name.upper()}" for name in (*Settings.model_fields, "url", "key")}
    return sorted(
        name for name in os.environ if name.upper().startswith(ENV_PREFIX) and name.upper() not in known_names
    )
