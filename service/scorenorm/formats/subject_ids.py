"""Derives subject ids from recording names, and detects ids or labels that were parsed wrongly."""

from dataclasses import replace

import polars as pl

from scorenorm.data.table import ID_COLUMNS, ScoreTable
from scorenorm.formats import labels
from scorenorm.formats.options import FileOptions

FIRST_PATH_SEGMENT_PATTERN = r"^([^/]+)"
# The first one or two segments of a name whose separators are hyphens or underscores.
SPEAKER_PATTERNS = ("^([^-_]+)", "^([^-_]+[-_][^-_]+)")
RECORDING_PATTERN = r"(?i)\.(wav|flac|sph|mp3|m4a|ogg|mp4|jpe?g|png|bmp|pgm|tiff?|wsq|xyt|npy|h(df)?5)$"
# A letter's UTF-8 bytes, decoded as Windows-1252 or Latin-1.
_CONTINUATION_BYTE = "[\x80-\xbf€\u201aƒ„…†‡\u02c6‰Š\u2039ŒŽ\u2018\u2019“”•\u2013—\u02dc™š\u203aœžŸ]"
MOJIBAKE_PATTERN = f"[Â-ÆÎ-ÑÖ-Ù]{_CONTINUATION_BYTE}|[à-ð]{_CONTINUATION_BYTE}{{2}}"
# Part of a message for `ScoreTable.raise_on_invalid_row`, which fills in the two cells.
_PARSED_IDS_TEMPLATE = "the ids were read as {user_id} and {probe_id}"


def extract_subject_ids(table: ScoreTable, options: FileOptions) -> ScoreTable:
    """Replace the recording columns `enroll` and `test` by `user_id`, `probe_id` and `trial_id`.

    `test` becomes `probe_id` only if it is a path or `options.id_pattern` applies to it, and it becomes
    `session` if `options.session_pattern` is set. Columns that the table already has are kept. The caller
    applies the patterns.
    """
    enroll = pl.col("enroll")
    test = pl.col("test")
    derived_columns = {}
    if "test" in table:
        table.raise_on_invalid_row(test.is_null(), "test", "the test recording is missing")
        if not options.id_pattern and "label" in table:
            _reject_hyphenated_recordings(table, options)
        if options.id_pattern:
            # NIST's model ids identify a subject, but its segment ids do not.
            has_match = bool(table.frame["test"].str.contains(options.id_pattern, strict=False).any())
            has_subject = pl.lit(has_match or "label" not in table)
        else:
            has_subject = test.str.contains("/", literal=True)
        derived_columns["probe_id"] = pl.when(has_subject).then(test).otherwise(None)
        derived_columns["trial_id"] = pl.concat_str(enroll, test, separator=" ")
        if options.session_pattern:
            derived_columns["session"] = test
    new_columns = {name: column for name, column in derived_columns.items() if name not in table}
    frame = table.frame.with_columns(user_id=enroll, **new_columns).drop("enroll", "test", strict=False)
    return replace(table, frame=frame)


def _reject_hyphenated_recordings(table: ScoreTable, options: FileOptions) -> None:
    """Raise `Invalid` if a prefix of the recording names predicts every label.

    Kaldi names a recording speaker-video-take. Without an `id_pattern`, each recording would become a user.
    """
    enroll = pl.col("enroll")
    test = pl.col("test")
    genuine_spellings, _ = labels.find_label_spellings(table)
    is_genuine = pl.col("label").is_in(genuine_spellings)
    is_suspect = is_genuine & ~test.str.starts_with(enroll) & ~enroll.str.contains("/", literal=True)
    if not table.frame.select(is_suspect.any()).item():
        return
    for pattern in SPEAKER_PATTERNS:
        has_same_prefix = (enroll.str.extract(pattern) == test.str.extract(pattern)).fill_null(False)
        table.raise_on_invalid_row(
            (has_same_prefix == is_genuine).all() & is_suspect,
            "enroll",
            f"{{}} looks like a recording, not a person; give {options.format_option('id_pattern', pattern)}",
        )


def validate_id_encoding(table: ScoreTable, options: FileOptions) -> None:
    """Raise `Invalid` for an id with mojibake, such as `josÃ©`, which would be a separate user from josé."""
    for column in (*ID_COLUMNS, "enroll", "test"):
        if column in table:
            table.raise_on_invalid_row(
                pl.col(column).cast(pl.String).str.contains(MOJIBAKE_PATTERN),
                column,
                "{} was decoded incorrectly, because part of the file is UTF-8, and another part or the "
                f"declared {options.format_option('charset')} is not; save all of it as UTF-8",
            )


def validate_subject_ids(
    table: ScoreTable, options: FileOptions, *, has_labels: bool, has_id_pattern: bool
) -> None:
    """Raise `Invalid` if the ids contradict the labels, or seem to identify recordings.

    `has_labels` is false if the labels were derived from the ids. `has_id_pattern` is true if the ids were
    extracted from longer cells.
    """
    user_id = pl.col("user_id")
    probe_id = pl.col("probe_id")
    remedy = f"give an {options.format_option('id_pattern')} that extracts the person's id"
    if not has_labels:
        _validate_derived_labels(table, options, remedy)
    elif "probe_id" in table:
        table.raise_on_invalid_row(
            pl.col("genuine") & (user_id != probe_id),
            "probe_id",
            f"the trial is genuine, but {_PARSED_IDS_TEMPLATE}; the second has to be the person who "
            f"presented, so {remedy}, or check the label",
        )
        if has_id_pattern:
            table.raise_on_invalid_row(
                ~pl.col("genuine") & (user_id == probe_id),
                "user_id",
                f"the trial is an impostor's, but {_PARSED_IDS_TEMPLATE}; {remedy}",
            )
    if options.user_column and not has_id_pattern:
        user_ids = table.frame["user_id"].unique().cast(pl.String)
        if (user_ids.str.contains(RECORDING_PATTERN) & user_ids.str.contains(r"[/\\]")).all():
            table.raise_on_invalid_row(
                user_id.is_not_null(), "user_id", f"the id {{}} is a recording, not a person; {remedy}"
            )


def _validate_derived_labels(table: ScoreTable, options: FileOptions, remedy: str) -> None:
    """Raise `Invalid` if the labels that were derived from `user_id == probe_id` are implausible."""
    frame = table.frame
    all_rows = pl.col("position").is_not_null()
    user_ids = frame["user_id"].unique().cast(pl.String)
    has_genuine = frame["genuine"].any()
    if options.format == "bob4":
        trial_ids = frame["trial_id"].unique().cast(pl.String)
        if not has_genuine and (likely_format := _detect_four_field_format(trial_ids, frame["score"])):
            table.raise_on_invalid_row(
                all_rows,
                "format",
                f"no trial is genuine, and {_PARSED_IDS_TEMPLATE}; "
                f"this looks like {options.format_option('format', likely_format)}",
            )
    has_recording_ids = user_ids.str.contains(RECORDING_PATTERN).all() and not options.id_pattern
    # Bob's ids and `probe_id` identify subjects by definition, and a cohort file has only impostor trials.
    has_custom_ids = options.probe_column not in (None, "probe_id") or options.fields or options.id_pattern
    if not has_genuine and (has_recording_ids or has_custom_ids or user_ids.str.contains("/").all()):
        table.raise_on_invalid_row(
            all_rows,
            "label",
            f"no trial is genuine: {_PARSED_IDS_TEMPLATE}; "
            f"name a {options.format_option('label_column')}, or {remedy}",
        )
    if has_recording_ids or (options.id_pattern and len(user_ids) == 1 and frame["genuine"].all()):
        table.raise_on_invalid_row(
            all_rows, "user_id", f"{_PARSED_IDS_TEMPLATE}, which can't tell people apart; {remedy}"
        )


def _detect_four_field_format(third_fields: pl.Series, fourth_fields: pl.Series) -> str | None:
    """Return "speechbrain" or "wespeaker" if a file that was read as bob4 seems to have that format."""
    if third_fields.is_in(["0", "1"]).all():
        return "speechbrain"
    is_numeric = third_fields.cast(pl.Float64, strict=False).is_not_null().all()
    return "wespeaker" if is_numeric and fourth_fields.is_in([0.0, 1.0, -1.0]).all() else None
