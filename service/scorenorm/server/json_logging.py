"""Writes log records to standard error, as one JSON object per line."""

import logging
import traceback
from datetime import UTC, datetime

import msgspec


class JsonFormatter(logging.Formatter):
    """Formats a record as JSON, including the items of its optional `fields` attribute."""

    def format(self, record: logging.LogRecord) -> str:
        """Return `record` as one line of JSON."""
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            # An exception's message may contain a user id or a score, so log only its type and stack.
            entry["exception"] = record.exc_info[0].__name__
            frames = traceback.extract_tb(record.exc_info[2])
            entry["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return msgspec.json.encode(entry).decode()


def configure_logging(level: str) -> None:
    """Log scorenorm's records from `level` up, and those of libraries from WARNING up."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Below WARNING, libraries are verbose, and their messages may contain data.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("scorenorm").setLevel(level.upper())
