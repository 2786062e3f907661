"""Validation of ids and names. The patterns mean the same in Python, Rust and JSON Schema."""

import re

from scorenorm import limits
from scorenorm.errors import make_field_error

_NON_CONTROL = r"[^\x00-\x1f\x7f-\x9f]"
_NON_CONTROL_NON_DOT = r"[^\x00-\x1f\x7f-\x9f.]"
TEXT_PATTERN = rf"^{_NON_CONTROL}*$"
# HTTP libraries resolve "." and ".." in a path, which would turn erasing a user into deleting a matcher.
ID_PATTERN = rf"^(?:\.?\.?{_NON_CONTROL_NON_DOT}|\.\.\.){_NON_CONTROL}*$"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"

ID_RULE = (
    f"an id has 1 to {limits.MAX_ID_LENGTH} characters, none a control character, and is not '.' or '..'"
)
NAME_RULE = (
    f"a name has up to {limits.MAX_NAME_LENGTH} letters, digits, '_', '.' and '-', "
    "and starts with a letter or digit"
)


def validate_id(user_id: str) -> str:
    """Return `user_id`, or raise `Invalid` if it violates `ID_RULE`."""
    if len(user_id) > limits.MAX_ID_LENGTH or not re.fullmatch(ID_PATTERN, user_id):
        raise make_field_error("user_id", ID_RULE)
    return user_id


def validate_name(name: str) -> str:
    """Return `name`, or raise `Invalid` if it violates `NAME_RULE`."""
    if len(name) > limits.MAX_NAME_LENGTH or not re.fullmatch(NAME_PATTERN, name):
        raise make_field_error("name", NAME_RULE)
    return name
