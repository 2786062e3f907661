"""Score files that are labelled by a separate trials file, and other upload formats."""

import gzip
import json

import pytest

from scorenorm.errors import Invalid
from tests.support.database import dump_database
from tests.support.files import read_score_file
from tests.support.http import assert_problem
from tests.support.scores import make_score_rows

KALDI_SCORES = "a/1 a/2 1.5\na/1 b/2 -0.25\n"
VOXSRC_SCORES = "1.5 a/1 a/2\n-0.25 a/1 b/2\n"
KALDI_KEY = "a/1 b/2 nontarget\na/1 a/2 target\n"
VOXCELEB_KEY = "0 a/1 b/2\r\n1 a/1 a/2\r\n"
SRE_SCORES = "modelid\tsegmentid\tside\tLLR\na\tx.sph\ta\t1.5\na\tx.sph\tb\t-0.25\n"
SRE_KEY = "modelid,segmentid,side,targettype,snr\na,x.sph,b,nontarget,7\na,x.sph,a,target,9\n"


@pytest.mark.parametrize(
    ("scores", "key", "options"),
    [
        *((scores, key, {}) for scores in (KALDI_SCORES, VOXSRC_SCORES) for key in (KALDI_KEY, VOXCELEB_KEY)),
        (KALDI_SCORES, (KALDI_KEY * 2).encode("utf-16"), {"format": "kaldi"}),
        (VOXSRC_SCORES, gzip.compress(VOXCELEB_KEY.encode(), mtime=0), {"format": "voxsrc"}),
        (SRE_SCORES, SRE_KEY, {}),
        (
            SRE_SCORES,
            SRE_KEY,
            {"user_column": "modelid", "score_column": "llr", "label_column": "targettype"},
        ),
        (KALDI_SCORES, "b/2 x no a/1\na/2 x yes a/1\n", {"trials_fields": "test - label enroll"}),
        ("t,score\n1,1.5\n2,-0.25\n", "t,user_id,label\n2,a,0\n1,a,1\n", {}),
    ],
    ids=range(10),
)
def test_scores_are_labelled_from_trials_file(scores, key, options):
    frame = read_score_file(scores, key, **options).frame.select("user_id", "genuine", "score")
    assert frame.rows() == [("a", True, 1.5), ("a", False, -0.25)]


def test_trials_file_supplies_measures_and_unscored_trials_are_counted():
    table = read_score_file(SRE_SCORES, SRE_KEY + "a,y.sph,a,target,1\n", measures=["snr"])
    assert (table.get_measures()["snr"].tolist(), table.skipped) == ([9, 7], {"unscored": 1})


@pytest.mark.parametrize(
    ("scores", "key", "message"),
    [
        (KALDI_SCORES, KALDI_KEY + "a/1 c/2\n", "^key: Line 3: expected 3 fields"),
        (KALDI_SCORES, KALDI_KEY + "a/1 c/2 maybe\n", "^key: Line 3: the label 'maybe'"),
        (KALDI_SCORES, KALDI_KEY + "a/1 a/2 nontarget\n", "^key: Line 3: .*both labels"),
        (KALDI_SCORES, " ", "^key: The file is empty"),
        (KALDI_SCORES + "a/1 c/2 1\n", KALDI_KEY, "^scores: Line 3: .*doesn't list"),
        (KALDI_SCORES.replace("-0.25", "x"), KALDI_KEY, "^scores: Line 2: .*not a number"),
        (KALDI_SCORES, SRE_KEY, "^scores: No column is in the trials file too"),
        (SRE_SCORES, "modelid,segment,label\na,x.sph,1\n", "^scores: Line 3: .*shares only modelid"),
    ],
    ids=range(8),
)
def test_parse_error_names_file_and_line(scores, key, message):
    with pytest.raises(Invalid, match=message):
        read_score_file(scores, key)


def test_registration_response_reports_counts_and_notes(api, client, matcher):
    path = f"/v1/matchers/{matcher}/scores"
    expected_fields = {"users": 1, "genuine_scores": 1, "impostor_scores": 1, "skipped": {}, "notes": []}
    for _ in range(2):
        response = client.register(matcher, SRE_SCORES.encode(), trials=gzip.compress(SRE_KEY.encode()))
        assert response.items() >= expected_fields.items()
        assert (
            client.register(matcher, make_score_rows("b", [1], [0]), idempotency_key="k").items()
            >= expected_fields.items()
        )
    assert "trials_bytes" in assert_problem(api.post(path, content=SRE_SCORES), 422)["detail"]
    assert (
        assert_problem(api.post(path, params={"trials_bytes": 999}, content=SRE_SCORES), 422)["field"]
        == "trials_bytes"
    )
    scores_without_user_ids = "".join(
        f"{index} x{index} 0.{index} {index % 2}\n" for index in range(9)
    ).encode()
    assert (
        "a user for each recording"
        in client.register(matcher, scores_without_user_ids, format="wespeaker")["notes"][0]
    )


@pytest.mark.parametrize("media_type", ["application/x-ndjson", "application/jsonl", "text/plain"])
def test_json_lines_body_is_parsed_as_score_file(api, matcher, media_type):
    lines = "\n".join(map(json.dumps, make_score_rows("a", [1], [0, 0.1])))
    response = api.post(f"/v1/matchers/{matcher}/scores", content=lines, headers={"Content-Type": media_type})
    assert response.json()["accepted"] == 3


def test_upload_is_decoded_with_declared_charset(api, client, matcher):
    content = "user_id,label,score\nЮля,1,1\n"
    headers = {"Content-Type": 'text/csv; charset="windows-1251"'}
    api.post(f"/v1/matchers/{matcher}/scores", content=content.encode("cp1251"), headers=headers)
    assert client.user(matcher, "Юля")["genuine"]["count"] == 1


def test_erasure_removes_id_from_kaldi_recording_names(server, client, matcher):
    erased_id = f"{matcher}x"
    pairs = [f"anna {matcher}x-take-1", f"anna {matcher}xy-take-1"]
    scores, key = (
        "".join(f"{pair} {last_field}\n" for pair in pairs).encode() for last_field in (0.1, "nontarget")
    )
    client.register(matcher, scores, trials=key)
    client.erase(matcher, erased_id)
    assert f"{erased_id}-" not in dump_database(server.database_url)
    assert client.export(matcher).decode().splitlines()[1:] == [
        "anna,impostor,0.1,,,",
        f"anna,impostor,0.1,,,{pairs[1]}",
    ]


@pytest.mark.parametrize("transform", ["none", "log"])
def test_export_can_be_registered_after_score_range_is_narrowed(client, matcher, transform):
    narrowed_settings = {"transform": transform, "score_range": [0.05, 1]}
    client.put_matcher(matcher, "higher", transform=transform)
    client.register(matcher, make_score_rows("a", [0.9, 255], [0.1, 0]))
    for name in (matcher, f"{matcher}2"):
        client.put_matcher(name, "higher", **narrowed_settings)
    export = client.export(matcher)
    assert client.register(f"{matcher}2", export)["accepted"] == 4
    assert client.export(f"{matcher}2") == export
    with pytest.raises(Invalid, match="outside"):
        client.register(matcher, export + b"a,genuine,300,,,,false\n")
