"""Passes a request body and its options to the thread or process that parses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from scorenorm.data.table import ScoreTable
from scorenorm.errors import make_field_error
from scorenorm.formats import files, json_bodies
from scorenorm.formats.columns import ColumnSpec, MeasureNames
from scorenorm.formats.options import FileOptions
from scorenorm.formats.sheets import UNLIMITED, FileLimits


class BodyOptions(FileOptions):
    """The file options of an HTTP request, whose body can also hold a trials file."""

    trials_bytes: int | None = Field(
        default=None,
        ge=1,
        le=2**40,
        description="The size of the trials file that labels the scores, which follows them in the body.",
    )

    def format_option(self, option: str, value: str = "") -> str:
        """Format `option` for a message. Over HTTP, a trials file is declared by its size."""
        if option == "trials":
            return "`trials_bytes (trials, in Python)`"
        return super().format_option(option, value)


@dataclass(frozen=True)
class Upload:
    """A request body with scores: a file if it has `options`, and the API's JSON otherwise.

    A large `body` is the path of a temporary file, because pickling its bytes would delay decisions.
    """

    body: bytes | Path
    options: BodyOptions | None
    file_limits: FileLimits = UNLIMITED

    def read_content(self) -> bytes:
        """Return the bytes of the body."""
        return self.body.read_bytes() if isinstance(self.body, Path) else self.body

    def read_table(
        self, matchers: Sequence[str] = (), measures: MeasureNames = (), by: str | None = None
    ) -> ScoreTable:
        """Parse the body. The parameters are those of `ColumnSpec.from_options`."""
        content = self.read_content()
        if not self.options:
            return json_bodies.read_json([content], matchers)
        spec = ColumnSpec.from_options(self.options, matchers, measures, by)
        trials_bytes = self.options.trials_bytes
        if not trials_bytes:
            return files.read_file(files.InputFile(content), spec, self.file_limits)
        if trials_bytes >= len(content):
            raise make_field_error(
                "trials_bytes", f"must be less than the body's {len(content):,} bytes, got {trials_bytes:,}"
            )
        score_file = files.InputFile(content[:-trials_bytes], "The scores")
        trials_file = files.InputFile(content[-trials_bytes:], "The trials file")
        return files.read_file(score_file, spec, self.file_limits, trials_file)
