"""The console offers a remedy for each problem that it reports, also by keyboard and on a phone."""

import numpy as np
import pytest
from playwright.sync_api import expect

from scorenorm.data.synthetic import add_synthetic_measures
from scorenorm.server.demo import format_synthetic_csv
from tests.support.browser import (
    JARGON,
    assert_page_contains,
    click_button,
    click_link,
    confirm_dialog,
    fill_field,
    intercept_requests,
    open_page,
    select_file,
    sign_in,
    wait_for_idle,
    wait_for_request,
)
from tests.support.processes import wait_until
from tests.support.scores import (
    FIXED_TARGET,
    ONE_PERCENT_TARGET,
    make_score_rows,
    make_synthetic_trials,
    register_synthetic_scores,
)

pytestmark = pytest.mark.parametrize("server", ["sqlite"], indirect=True)
LONG_ID = "w" * 64


def test_failing_health_links_to_attempts_labelling_and_replay(console, client, matcher):
    register_synthetic_scores(client, matcher, users=30)
    client.calibrate(matcher, ONE_PERCENT_TARGET, activate=True)
    lenient_calibration_id = client.calibrate(
        matcher, {"kind": "fixed", "threshold": 0.1}, method="raw", max_fmr=1
    )["id"]
    client.put_controls(matcher, keep_decisions_days=1)
    client.verify_batch(
        matcher, [{"user_id": f"user-{index % 30}", "score": 0.15 + index / 9000} for index in range(90)]
    )
    wait_until(lambda: client.health(matcher)["status"] == "failing")
    open_page(console, f"matchers/{matcher}/health")
    assert_page_contains(
        console, "Failing: 90 of the last 90 attempts (100%) were rejected", "90 attempts in the last 30 days"
    )
    expect(console.locator(".barlayer .point")).to_have_count(1)
    click_link(console, "See the attempts")
    assert_page_contains(console, "is rejected; it must be above")
    console.get_by_label("Who it really was").first.select_option("genuine")
    assert_page_contains(console, "Saved")
    open_page(console, f"matchers/{matcher}/threshold?calibration={lenient_calibration_id}")
    click_button(console, "Replay")
    assert_page_contains(console, "it would have accepted", "where 0 were", "Known to be genuine1")
    click_button(console, "Activate for another policy")
    console.get_by_role("dialog").get_by_label("Policy").press_sequentially("lax")
    confirm_dialog(console, "Activate")
    assert_page_contains(console, "now decides under the policy lax")
    assert client.calibration(matcher, lenient_calibration_id)["policies"] == ["lax"]


def test_user_can_be_locked_enrolled_again_and_erased(console, client, matcher):
    register_synthetic_scores(client, matcher, users=30)
    client.calibrate(matcher, ONE_PERCENT_TARGET, activate=True)
    client.register(matcher, make_score_rows("user-1", [-9999]) + make_score_rows("user-2", [-9999]))
    open_page(console, f"matchers/{matcher}/user?id=user-1")
    click_button(console, "Remove the wild scores")
    confirm_dialog(console, "Remove")
    assert_page_contains(console, "Removed 1 wild score.")
    click_button(console, "Lock")
    console.keyboard.type("phone stolen\n")
    assert_page_contains(
        console, "user-1 can't get in, because an admin has locked this account", "phone stolen"
    )
    expect(console.locator("main")).not_to_contain_text("Removed 1")
    click_link(console, "Locks")
    click_button(console, "Unlock")
    confirm_dialog(console, "Unlock")
    assert_page_contains(console, "Nobody is locked")
    console.go_back()
    click_link(console, "Enrol again")
    select_file(console, b"user_id,label,score\nuser-1,1,0.8\nuser-1,0,0.1\n", "user-1.csv")
    click_button(console, "Check the file")
    click_button(console, "Register 2 scores")
    confirm_dialog(console, "Replace")
    assert_page_contains(console, "Registered 2 scores", "Genuine10.8")
    click_button(console, "Erase")
    confirm_dialog(console, "Erase")
    assert_page_contains(console, f"user-1 has been erased from {matcher}")
    assert [batch["file_name"] for batch in client.batches(matcher)["batches"]] == [None] * 3
    assert [outlier["user_id"] for outlier in client.wild_scores(matcher)["scores"]] == ["user-2"]


def test_file_is_previewed_before_registration(console, client, matcher):
    open_page(console, f"matchers/{matcher}/data")
    select_file(console, b"ref,sc\nid1/a/1.wav,0.9\nid1/b/1.wav,0.1\n", "trials.csv")
    console.get_by_text("My file has other columns").click()
    select_file(console, b"ref,label\nid1/a/1.wav,1\nid1/b/1.wav,0\n", label="Trials file, if")
    fill_field(console, "User column", "ref")
    fill_field(console, "Score column", "sc")
    click_button(console, "Check the file")
    assert_page_contains(console, "'id1/a/1.wav' is a recording, not a person; give an “Id pattern”")
    fill_field(console, "Id pattern", "^([^/]+)/")
    click_button(console, "Check the file")
    assert_page_contains(console, "1 genuine and 1 impostor scores, of 1 user.", "id1Genuine0.9")
    assert client.matcher(matcher)["users"] == 0
    click_button(console, "Register 2 scores")
    expect(console.get_by_role("cell", name="trials.csv")).to_be_visible()


def test_controls_can_be_edited_and_fusions_and_matchers_deleted(console, client, calibrated_fusion):
    open_page(console, f"fusions/{calibrated_fusion}/settings")
    fill_field(console, "Lock after failures", "3")
    fill_field(console, "Within minutes", "1,5")
    click_button(console, "Save controls")
    assert_page_contains(console, "The controls have been saved")
    assert client.controls(calibrated_fusion, kind="fusion")["failure_window_seconds"] == 90
    for collection, name in (("fusions", calibrated_fusion), ("matchers", f"{calibrated_fusion}a")):
        open_page(console, f"{collection}/{name}/settings")
        click_button(console, f"Delete this {collection[:-1]}")
        console.keyboard.type(f"{name}\n")
        assert_page_contains(console, f"{name} has been deleted")
    assert f"{calibrated_fusion}a" not in [matcher["name"] for matcher in client.matchers()]


def test_ranking_matches_its_search_export_and_user_page(console, client, matcher):
    register_synthetic_scores(client, matcher, users=60, heterogeneity=2)
    client.register(
        matcher,
        make_score_rows("user-5-new", [0.8])
        + [
            row
            for index in range(60)
            for row in make_score_rows(f"user-{index}", [], [0.55], probe_id="wolf")
        ],
    )
    open_page(console, f"matchers/{matcher}/weak?criterion=f-ratio")
    fill_field(console, "Id contains", " user-5 ")
    console.keyboard.press("Enter")
    assert_page_contains(console, "user-5-newHas fewer than 2 impostor scores", "Lower is weaker")
    rank, user_id = console.locator("tbody tr").first.locator("td").all_inner_texts()[:2]
    click_link(console, user_id)
    assert_page_contains(console, f"Rank{rank}of 60 by f-ratio")
    open_page(console, f"matchers/{matcher}/weak?criterion=risk&search=user-59")
    with console.expect_download() as download:
        click_button(console, "Export as CSV")
    header, data_row = download.value.path().read_text().splitlines()
    assert (header, data_row.split(",")[1]) == ("rank,user_id,value,fmr,fnmr,advice", "user-59")
    console.get_by_text("Wolves (").click()
    click_link(console, "wolf")
    assert_page_contains(console, "wolf is not enrolled", "known only as an impostor")


def test_console_handles_slow_requests_failed_requests_and_a_revoked_key(
    console, server, client, calibrated_matcher
):
    fill_field(console, "What it is for", calibrated_matcher)
    console.get_by_label("It may").select_option("admin")
    click_button(console, "Create key")
    key = console.locator("code").inner_text()
    click_button(console, "Sign out")
    health_routes = intercept_requests(console, "**/health")
    sign_in(console, f"{server.url}/console#/matchers/{calibrated_matcher}/health", key)
    assert_page_contains(console, "Loading…")
    wait_for_request(console, health_routes).abort()
    click_button(console, "Try again")
    wait_for_request(console, health_routes).continue_()
    assert_page_contains(console, "Healthy")
    click_link(console, "Keys")
    console.get_by_role("row", name=calibrated_matcher).get_by_role("button").click()
    confirm_dialog(console, "Revoke")
    assert_page_contains(console, "Your key has been revoked")
    expect(console.get_by_label("Admin key")).to_be_focused()


def test_focus_and_scroll_position_are_restored(console, client, matcher):
    register_synthetic_scores(client, matcher, users=50)
    console.set_viewport_size({"width": 1280, "height": 400})
    open_page(console, f"matchers/{matcher}/weak")
    console.get_by_role("link", name="Next").focus()
    for page_range, focused_link in (("21 to 40", "Next"), ("41 to 50", "Previous")):
        console.keyboard.press("Enter")
        assert_page_contains(console, page_range)
        expect(console.get_by_role("link", name=focused_link)).to_be_focused()
    user_link = console.locator("tbody a").last
    user_link.scroll_into_view_if_needed()
    scroll_y = console.evaluate("scrollY")
    user_link.click()
    assert_page_contains(console, "Their scores in numbers")
    click_button(console, "Lock")
    console.keyboard.press("Escape")
    expect(console.get_by_role("button", name="Lock")).to_be_focused()
    console.go_back()
    assert_page_contains(console, "41 to 50")
    expect(user_link).to_be_focused()
    assert scroll_y > 0
    wait_until(lambda: console.evaluate("scrollY") == scroll_y, 5)


def test_every_page_fits_a_phone_viewport_and_shows_no_api_terms(console, client, name):
    matcher = name.ljust(64, "m")
    client.put_matcher(matcher, "higher", measures=["snr"])
    client.register(
        matcher,
        format_synthetic_csv(
            add_synthetic_measures(make_synthetic_trials(users=30)[1], np.random.default_rng(0), ["snr"])
        ),
    )
    client.register(matcher, make_score_rows(LONG_ID, [0.3, 255], [0.1, 0.2]), file_name=LONG_ID)
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    client.calibrate(matcher, ONE_PERCENT_TARGET, method="auto", activate=True)
    lockout_calibration_id = client.calibrate(matcher, {"kind": "fixed", "threshold": 0.99}, method="raw")[
        "id"
    ]
    client.put_controls(matcher, keep_decisions_days=1)
    client.verify(matcher, LONG_ID, 0.123456789012345, measures={"snr": 1})
    client.lock(matcher, LONG_ID, note=LONG_ID)
    console.set_viewport_size({"width": 390, "height": 700})
    views = f"health weak?search=w user?id={LONG_ID} threshold?calibration={lockout_calibration_id}"
    views += " decisions locks data settings threshold"
    overflow_script = (
        "[...document.querySelectorAll('html, .scrolls')].some(e => e.scrollWidth > e.clientWidth)"
    )
    for path in ("", "matchers/nobody/health", *(f"matchers/{matcher}/{view}" for view in views.split())):
        open_page(console, path)
        assert not console.evaluate(overflow_script), path
        assert not JARGON.search(console.locator("main").inner_text()), path
    click_link(console, f"Calibration {lockout_calibration_id}")
    expect(console.get_by_role("heading", name=f"Calibration {lockout_calibration_id}")).to_be_in_viewport()
    assert_page_contains(console, "a typical genuine score is 0.")
    console.go_back()
    assert_page_contains(console, "It uses the measures snr")
    wait_for_idle(console)
    chart = console.locator(".chart:has(.plot-container)").first
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    scroll_y = console.evaluate("scrollY")
    cdp_session = console.context.new_cdp_session(console)
    for event_type, step in (("touchStart", 0), *(("touchMove", index) for index in range(1, 9))):
        cdp_session.send(
            "Input.dispatchTouchEvent",
            {"type": event_type, "touchPoints": [{"x": 200, "y": box["y"] + 280 - 15 * step}]},
        )
    cdp_session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_until(lambda: console.evaluate("scrollY") > scroll_y + 50, 5)
    click_button(console, "Sign out")
    wait_for_idle(console)
    assert not console.evaluate(overflow_script)
