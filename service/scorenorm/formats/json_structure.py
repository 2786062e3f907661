"""Rejects JSON that cannot be a list of rows, before it is parsed.

Parsing `[0,0,…]` takes 40 times its size in memory, and each unknown field takes a kilobyte as a validation
error, which adds up over a million fields.
"""

import re

import numpy as np

from scorenorm import limits
from scorenorm.errors import make_field_error

_NON_DELIMITER_BYTES = bytes(set(range(256)) - set(b'"{}[],'))
# These patterns match delimiters only. A row is an object of up to eight fields. Two of them can be objects:
# a fusion's scores, and the measures, in which a fusion has a nested object for each matcher.
_FLAT_OBJECT_PATTERN = rb"\{,{0,7}+\}"
_NESTED_OBJECT_PATTERN = rb"\{,{0,7}+(?:%b,{0,4}+){0,5}+\}" % _FLAT_OBJECT_PATTERN
_ROW_PATTERN = re.compile(rb"\{,{0,7}+(?:%b,{0,7}+){0,2}+\},?" % _NESTED_OBJECT_PATTERN)
# This many delimiters outside rows are cheap to parse, and the parser gives a more precise error.
MAX_EXTRA_DELIMITERS = 1_000
# Parsing any body of this size takes at most about 10 MB.
MAX_UNCHECKED_BODY_BYTES = 64 * limits.KIB


def validate_structure(body: bytes, field: str, max_rows: int) -> None:
    """Raise `Invalid` for `field` if a large `body` is not shaped like a list of at most `max_rows` rows."""
    if len(body) <= MAX_UNCHECKED_BODY_BYTES:
        return
    body_without_escapes = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    delimiters = np.frombuffer(body_without_escapes.translate(None, _NON_DELIMITER_BYTES), np.uint8)
    is_quote = delimiters == ord('"')
    is_in_string = np.logical_xor.accumulate(is_quote) | is_quote
    structure = delimiters[~is_in_string].tobytes()
    # Rows count only inside the list. As the values of unknown fields, each would cause a validation error.
    prefix, _, remainder = structure.partition(b"[")
    list_content, _, suffix = remainder.partition(b"]")
    extra_delimiters, row_count = _ROW_PATTERN.subn(b"", list_content, count=max_rows + 1)
    if row_count > max_rows:
        raise make_field_error(field, f"send at most {max_rows} at once")
    if len(prefix) + len(extra_delimiters) + len(suffix) > MAX_EXTRA_DELIMITERS:
        raise make_field_error(field, "must be a list of objects that have only the fields listed in /docs")
