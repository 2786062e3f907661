"""Field types and the base class of request models, and conversion of Pydantic's errors."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from scorenorm import ids, limits
from scorenorm.errors import Invalid

Score = Annotated[
    float,
    Field(strict=True, allow_inf_nan=False, ge=-limits.MAX_SCORE_MAGNITUDE, le=limits.MAX_SCORE_MAGNITUDE),
]
Fraction = Annotated[float, Field(strict=True, ge=0, le=1)]
# No score set supports a smaller rate, and the formulas would underflow.
Rate = Annotated[float, Field(strict=True, ge=1e-12, lt=1)]
Count = Annotated[int, Field(strict=True, ge=0, le=10**9)]
UserId = Annotated[str, Field(max_length=limits.MAX_ID_LENGTH, pattern=ids.ID_PATTERN)]
Text = Annotated[str, Field(max_length=limits.MAX_ID_LENGTH, pattern=ids.TEXT_PATTERN)]
Name = Annotated[str, Field(max_length=limits.MAX_NAME_LENGTH, pattern=ids.NAME_PATTERN)]


class RequestModel(BaseModel):
    """The base class of immutable request models."""

    # Unknown fields are forbidden, so that a misspelt field can't fall back to its default.
    model_config = ConfigDict(extra="forbid", frozen=True, cache_strings="keys")


_PATTERN_RULES = {
    ids.ID_PATTERN: ids.ID_RULE,
    ids.NAME_PATTERN: ids.NAME_RULE,
    ids.TEXT_PATTERN: "control characters are not allowed",
}


_VALUE_ERROR_TYPES = {"literal_error", "greater_than", "greater_than_equal", "less_than", "less_than_equal"}
_SCORE_FIELDS = {"score", "scores", "measures"}


def convert_validation_error(error: Mapping[str, Any]) -> Invalid:
    """Return `Invalid` for one of Pydantic's errors, with its field and row.

    The value is named only for a choice or a number that is out of bounds, and never for a score. Other
    values may be ids or secrets, and callers log errors.
    """
    context = error.get("ctx", {})
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "json_invalid":
        return Invalid("invalid-json", f"The body is not valid JSON: {context.get('error', message)}.")
    path = [key if isinstance(key, int) else key[: limits.MAX_NAME_LENGTH] for key in error["loc"]]
    if path[:1] == ["target"]:
        del path[1:2]  # Pydantic adds the target's kind.
    segments = [f"[{key}]" if isinstance(key, int) else f".{key}" for key in path]
    field = "".join(segments).lstrip(".") or "body"
    if error["type"] == "extra_forbidden":
        message = "there is no such field; check its spelling"
    elif error["type"] == "union_tag_not_found":
        message = '`kind` is required, as in {"kind": "fmr", "fmr": 0.001}'
    elif error["type"] == "string_pattern_mismatch":
        message = _PATTERN_RULES.get(context["pattern"], message)
    elif error["type"] in _VALUE_ERROR_TYPES and _SCORE_FIELDS.isdisjoint(path):
        message += f", got {reprlib.repr(error['input'])}"
    upper_bound = context.get("lt", context.get("le"))
    if upper_bound is not None and upper_bound <= 1:
        message += "; rates are fractions, so 5% is 0.05"
    location: dict[str, Any] = {"field": field}
    if len(path) > 1 and isinstance(path[1], int):
        location["row"] = path[1]
    return Invalid("invalid-field", f"{field}: {message}.", location)


def convert_first_error(error: ValidationError) -> Invalid:
    """Return `Invalid` for the first error in a `ValidationError`."""
    return convert_validation_error(error.errors()[0])


def validate_model[ModelT: BaseModel](model_type: type[ModelT], values: Mapping[str, Any]) -> ModelT:
    """Return `values` as an instance of `model_type`, or raise `Invalid` for the first error."""
    try:
        return model_type.model_validate(values)
    except ValidationError as error:
        raise convert_first_error(error) from None
