"""Users with failed genuine comparisons stay in the ranking."""

from tests.support.failed_comparisons import FAILED_GENUINE_COUNT, make_scores_with_error_codes


def test_users_with_failed_comparisons_stay_ranked_and_outlier_removal_lowers_fnmr(client, matcher):
    client.register(matcher, make_scores_with_error_codes().write_csv().encode())
    assert client.ranking(matcher)["total"] == 100
    client.calibrate(matcher, {"kind": "fnmr", "fnmr": 0.1}, activate=True)
    assert client.frr_distribution(matcher)["mean_frr"] >= FAILED_GENUINE_COUNT / 2000
    assert client.ranking(matcher, criterion="risk")["total"] == 100
    client.remove_wild_scores(matcher)
    assert client.calibrate(matcher, {"kind": "fnmr", "fnmr": 0.02})["estimates"]["fnmr"] <= 0.02
