"""An id in a file is read exactly as it was written, or the file is rejected."""

import datetime
import io
import json
import random

import openpyxl
import pandas as pd
import polars as pl
import pytest

import scorenorm
from scorenorm.errors import Invalid
from tests.support.files import HEADER, make_parquet, read_score_file, read_user_ids

LONG_ID = 123456789012345678


def make_single_id_workbook(value, number_format="General"):
    workbook = openpyxl.Workbook()
    workbook.active.append(HEADER)
    workbook.active.append([value, "genuine", 0.5])
    workbook.active["A2"].number_format = number_format
    workbook.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("first_line", ["", "# Scores\n", "#\n", "=== scores ===\n", "£ § °\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encoding_detection_does_not_depend_on_text_content(first_line, encoding):
    rng = random.Random(first_line)
    names = ["Müller", "José", "Œuvre", "Šimon", "Åsa"] + ["Mureșan", "Юля", "李"] * (encoding != "cp1252")
    for _ in range(10):
        user_ids = rng.sample(names, rng.randint(1, 3))
        text = first_line + "user_id,label,score\n" + "".join(f"{user_id},1,0.5\n" for user_id in user_ids)
        assert read_user_ids(text.encode(encoding)) == user_ids


@pytest.mark.parametrize(
    ("charset", "encoding", "bom"),
    [
        ("utf-16", "utf-16-be", "\ufeff"),
        ("UTF-16LE", "utf-16-le", ""),
        ("utf-8-sig", "utf-8", "\ufeff"),
        ("koi8-r", "koi8-r", ""),
    ],
)
def test_declared_charset_overrides_detection(charset, encoding, bom):
    assert read_user_ids(f"{bom}user_id,label,score\nЮля,1,1\n".encode(encoding), charset=charset) == ["Юля"]


@pytest.mark.parametrize(
    ("bom", "charset"), [(b"", "utf-8"), (b"", "no-such-charset"), (b"\xef\xbb\xbf", None)]
)
def test_text_that_contradicts_its_charset_or_bom_is_rejected(bom, charset):
    with pytest.raises(Invalid, match="not text in"):
        read_score_file(bom + "user_id,label,score\nJosé,1,1\n".encode("cp1252"), charset=charset)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (7, "000", "007"),
        (1234, "000", "1234"),
        (7, "0", "7"),
        (7, "#,##0.00", "7"),
        (7.5, "General", "7.5"),
        (999_999_999_999_999, "General", "999999999999999"),
        (str(LONG_ID), "@", str(LONG_ID)),
    ],
)
def test_workbook_id_is_read_as_displayed(value, number_format, expected):
    assert read_user_ids(make_single_id_workbook(value, number_format)) == [expected]


UNREADABLE_IDS = {
    "xlsx error value": (make_single_id_workbook("#N/A"), "error value"),
    "xlsx 18 digits": (make_single_id_workbook(LONG_ID), "lost digits"),
    "xlsx 16 digits": (make_single_id_workbook(10**15 + 10), "lost digits"),
    "xlsx custom format": (make_single_id_workbook(7, '"U"000'), "as Text"),
    "xlsx trailing zero": (make_single_id_workbook(1.1, "0.00"), "as Text"),
    "xlsx date": (make_single_id_workbook(datetime.date(2020, 1, 2), "m-d"), "as Text"),
    "csv error value": ("user_id,label,score\n#REF!,1,1\n", "error value"),
    "csv scientific notation": ("user_id,label,score\n1.23457E+17,1,1\n", "lost digits"),
    "parquet double": (make_parquet(user_id=[float(LONG_ID)], label=[1], score=[1]), "floating-point"),
    "parquet single": (
        make_parquet(user_id=pl.Series([2e7], dtype=pl.Float32), label=[1], score=[1]),
        "floating-point",
    ),
    "parquet struct": (make_parquet(user_id=[{"id": 1}], label=[1], score=[1]), "list or an object"),
    "json object": (json.dumps([{"user_id": {"id": 1}, "label": 1, "score": 1}]), "list or an object"),
    "json list": (json.dumps({"user_id": ["a"], "label": 1, "score": 1}), "list or an object"),
    "json double": (json.dumps([{"user_id": 2.0**53, "label": 1, "score": 1}]), "lost digits"),
}


@pytest.mark.parametrize("case", UNREADABLE_IDS)
def test_corrupted_or_non_scalar_id_is_rejected(case):
    content, expected = UNREADABLE_IDS[case]
    with pytest.raises(Invalid, match=expected):
        read_score_file(content)


def test_long_integer_ids_stay_exact_and_unused_nested_fields_are_ignored():
    user_ids = [LONG_ID, LONG_ID + 1]
    objects = [{"user_id": user_id, "label": 1, "score": 1, "device": {"os": []}} for user_id in user_ids]
    for content in (json.dumps(objects), make_parquet(user_id=user_ids, label=[1, 1], score=[1, 1])):
        assert read_user_ids(content) == list(map(str, user_ids))


def test_data_frame_with_long_ids_cast_to_float_is_rejected():
    frame = pd.DataFrame({"user_id": 1, "label": 0, "score": 0.5, "probe_id": [LONG_ID, LONG_ID + 1, None]})
    with pytest.raises(Invalid, match="floating-point"):
        scorenorm.fit(frame, direction="higher", target={"kind": "eer"})
