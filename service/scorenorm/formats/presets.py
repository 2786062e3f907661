"""Defines the file formats that have no header, by the field names that their tools use."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from scorenorm.formats import labels
from scorenorm.formats.options import FileOptions

# A layout: the names of a line's fields, in order. A field named "-" is skipped.
FieldNames = Sequence[str]

_KALDI_TRIAL_LAYOUT = ("enroll", "test", "label")
_VOXCELEB_TRIAL_LAYOUT = ("label", "enroll", "test")
_WESPEAKER_LAYOUT = ("enroll", "test", "score", "label")
_SCORE_PATTERN = re.compile(r"[+\-\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|none", re.IGNORECASE)
_DECIMAL_PATTERN = re.compile(r"[+-]?\d*\.\d+(e[+-]?\d+)?", re.IGNORECASE)


class Preset(NamedTuple):
    """The possible layouts of a format's score file and of its trials file, the most common first.

    If the trials file is appended to the scores, its lines have one of `trial_list_labels` as their score.
    """

    layouts: Sequence[FieldNames]
    trial_list_layouts: Sequence[FieldNames] = (_KALDI_TRIAL_LAYOUT, _VOXCELEB_TRIAL_LAYOUT)
    trial_list_labels: Sequence[str] = ()


PRESETS = {
    "bob4": Preset([("claimed_id", "real_id", "probe_label", "score")]),
    "bob5": Preset([("claimed_id", "model_label", "real_id", "probe_label", "score")]),
    "wespeaker": Preset(
        [_WESPEAKER_LAYOUT, (*_WESPEAKER_LAYOUT, "enroll_mag", "test_mag", "enroll_mean", "test_mean")]
    ),
    "speechbrain": Preset([("enroll", "test", "label", "score")]),
    "kaldi": Preset([("enroll", "test", "score")], trial_list_labels=("target", "nontarget")),
    "voxsrc": Preset(
        [("score", "enroll", "test")],
        trial_list_layouts=(_VOXCELEB_TRIAL_LAYOUT, _KALDI_TRIAL_LAYOUT),
        trial_list_labels=("0", "1"),
    ),
    "bozorth3": Preset([("score", "test", "enroll")]),
}
# The layouts tried for a score file that comes with a trials file. After a wrong guess, the join fails.
UNLABELLED_SCORE_LAYOUTS = (*PRESETS["kaldi"].layouts, *PRESETS["voxsrc"].layouts)
# As in pyeer, the score is the last field.
SCORE_LIST_LAYOUTS = tuple(("-",) * skipped_count + ("score",) for skipped_count in range(8))

# Fields that identify the probe's subject map to Bob's header, from which a missing label is derived.
_HEADER_BY_FIELD = {
    "user": "user_id",
    "claimed_id": "user_id",
    "gallery": "enroll",
    "probe": "probe_subject_id",
    "probe_id": "probe_subject_id",
    "real_id": "probe_subject_id",
    "trial": "trial_id",
    "probe_label": "trial_id",
    "model_label": "bio_ref_template_id",
}


def resolve_preset(options: FileOptions) -> Preset:
    """Return the preset for `options.format`, overridden by `options.fields` and `options.trials_fields`."""
    preset = PRESETS.get(options.format or "", Preset([]))
    if options.fields:
        preset = preset._replace(layouts=[_parse_field_names(options.fields)], trial_list_labels=())
    if options.trials_fields:
        preset = preset._replace(trial_list_layouts=[_parse_field_names(options.trials_fields)])
    return preset


def _parse_field_names(fields: str) -> FieldNames:
    return fields.lower().replace(",", " ").split()


def to_header(fields: FieldNames) -> list[str]:
    """Convert a layout's field names to the headers that `ColumnSpec` recognizes."""
    header_by_field = _HEADER_BY_FIELD
    if "test" in fields:
        # If there is a test recording, the user's field can name a recording too.
        header_by_field = header_by_field | {"user": "enroll", "user_id": "enroll"}
    return [header_by_field.get(name, name) for name in fields]


def matches_fields(fields: FieldNames, cells: Sequence[str]) -> bool:
    """Return whether a line's `cells` are plausible values of `fields`."""
    return len(cells) == len(fields) and all(
        _matches_field(field, cell.strip(' "')) for field, cell in zip(fields, cells, strict=True)
    )


def _matches_field(field: str, cell: str) -> bool:
    if cell.endswith(","):
        return False
    if field == "score":
        return bool(_SCORE_PATTERN.fullmatch(cell))
    if field == "label":
        return labels.normalize_label(cell) in labels.KNOWN_LABELS
    # If a decimal number could be skipped, the last column of a score matrix would pass as a score list.
    return field != "-" or not _DECIMAL_PATTERN.fullmatch(cell)


def suggest_formats(line: str) -> list[str]:
    """Return the formats that `line` matches. Bob's come last, as they accept any text as ids."""
    format_names = (
        name
        for name, preset in PRESETS.items()
        if any(matches_fields(layout, line.split()) for layout in preset.layouts)
    )
    return sorted(format_names, key=lambda name: name.startswith("bob"))
