"""Zeroes the unallocated space of a SQLite file's b-tree pages.

`secure_delete` zeroes a deleted row, but not the stale copies that SQLite left behind when it moved the row
between pages. They lie between a page's cell pointer array and its cell content area, which SQLite never
reads (sqlite.org/fileformat.html, section 1.6). No SQL statement clears that space except VACUUM, which
blocks writers while it rewrites the whole file.
"""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scorenorm.data.numeric import IndexArray
from scorenorm.limits import MIB

# The length of the header, by the page's first byte: interior and leaf pages of indexes and tables.
HEADER_LENGTHS = np.zeros(256, np.int64)
HEADER_LENGTHS[[2, 5, 10, 13]] = 12, 12, 8, 8
# Overflow and freelist pages start with a big-endian page number. Below this, its first byte is no page type.
MAX_PAGE_COUNT = 2 << 24
READ_CHUNK_BYTES = 4 * MIB


def find_stale_pages(file: Path, page_size: int) -> list[int]:
    """Return the offsets of the pages whose unallocated space is not all zeros. Writers may be active."""
    descriptor = _get_descriptor(file)
    offsets = []
    for offset in range(0, file.stat().st_size, READ_CHUNK_BYTES):
        ranges = _find_stale_ranges(os.pread(descriptor, READ_CHUNK_BYTES, offset), page_size)
        offsets += (offset + ranges[:, 0] // page_size * page_size).tolist()
    return offsets


def zero_unallocated_space(file: Path, page_size: int, page_offsets: Sequence[int]) -> None:
    """Zero the unallocated space of the pages at `page_offsets`.

    The caller must exclude writers and checkpoints.
    """
    descriptor = _get_descriptor(file)
    for offset in page_offsets:
        for start, end in _find_stale_ranges(os.pread(descriptor, page_size, offset), page_size).tolist():
            os.pwrite(descriptor, bytes(end - start), offset + start)
    os.fsync(descriptor)


def _find_stale_ranges(content: bytes, page_size: int) -> IndexArray:
    """Return a (start, end) row for each page in `content` whose unallocated space is not all zeros."""
    pages = np.frombuffer(content, np.uint8, len(content) // page_size * page_size).reshape(-1, page_size)
    header_length = HEADER_LENGTHS[pages[:, 0]]
    cell_count, content_start = pages[:, 3:7].copy().view(">u2").astype(np.int64).T
    pointers_end = header_length + 2 * cell_count
    has_space = (header_length > 0) & (pointers_end < content_start) & (content_start <= page_size)
    page_starts = np.flatnonzero(has_space)[:, None] * page_size
    ranges: IndexArray = page_starts + np.column_stack([pointers_end, content_start])[has_space]
    # The extra byte keeps the end of an empty last page a valid index.
    is_stale = np.maximum.reduceat(np.append(pages, np.uint8(0)), ranges.ravel())[::2] > 0
    return ranges[is_stale]


def _get_descriptor(file: Path) -> int:
    return _open_permanently(file, file.stat().st_ino)


@functools.cache
def _open_permanently(file: Path, inode: int) -> int:
    """Open `file` for the life of the process: closing any descriptor would release SQLite's locks on it."""
    return os.open(file, os.O_RDWR)
