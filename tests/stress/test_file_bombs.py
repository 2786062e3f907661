"""A small file that would expand to gigabytes is rejected within a memory limit."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

from scorenorm.limits import MIB
from tests.support.files import HEADER, make_workbook

# The script imports the libraries and reads a small file first, so the limit covers only what a file adds.
READER_SCRIPT = """
import json, pathlib, resource, sys, psutil
from scorenorm.errors import ScorenormError
from scorenorm.formats.columns import ColumnSpec
from scorenorm.formats.files import InputFile, read_file
from scorenorm.formats.options import FileOptions
from scorenorm.formats.sheets import FileLimits

columns = ColumnSpec.from_options(FileOptions())
errors = {}
read_file(InputFile(b"user_id,label,score\\na,1,1"), columns)
memory_limit = psutil.Process().memory_info().data + 768 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        read_file(InputFile(path.read_bytes()), columns, FileLimits(max_bytes=128 * 2**20))
    except ScorenormError as error:
        errors[path.name] = error.detail
print(json.dumps(errors))
"""


def make_workbook_with_rows(shared_string, rows_xml):
    """Return a workbook whose header is followed by `rows_xml`, with `shared_string` at index 0."""
    header = "".join(f'<c t="inlineStr"><is><t>{name}</t></is></c>' for name in HEADER)
    namespace = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    content_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    with zipfile.ZipFile(io.BytesIO(make_workbook(sheets=()))) as source:
        members = {name: source.read(name).decode() for name in source.namelist()}
    members["[Content_Types].xml"] = members["[Content_Types].xml"].replace(
        "</Types>", f'<Override PartName="/xl/sharedStrings.xml" ContentType="{content_type}"/></Types>'
    )
    members["xl/sharedStrings.xml"] = f"<sst {namespace}><si><t>{shared_string}</t></si></sst>"
    members["xl/worksheets/sheet1.xml"] = (
        f"<worksheet {namespace}><sheetData><row>{header}</row>{rows_xml}</sheetData></worksheet>"
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_decompression_bombs_are_rejected_within_a_memory_limit(tmp_path):
    row = '<row><c t="s"><v>0</v></c><c><v>1</v></c><c><v>1</v></c></row>'
    header = b"user_id,label,score\n"
    size = 100 * MIB
    cases = {
        "shared-string.xlsx": (make_workbook_with_rows("a" * 300_000, row * 10_000), "a cell may have"),
        "wide-row.xlsx": (make_workbook_with_rows("a", f"<row>{'<c/>' * (size // 4)}</row>"), "may expand"),
        "one-row-of-commas.gz": (gzip.compress(header + b"," * size, 1), "Line 2: a line may have"),
        "rows-of-commas.gz": (
            gzip.compress(header + (b"," * 99_999 + b"\n") * 1000, 1),
            "Line 2: a row may have",
        ),
        "one-json-line.gz": (gzip.compress(b'{"a": 1}\n' + b" " * size, 1), "Line 2: a line may have"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    result = subprocess.run([sys.executable, "-c", READER_SCRIPT, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    errors = json.loads(result.stdout)
    for name, (_, expected) in cases.items():
        assert expected in errors[name]
