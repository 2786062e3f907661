"""Maps a file's headers to the column names of a `ScoreTable`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scorenorm.data.table import ID_COLUMNS, OUTSIDE_RANGE_COLUMN, get_measure_column
from scorenorm.errors import Invalid
from scorenorm.formats import presets
from scorenorm.formats.options import FileOptions
from scorenorm.formats.sheets import make_unreadable_error

# The headers accepted for each column: scorenorm's first, then Bob's and NIST's. `enroll` and `test` can name
# recordings, whereas `user_id` and `probe_id` name subjects.
DEFAULT_HEADERS = {
    "user_id": ("user_id", "bio_ref_subject_id"),
    "label": ("label", "targettype"),
    "score": ("score", "llr"),
    "probe_id": ("probe_id", "probe_subject_id"),
    "session": ("session",),
    "trial_id": ("trial_id", "probe_key", "probe_template_id"),
    "model": ("bio_ref_template_id",),
    "attack": ("probe_attack_type",),
    "enroll": ("enroll", "enrol", "modelid"),
    "test": ("test", "segmentid"),
    OUTSIDE_RANGE_COLUMN: (OUTSIDE_RANGE_COLUMN,),
}
MAX_HEADERS_IN_MESSAGE = 8

# The names of each member's measures.
MeasureNames = Sequence[Sequence[str]]


def normalize_header(header: str) -> str:
    """Return `header` in lower case and without quotation marks, with underscores between its words."""
    return "_".join(header.replace('"', "").replace("-", " ").lower().split())


@dataclass(frozen=True)
class ColumnSpec:
    """The columns to read: the normalized headers accepted for each, and which of them are required."""

    headers: dict[str, tuple[str, ...]]
    required_columns: tuple[str, ...]
    options: FileOptions
    matchers: Sequence[str]
    measures: MeasureNames

    @classmethod
    def from_options(
        cls,
        options: FileOptions,
        matchers: Sequence[str] = (),
        measures: MeasureNames = (),
        by: str | None = None,
    ) -> ColumnSpec:
        """Build the spec for a matcher's file or, with `matchers`, for a fusion's.

        A fusion's file has a score column named after each matcher, and measure columns named
        `matcher.measure`. The column `by` is read as `group`, unless it is an id column.
        """
        option_headers = {
            "user_id": options.user_column,
            "label": options.label_column,
            "score": options.score_column,
            "probe_id": options.probe_column,
            "session": options.session_column,
            "trial_id": options.trial_column,
            "group": None if normalize_header(by or "") in ID_COLUMNS else by,
        } | {f"score_{index}": name for index, name in enumerate(matchers)}
        declared_headers = {
            column: (normalize_header(header),) for column, header in option_headers.items() if header
        }
        measure_headers = {}
        for member_index, names in enumerate(measures):
            for name in names:
                header = f"{matchers[member_index]}.{name}" if matchers else name
                measure_headers[get_measure_column(name, member_index)] = (normalize_header(header),)
        base_columns = ["user_id", "label"] if matchers else ["user_id", "score", "label"]
        required_columns = tuple(dict.fromkeys([*base_columns, *declared_headers]))
        headers = DEFAULT_HEADERS | declared_headers | measure_headers
        return cls(headers, required_columns, options, matchers, measures)

    def with_required(self, *columns: str) -> ColumnSpec:
        """Return a copy that requires only `columns`."""
        return replace(self, required_columns=columns)

    def with_optional_users(self) -> ColumnSpec:
        """Return a copy that requires `user_id` only if `options.user_column` is set."""
        optional_column = None if self.options.user_column else "user_id"
        return self.with_required(*(column for column in self.required_columns if column != optional_column))

    def find_columns(self, header: Sequence[str]) -> dict[str, int]:
        """Return the index in `header` of each column that is present. Raise `Invalid` for a duplicate."""
        cells = [normalize_header(cell) for cell in header]
        indices: dict[str, int] = {}
        for column, spellings in self.headers.items():
            if column in ("enroll", "test") and "user_id" in indices:
                continue
            if spelling := next((candidate for candidate in spellings if candidate in cells), None):
                if cells.count(spelling) > 1:
                    raise make_unreadable_error(f"There are two columns named '{spelling}'. Remove one.")
                indices[column] = cells.index(spelling)
        return indices

    def list_missing_columns(self, header: Sequence[str]) -> list[str]:
        """Return the required columns that are neither in `header` nor derivable from its other columns."""
        options = self.options
        available_columns = set(self.find_columns(header))
        if "enroll" in available_columns and not options.user_column:
            available_columns.add("user_id")
        # The label is derived from the two ids only in Bob's formats, or if an option asks for that.
        can_derive_label = (
            options.probe_column
            or "probe_subject_id" in map(normalize_header, header)
            or ("test" in available_columns and options.id_pattern)
        )
        if can_derive_label and "user_id" in available_columns and not options.label_column:
            available_columns.add("label")
        return [column for column in self.required_columns if column not in available_columns]

    def require_columns(self, header: Sequence[str]) -> dict[str, int]:
        """Return `find_columns(header)`, or raise `Invalid` if a required column is missing."""
        if self.list_missing_columns(header):
            raise self.make_header_error(header)
        return self.find_columns(header)

    def make_header_error(self, header: Sequence[str], line_number: int | None = None) -> Invalid:
        """Return an error that lists the missing columns, the headers read, and the options that can help."""
        format_option = self.options.format_option
        missing_columns = self.list_missing_columns(header)
        present_columns = self.find_columns(header)

        remedies = []
        column_options = [
            format_option(f"{column.removesuffix('_id')}_column")
            for column in missing_columns
            if column in ("user_id", "label", "score")
        ]
        if column_options:
            remedies.append(f"name it with {' and '.join(column_options)}")
        if "label" in missing_columns and "score" in present_columns:
            remedies.append(f"give the file that labels these trials with {format_option('trials')}")
            if "test" in present_columns:
                remedies.append(f"identify the person in each recording with {format_option('id_pattern')}")
        if not present_columns and line_number:
            if likely_formats := presets.suggest_formats(" ".join(header)):
                hint = f"this looks like {' or '.join(likely_formats)}"
            else:
                hint = ", ".join(presets.PRESETS)
            remedies.append(f"if the file has no header, declare its {format_option('format')} ({hint})")
            remedies.append(f"name its {format_option('fields')}")

        expected_headers = ", ".join(self.headers[column][0] for column in missing_columns)
        actual_headers = ", ".join(repr(cell[:30]) for cell in header[:MAX_HEADERS_IN_MESSAGE])
        if len(header) > MAX_HEADERS_IN_MESSAGE:
            actual_headers += ", …"
        message = f"no column is named {expected_headers}; the header has {actual_headers}."
        if remedies:
            message += f" To fix this, {', or '.join(remedies)}."
        if not line_number:
            message = message[0].upper() + message[1:]
        return make_unreadable_error(message, line_number)
