"""Formats Unix timestamps, in which times are stored, as RFC 3339."""

from datetime import UTC, datetime


def format_timestamp(seconds: float) -> str:
    """Return the Unix time `seconds` in RFC 3339, in UTC and to the second."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_precise_timestamp(seconds: float) -> str:
    """Return the Unix time `seconds` in RFC 3339, in UTC and to the microsecond."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
