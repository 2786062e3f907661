"""Serializes a calibration's model. Decoding is strict, so that no decision uses a damaged model."""

import contextlib
import zlib

import msgspec
from pydantic import TypeAdapter, ValidationError

from scorenorm.calibration.model import CalibratedModel
from scorenorm.errors import Conflict

# Increment this, and add a migration, whenever the fields of `CalibratedModel` or their meaning change.
MODEL_VERSION = 4

_MODEL_ADAPTER = TypeAdapter(CalibratedModel)


class _StoredModel(msgspec.Struct, forbid_unknown_fields=True):
    """The stored JSON. `checksum` is the CRC-32 of the bytes of `model`."""

    version: int
    checksum: int
    model: msgspec.Raw


def encode_model(model: CalibratedModel) -> str:
    """Return `model` as JSON, with the format version and a checksum."""
    model_json = _MODEL_ADAPTER.dump_json(model)
    # A non-finite number is encoded as null. Such a model must fail here, and not during a verification.
    assert _MODEL_ADAPTER.validate_json(model_json) == model
    envelope = _StoredModel(MODEL_VERSION, zlib.crc32(model_json), msgspec.Raw(model_json))
    return msgspec.json.encode(envelope).decode()


def decode_model(text: str) -> CalibratedModel:
    """Decode the output of `encode_model`. Raise `Conflict` if its version, checksum or fields are wrong."""
    with contextlib.suppress(msgspec.MsgspecError, ValidationError):
        envelope = msgspec.json.decode(text, type=_StoredModel)
        if envelope.version == MODEL_VERSION and envelope.checksum == zlib.crc32(envelope.model):
            return _MODEL_ADAPTER.validate_json(bytes(envelope.model), strict=True, extra="forbid")
    raise Conflict(
        "unreadable-calibration",
        "This calibration is damaged, or from a newer release. Activate another, or calibrate again.",
    )
