"""The accepted spellings of the genuine, impostor and attack labels."""

import polars as pl

from scorenorm.data.table import ScoreTable

GENUINE_LABELS = ("genuine", "target", "client", "mated", "true", "yes", "1", "+1", "1.0", "1,0")
ZERO_LABELS = ("0", "0.0", "0,0")
MINUS_ONE_LABELS = ("-1", "-1.0", "-1,0")
IMPOSTOR_LABELS = (
    "impostor",
    "imposter",
    "nontarget",
    "nonmated",
    "false",
    "no",
    *ZERO_LABELS,
    *MINUS_ONE_LABELS,
)
ATTACK_LABELS = ("attack", "spoof")
KNOWN_LABELS = GENUINE_LABELS + IMPOSTOR_LABELS + ATTACK_LABELS
# No valid file has this many spellings, but a wrongly chosen column can have millions of distinct values.
MAX_LABEL_SPELLINGS = 10 * len(KNOWN_LABELS)


def normalize_label(cell: str) -> str:
    """Return `cell` in lower case, without padding, quotation marks or a separator after "non"."""
    text = cell.strip().strip('"').strip().lower()
    return "non" + text[4:] if text.startswith(("non-", "non_", "non ")) else text


def find_label_spellings(table: ScoreTable) -> tuple[list[str], list[str]]:
    """Return the values in the `label` column that mean genuine, and those that mean attack.

    All other values mean impostor. Raise `Invalid` for an unknown label, or if both 0 and -1 occur.
    """
    label = pl.col("label")
    distinct_cells = table.frame["label"].unique()
    normalized_labels = {
        cell: normalize_label(cell) for cell in distinct_cells.drop_nulls().head(MAX_LABEL_SPELLINGS)
    }

    def list_spellings(labels: tuple[str, ...]) -> list[str]:
        return [cell for cell, normalized_label in normalized_labels.items() if normalized_label in labels]

    known_spellings = list_spellings(KNOWN_LABELS)
    if len(known_spellings) < len(distinct_cells):
        table.raise_on_invalid_row(
            ~label.is_in(known_spellings).fill_null(False),
            "label",
            "the label {} is neither genuine nor impostor (or target/nontarget, 1/0, yes/no)",
        )
    if list_spellings(ZERO_LABELS) and list_spellings(MINUS_ONE_LABELS):
        table.raise_on_invalid_row(
            label.is_in(list_spellings(MINUS_ONE_LABELS)),
            "label",
            "labels mix 0 and -1; use one of them for impostors",
        )
    return list_spellings(GENUINE_LABELS), list_spellings(ATTACK_LABELS)
