"""Formats rates and counts for messages."""

from collections.abc import Mapping

from scorenorm.schemas.scores import Contents

# A predicted rate below this reflects the model's assumptions more than the data.
MIN_DISPLAYED_RATE = 1e-6


def format_percent(rate: float) -> str:
    """Format `rate` as a percentage with three significant digits, never rounding it to 0% or 100%."""
    if 0 < rate < MIN_DISPLAYED_RATE:
        return f"<{format_percent(MIN_DISPLAYED_RATE)}"
    if 0.999 < rate < 1:
        complement_percent = 100 * max(1 - rate, MIN_DISPLAYED_RATE)
        rounded_complement = float(f"{complement_percent:.1g}")
        return f"{100 - rounded_complement:g}%"
    return f"{100 * rate:.3g}%"


def describe_skipped_rows(counts: Mapping[str, int]) -> list[str]:
    """Return a sentence for each reason in `counts` for which a file's rows were skipped."""
    return [
        f"Skipped {_format_count(count, 'row')}: {reason.replace('_', ' ')}."
        for reason, count in counts.items()
    ]


def describe_contents(contents: Contents) -> str:
    """Return a sentence that counts the scores of each label and, if there are any, the users."""
    sentence = f"{contents['genuine_scores']:,} genuine and {contents['impostor_scores']:,} impostor scores"
    if contents["users"]:
        sentence += f", of {_format_count(contents['users'], 'user')}"
    return f"{sentence}."


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count:,} {noun}"
