"""The service enforces `max_fmr` and `max_fnmr` on activation."""

import pytest

from scorenorm.client import Conflict, Invalid
from scorenorm.server.demo import format_synthetic_csv
from tests.support.scores import (
    make_score_rows,
    make_synthetic_trials,
    register_synthetic_scores,
)

_, TRIALS, _ = make_synthetic_trials()


def test_calibrate_and_activate_enforce_max_fnmr(client, matcher):
    register_synthetic_scores(client, matcher)
    strict_target = {"kind": "fixed", "threshold": 1.1}
    with pytest.raises(Conflict, match=r"`max_fnmr` of 0\.5") as exc_info:
        client.calibrate(matcher, strict_target, activate=True)
    assert (exc_info.value.cause, client.calibrations(matcher)["total"]) == ("fnmr-too-high", 0)
    with pytest.raises(Conflict, match="max_fnmr"):
        client.activate(matcher, client.calibrate(matcher, strict_target)["id"])
    assert client.calibrate(matcher, strict_target, activate=True, max_fnmr=0.9)["active"]


def test_users_with_threshold_outside_score_range_count_as_locked_out(client, name):
    client.put_matcher(name, "higher", score_range=[0, 1])
    client.register(name, make_score_rows("alice", [0.9], [0.1]))
    with pytest.raises(Conflict, match="never accept 1 of 1 users"):
        client.calibrate(name, {"kind": "fixed", "threshold": 40}, activate=True)
    client.register(name, make_score_rows("bob", [0.8], [0.2]) + make_score_rows("lamb", [0.9], [0.99]))
    calibration = client.calibrate(name, {"kind": "fixed", "threshold": 0.5}, activate=True, max_fmr=1)
    assert calibration["locked_out_users"] == 1
    assert client.overview(name)["locked_out_users"] == 1
    assert [client.user(name, user_id)["locked_out"] for user_id in ("bob", "lamb")] == [False, True]


@pytest.mark.parametrize("transform", ["none", "log"])
def test_raw_method_threshold_is_in_matcher_units(client, name, transform):
    client.put_matcher(name, "lower", transform=transform, score_range=[0, 2])
    client.register(name, format_synthetic_csv(TRIALS.with_scores(1.2 - TRIALS.score)))
    client.calibrate(
        name, {"kind": "fixed", "threshold": 0.68}, method="raw", account_fmr_factor=None, activate=True
    )
    decisions = [client.verify(name, "user-0", score) for score in (0.679, 0.681)]
    assert [decision["decision"] for decision in decisions] == ["accept", "reject"]
    assert decisions[0]["raw_threshold"] == pytest.approx(0.68)
    with pytest.raises(Invalid, match="own units"):
        client.calibrate(name, {"kind": "fixed", "threshold": -0.68}, method="raw")
