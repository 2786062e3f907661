"""Parsing of every supported score file format, and the errors for invalid files."""

import gzip
import io
import json
import random
import tarfile
import zipfile

import pytest

from scorenorm.errors import Invalid, ScorenormError, TooLarge
from scorenorm.formats.sheets import FileLimits
from tests.support.files import HEADER, corrupt_bytes, make_parquet, make_workbook, read_score_file

VALID_CSV = "user_id,label,score\n007,genuine,1.5\nZoë,impostor,-0.25\n"
EXPECTED_ROWS = [("007", True, 1.5), ("Zoë", False, -0.25)]
CELL_ROWS = [["007", "genuine", 1.5], ["Zoë", "impostor", -0.25]]
JSON_ROWS = [dict(zip(HEADER, row, strict=True)) for row in CELL_ROWS]


def make_archive(kind):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as zip_file:
            zip_file.writestr("dev.csv", VALID_CSV)
    else:
        with tarfile.open(fileobj=file, mode="w:gz") as tar_file:
            tar_file.addfile(tarfile.TarInfo("dev.csv"))
    return file.getvalue()


EQUIVALENT_FILES = {
    "clean": (VALID_CSV, {}),
    "semicolons and decimal commas": (VALID_CSV.replace(",", ";").replace(".", ","), {}),
    "quoted decimal commas": (VALID_CSV.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'), {}),
    "tabs": (VALID_CSV.replace(",", "\t"), {}),
    "bom": (VALID_CSV.encode("utf-8-sig"), {}),
    "utf-16": (VALID_CSV.replace(",", "\t").encode("utf-16"), {}),
    "windows-1252": (VALID_CSV.encode("cp1252"), {}),
    "crlf": (VALID_CSV.replace("\n", "\r\n"), {}),
    "cr": (VALID_CSV.replace("\n", "\r"), {}),
    "blank rows": (VALID_CSV.replace("\n", "\n\n,,\n  \n"), {}),
    "title": ('Scores, "May\n\nsep=,\n' + VALID_CSV, {}),
    "padding": (VALID_CSV.replace(",", " , ").replace("\n0", "\n 0"), {}),
    "padded quotes": ('score, "user_id", "label"\n1.5, "007", "genuine"\n-0.25, "Zoë", "impostor"', {}),
    "header case, order and extras": (
        "Note,SCORE,User ID,Label\n,1.5,007,Target\nx,-0.25,Zoë,NON-TARGET\n",
        {},
    ),
    "trailing separators": (VALID_CSV.replace("\n", ",\n"), {}),
    "gzip": (gzip.compress(VALID_CSV.encode(), mtime=0), {}),
    "parquet": (make_parquet(user_id=["007", "Zoë"], label=[True, False], score=[1.5, -0.25]), {}),
    "spaces": (VALID_CSV.replace(",", "   ").replace("\n", " \n "), {}),
    "spaces, as R writes them": ('"user_id" "label" "score"\n"007" TRUE 1.5\n"Zoë" FALSE -0.25\n', {}),
    "spaces, as NumPy writes them": ("# " + VALID_CSV.replace(",", " "), {}),
    "a declared charset": (VALID_CSV.encode("cp850"), {"charset": "ibm850"}),
    "json": (json.dumps({"scores": JSON_ROWS}), {}),
    "json, indented": (json.dumps({"scores": JSON_ROWS}, indent=2).encode("utf-16"), {}),
    "a json list": (json.dumps(JSON_ROWS), {}),
    "json lines": ("\n\n".join(json.dumps(row | {"position": [1], "x": {}}) for row in JSON_ROWS), {}),
    "workbook": (make_workbook(["Scores of May"], [], HEADER, CELL_ROWS[0], [], CELL_ROWS[1]), {}),
    "fields": ("x 1.5 007 yes\ny -0.25 Zoë No\n", {"fields": "- score user label"}),
    "fields between commas": ("007, 1, 1.5,\nZoë, 0, -0.25,\n", {"fields": "user_id label score"}),
    "fields with decimal commas": ("007 1 1,5\nZoë 0 -0,25\n", {"fields": "user label score"}),
    "skipped fields, and decimal commas": ("x 1 007 1,5\ny 0 Zoë -0,25\n", {"fields": "- label user score"}),
    "speechbrain": ("007/a/1 007/b/1 1 1.5\nZoë/a/1 007/b/1 0 -0.25\n", {"format": "speechbrain"}),
    "wespeaker, normalized": (
        "007/a 007/b 1.5 target 21 19 0.2 0.1\nZoë/a 007/b -0.25 nontarget 21 19 0.2 0.1\n",
        {"format": "wespeaker"},
    ),
    "voxsrc": ("1.5 007/a 007/b\n-0.25 Zoë/a 007/b\n0 Zoë/a 007/b\n1 007/a 007/b\n", {"format": "voxsrc"}),
    "bozorth3": (
        "1.5 007_2.xyt 007_1.xyt\n-0.25 007_2.xyt Zoë_1.xyt\n",
        {"format": "bozorth3", "id_pattern": "^(.+)_"},
    ),
    "bob csv": ("bio_ref_subject_id,probe_subject_id,score\n007,007,1.5\nZoë,007,-0.25\n", {}),
    "bob4": ("# comment\n007 007 a 1.5\nZoë\t007  b -0.25\n", {"format": "bob4"}),
    "bob5": ("007 m 007 a 1.5\nZoë m 007 b -0.25\n", {"format": "bob5"}),
    "wespeaker": (
        "007/a.wav 007/b.wav 1.5 target\nZoë/a.wav 007/b.wav -0.25 nontarget\n",
        {"format": "wespeaker"},
    ),
    "kaldi": ("Zoë u2 nontarget\n007 u1 target\n007 u1 1.5\nZoë u2 -0.25\n", {"format": "kaldi"}),
    "named columns": (
        "ref,sc,lab\nwav/007/1.wav,1.5,1\nwav/Zoë/1.wav,-0.25,0\n",
        {"user_column": "ref", "score_column": "sc", "label_column": "lab", "id_pattern": "/([^/]+)/"},
    ),
}


@pytest.mark.parametrize(("content", "options"), EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_all_formats_parse_to_the_same_scores(content, options):
    assert (
        read_score_file(content, **options).frame.select("user_id", "genuine", "score").rows()
        == EXPECTED_ROWS
    )


@pytest.mark.parametrize(
    "labels", ["Client Imposter", "mated non-mated", "1 0", "1 -1", "TRUE false", "1.0 0.0", "Yes No"]
)
def test_common_label_spellings_are_recognized(labels):
    genuine, impostor = labels.split()
    assert read_score_file(VALID_CSV.replace("genuine", genuine).replace("impostor", impostor)).frame[
        "genuine"
    ].to_list() == [True, False]


def test_skipped_attacks_failures_and_unscored_trials_are_counted():
    table = read_score_file("#a\na a p 1\na attack p 2\na b p nan\na b p NaN\n", format="bob4")
    assert (len(table.frame), table.skipped) == (1, {"comments": 1, "attacks": 1, "failures_to_acquire": 2})
    assert read_score_file("a x target\na y target\na x 1\n", format="kaldi").skipped == {"unscored": 1}


@pytest.mark.parametrize(
    ("content", "options", "expected_line", "expected_message"),
    [
        (VALID_CSV + "\nbob,genuine,0,5\n", {}, 5, "more cells"),
        (VALID_CSV + "bob,genuine,0,,91\n", {}, 4, "more cells"),
        ("user_id,label,score,\na,1,2,\nb,1,0,91,\n", {}, 3, "more cells"),
        ("user_id label score session\na 1 2 3\nb 1 3\n", {}, 3, "expected 4 fields"),
        (VALID_CSV.encode() + "René,genuine,1\n".encode("cp1252"), {}, 3, "'ZoÃ«' was decoded incorrectly"),
        (VALID_CSV, {"charset": "ISO-8859-1"}, 3, "decoded incorrectly"),
        (json.dumps(JSON_ROWS[0]) + '\n{"user_id": "a",\n', {}, 2, "not valid JSON"),
        (json.dumps(JSON_ROWS[0]) + '\n{"user_id": "a", "label": 1}\n', {}, 2, "not a number"),
        pytest.param(
            make_workbook(HEADER, CELL_ROWS[0], ["bob", "genuine", "#N/A"]),
            {},
            3,
            "not a number",
            id="workbook",
        ),
        ("a/1 a/2 1 0.5\n", {}, 1, "looks like speechbrain"),
        ("a-1 a-2 1 0.5\na-1 b-2 0 0.1\n", {"format": "bob4"}, 1, "format=speechbrain"),
        ("a/1 a/2 x 0.5\n", {"format": "bob4"}, 1, "no trial is genuine"),
        (
            "x,y,score\na1,a2,0.5\n",
            {"user_column": "x", "probe_column": "y"},
            2,
            "'a1' and 'a2'.*label_column",
        ),
        (
            "x,y,score\na.jpg,a.jpg,1\n",
            {"user_column": "x", "probe_column": "y"},
            2,
            "can't tell people apart",
        ),
        ("1 db/a_2 db/b_1\n", {"format": "bozorth3", "id_pattern": "^(.+)/"}, 1, "can't tell people apart"),
        ("x,label,score\nid1/a/1.wav,1,0.5\n", {"user_column": "x"}, 2, "a recording, not a person"),
        ("enroll/a.wav test/a.wav 1 target\n", {"format": "wespeaker"}, 1, "'enroll' and 'test'.*id_pattern"),
        ("enroll,test,label,score\ns_1_a,s_1_b,genuine,1\ns_1_a,s_2_b,impostor,0\n", {}, 2, "a recording"),
        (json.dumps(JSON_ROWS[0] | {"score": ""}), {}, 1, "not a number"),
        ("0.5 a b\n1 a c\n1 a b\n1 a c\n", {"format": "voxsrc"}, 2, "score or its label"),
        (VALID_CSV + "bob,maybe,1\n", {}, 4, "'maybe'"),
        (VALID_CSV + "bob,genuine,\n", {}, 4, "not a number"),
        (VALID_CSV + "bob,genuine,inf\n", {}, 4, "finite"),
        (VALID_CSV + "bob,genuine,50%\n", {}, 4, "'50%'"),
        (VALID_CSV + ",genuine,1\n", {}, 4, "id is missing"),
        (VALID_CSV + "..,genuine,1\n", {}, 4, "not valid"),
        (VALID_CSV + 'bob,genuine,"1\nx,genuine,2\n', {}, 4, "quotation mark"),
        (VALID_CSV + 'bob,genuine,"1,5"\n', {}, 4, "comma"),
        ("Title\n" + VALID_CSV + "a,0,1\nb,-1,1\n", {}, 6, "mix 0 and -1"),
        ("user_id;label;score\na;1;1,234\n", {}, 2, "thousands"),
        ("user_id,score,probe_id\na,1,a\n", {}, 1, "label"),
        ("a a p 1.5\n", {}, 1, "declare its `format`"),
        ("a/1 a/2 1.5 target\n", {"format": "bob4"}, 1, "not a number"),
        ("a m a p 1.5\n", {"format": "bob4"}, 1, "expected 4 fields"),
        ("a/1 a/2 1.5 1\n", {"format": "bob4"}, 1, "wespeaker"),
        (
            "id1-a-1 id1-b-2 0.9 target\nid1-a-1 id2-c-1 0.1 nontarget\n",
            {"format": "wespeaker"},
            1,
            "recording",
        ),
        ("bio_ref_subject_id,probe_subject_id,score\n1,1.0,2\n", {}, 2, "differ only"),
        ("a x 1.5\n", {"format": "kaldi"}, 1, "trials file"),
        ("wav/a/1 wav/b/2 1.5 nontarget\n", {"format": "wespeaker"}, 1, "id_pattern"),
    ],
)
def test_invalid_or_ambiguous_row_error_reports_line_and_cause(
    content, options, expected_line, expected_message
):
    with pytest.raises(Invalid, match=expected_message) as error_info:
        read_score_file(content, **options)
    assert error_info.value.where["line"] == expected_line


@pytest.mark.parametrize(("decimal", "expected_score"), [("comma", 1.234), ("point", 1234)])
def test_declared_decimal_mark_resolves_an_ambiguous_number(decimal, expected_score):
    assert (
        read_score_file("user_id;label;score\na;1;1,234\n", decimal=decimal).frame["score"].item()
        == expected_score
    )


UNREADABLE_FILES = {
    "is empty": b"",
    "no score": "user_id,label,score",
    "two columns": "user_id,label,score,score\na,1,1,2",
    "gzip data is damaged": gzip.compress(VALID_CSV.encode(), mtime=0)[:-5],
    "Parquet data is damaged": b"PAR1 no",
    "not text": VALID_CSV.encode().replace(b"Zo", b"\x81"),
    "declare its `charset`": VALID_CSV.encode("utf-16-le"),
    "zip archive is damaged": b"PK\x03\x04",
    "an archive": make_archive("tar"),
    "Extract": make_archive("zip"),
    "'dev', 'eval' all hold scores": make_workbook(HEADER, *CELL_ROWS, sheets=("dev", "eval")),
    "no rows": "[]",
    "list of objects": '{"rows": 1,\n"more": 2}',
}


@pytest.mark.parametrize("expected_message", UNREADABLE_FILES)
def test_unreadable_file_error_reports_the_cause(expected_message):
    with pytest.raises(Invalid, match=expected_message):
        read_score_file(UNREADABLE_FILES[expected_message])


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("user_id,label,score,probe_id\na,impostor,1,b\n", {}),
        ("a b probe1 1\n", {"format": "bob4"}),
        ("user_id,probe_id,score\na,b,1\n", {"probe_column": "probe_id"}),
    ],
)
def test_file_with_only_explicit_impostor_trials_is_accepted(content, options):
    assert read_score_file(content, **options).frame["genuine"].to_list() == [False]


def test_random_utf8_ids_are_decoded_as_utf8():
    rng = random.Random(0)
    for _ in range(300):
        user_id = "".join(chr(rng.choice([rng.randint(0xA1, 0x500), 0xC3, 0xA9, 0x4E2D])) for _ in range(6))
        assert read_score_file(f"user_id,label,score\n{user_id},1,1\n").frame["user_id"].item() == user_id


def test_typed_cells_preserve_score_precision_and_integer_ids():
    score = 0.12345678901234
    for content in (
        make_workbook(HEADER, [7.0, True, score]),
        json.dumps([{"user_id": 7.0, "label": True, "score": score}]),
    ):
        assert read_score_file(content).frame.select("user_id", "genuine", "score").rows() == [
            ("7", True, score)
        ]


def test_json_parses_nested_measures_and_skips_null_and_nan_scores():
    rows = [
        JSON_ROWS[0] | {"measures": {"snr": 3}},
        JSON_ROWS[1],
        JSON_ROWS[1] | {"score": None},
        JSON_ROWS[1] | {"score": float("nan")},
    ]
    table = read_score_file(json.dumps(rows), measures=["snr"])
    assert (table.frame["measure_0:snr"].to_list(), table.skipped) == ([3, None], {"failures_to_acquire": 2})


def test_wespeaker_extra_fields_are_read_as_measures():
    table = read_score_file(
        "a/1 a/2 1.5 target 21 19 0.2 0.1\n", format="wespeaker", measures=["test_mag", "test_mean"]
    )
    assert {name: values.item() for name, values in table.get_measures().items()} == {
        "test_mag": 19,
        "test_mean": 0.1,
    }


def test_bob_csv_trial_ids_combine_reference_and_probe_template_ids():
    header = "probe_template_id,probe_subject_id,bio_ref_subject_id,bio_ref_template_id,score\n"
    assert read_score_file(header + "p1,a,a,t1,1\np1,a,a,t2,2\n").frame["trial_id"].to_list() == [
        "t1 p1",
        "t2 p1",
    ]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"0" * 10**7),
        VALID_CSV + "\n" * 500,
        make_parquet(user_id=["a"] * 101, label=[1] * 101, score=[1] * 101),
        make_workbook(HEADER, *CELL_ROWS * 500),
        "[{}" + ",0" * 500 + "]",
        "\n".join([json.dumps(JSON_ROWS[0])] * 101),
    ],
    ids=["decompressed size", "lines", "parquet rows", "workbook", "json values", "json lines"],
)
def test_file_over_the_byte_or_row_limit_raises_too_large(content):
    with pytest.raises(TooLarge):
        read_score_file(content, limits=FileLimits(max_bytes=10_000, max_rows=100))


@pytest.mark.stress
def test_corrupted_file_is_parsed_or_rejected_without_a_crash(is_long_run):
    rng = random.Random(0)
    outcomes = set()
    files = [file for name, file in EQUIVALENT_FILES.items() if name != "parquet"]
    for _ in range(100_000 if is_long_run else 1_500):
        content, options = rng.choice(files)
        try:
            frame = read_score_file(data := corrupt_bytes(content, rng), **options).frame
        except ScorenormError:
            outcomes.add("rejected")
        else:
            outcomes.add("read")
            assert frame["score"].is_finite().all(), data
            assert frame.select("user_id", "genuine", "score").null_count().row(0) == (0, 0, 0), data
    assert outcomes == {"read", "rejected"}
