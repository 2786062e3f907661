"""Computes a digest of a file's scores that is independent of their order and of the file format.

Digests are stored, so the algorithm is part of the database format.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from scorenorm.data.numeric import BLOCK_SIZE, BoolArray, FloatArray, IndexArray
from scorenorm.data.table import TEXT_COLUMNS, ScoreTable

# Two tables with fewer distinct scores than this can be equal by chance.
MIN_DISTINCT_SCORES = 20

HashArray = NDArray[np.uint64]


def is_distinctive(table: ScoreTable) -> bool:
    """Return whether `table` has at least `MIN_DISTINCT_SCORES` distinct scores."""
    scores = table.frame["score"]
    # The first rows usually suffice, which saves a pass over the whole column.
    return any(sample.n_unique() >= MIN_DISTINCT_SCORES for sample in (scores.head(1_000), scores))


def compute_digest(table: ScoreTable) -> str:
    """Return the sum of the row hashes modulo 2**64, as 16 hexadecimal digits.

    Unless the table `is_distinctive`, a row's hash also covers its probe id, session and trial id.
    """
    frame = table.frame
    user_ids, user_indices = table.encode_column("user_id")
    row_hashes = hash_rows(user_ids, user_indices, frame["genuine"].to_numpy(), frame["score"].to_numpy())
    if not is_distinctive(table):
        for column in TEXT_COLUMNS:
            if column in frame.columns:
                texts, text_indices = table.encode_column(column)
                # Null has the index `len(texts)`, and leaves the row's hash unchanged.
                text_hashes = _hash_texts([*texts, ""])[text_indices]
                has_text = text_indices < len(texts)
                row_hashes = np.where(has_text, _mix_in_place(row_hashes + text_hashes), row_hashes)
    return _format_digest(int(row_hashes.sum()))


def combine_digests(part_digests: Iterable[str]) -> str:
    """Return the digest of a whole file from the digests of its parts."""
    return _format_digest(sum(int(digest, 16) for digest in part_digests))


def hash_rows(
    user_ids: Sequence[str], user_indices: IndexArray, is_genuine: BoolArray, scores: FloatArray
) -> HashArray:
    """Return a 64-bit hash of each row's user id, label and score. `user_indices` index `user_ids`."""
    impostor_hashes = _hash_texts(user_ids)
    genuine_hashes = _mix_in_place(impostor_hashes.copy())
    interleaved_hashes = np.stack([impostor_hashes, genuine_hashes], axis=1).ravel()
    row_hashes = interleaved_hashes.take(2 * user_indices + is_genuine)
    # Adding 0.0 converts -0.0 to 0.0.
    row_hashes += (scores + 0.0).view(np.uint64)
    return _mix_in_place(row_hashes)


def _hash_texts(texts: Sequence[str]) -> HashArray:
    digests = b"".join([hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts])
    return np.frombuffer(digests, "<u8")


def _mix_in_place(values: HashArray) -> HashArray:
    """Apply SplitMix64's finalizer to `values`, and return them. Polars' hashes vary between versions."""
    for block in np.array_split(values, 1 + len(values) // BLOCK_SIZE):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            block ^= block >> shift
            block *= factor
        block ^= block >> 31
    return values


def _format_digest(hash_sum: int) -> str:
    return f"{hash_sum % 2**64:016x}"
