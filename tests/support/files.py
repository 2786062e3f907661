"""Builds and reads score files."""

import io

import openpyxl
import polars as pl

from scorenorm.formats.columns import ColumnSpec
from scorenorm.formats.files import InputFile, read_file
from scorenorm.formats.options import FileOptions
from scorenorm.formats.sheets import FileLimits


def read_score_file(content, key=None, limits=None, measures=(), **options):
    """Parse the score file `content`, with the optional trial key file `key`. Each is text or bytes."""
    score_bytes, key_bytes = (data.encode() if isinstance(data, str) else data for data in (content, key))
    key_file = InputFile(key_bytes, "key") if key_bytes else None
    column_spec = ColumnSpec.from_options(FileOptions(**options), (), [measures])
    return read_file(InputFile(score_bytes, "scores"), column_spec, limits or FileLimits(), key_file)


HEADER = ["user_id", "label", "score"]


def make_workbook(*rows, sheets=("Scores",)):
    """Return an XLSX file with a sheet that has only a note, followed by `sheets` that each have `rows`."""
    workbook = openpyxl.Workbook()
    file = io.BytesIO()
    workbook.active.append(["A note on a sheet of its own"])
    for title in sheets:
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def make_parquet(**columns):
    """Return a Parquet file with `columns`."""
    file = io.BytesIO()
    pl.DataFrame(columns).write_parquet(file)
    return file.getvalue()


CORRUPTION_FRAGMENTS = [
    *(bytes([byte]) for byte in b"\",;\n\r\t \0\x81'/"),
    b"\xff\xfe",
    b"nan",
    b"1e999",
    b"attack",
    b"",
]


def corrupt_bytes(content, rng):
    """Return `content` as bytes, with one to four random insertions, deletions or replacements."""
    data = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(rng.randint(1, 4)):
        offset = rng.randrange(len(data) + 1)
        data[offset : offset + rng.choice([0, 1, 1, 8, 40])] = rng.choice(
            [*CORRUPTION_FRAGMENTS, rng.randbytes(1)]
        )
    return bytes(data)


def read_user_ids(content, **options):
    """Return the user id of each row of the score file `content`."""
    return read_score_file(content, **options).frame["user_id"].to_list()
