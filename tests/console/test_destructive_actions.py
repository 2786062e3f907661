"""The console performs no unintended action and displays no inaccurate statement."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    assert_page_contains,
    click_button,
    click_link,
    confirm_dialog,
    fill_field,
    intercept_requests,
    open_page,
    select_file,
    wait_for_idle,
    wait_for_request,
)
from tests.support.scores import FIXED_TARGET, ONE_PERCENT_TARGET, make_score_rows, register_synthetic_scores

pytestmark = pytest.mark.parametrize("server", ["sqlite"], indirect=True)


def test_number_field_accepts_a_decimal_comma_and_rejects_invalid_input(console, client, matcher):
    register_synthetic_scores(client, matcher, users=30)
    open_page(console, f"matchers/{matcher}/threshold")
    for input_text in ("1,000", "0,5,", "5%", "100"):
        fill_field(console, "False matches at most", input_text)
        click_button(console, "Preview")
        assert console.get_by_label("False matches at most").evaluate("input => input.validationMessage")
    fill_field(console, "False matches at most", "0,5")
    click_button(console, "Preview")
    assert_page_contains(console, "False matches at most 0.5%. Method")
    assert [calibration["target"]["fmr"] for calibration in client.calibrations(matcher)["calibrations"]] == [
        0.005
    ]
    fill_field(console, "False matches at most", "0,01")
    click_button(console, "Preview")
    assert_page_contains(console, "ask for 0.2% or higher")


def test_dialog_names_its_matcher_and_closes_on_back_navigation(console, client, calibrated_matcher):
    open_page(console, f"matchers/{calibrated_matcher}/data")
    click_button(console, "Remove")
    expect(console.get_by_role("dialog")).to_contain_text(f"The matcher {calibrated_matcher}")
    console.go_back()
    expect(console.get_by_role("dialog")).to_have_count(0)
    assert client.matcher(calibrated_matcher)["users"] == 2


def test_preview_keeps_the_selected_method_and_ignores_a_double_click(console, client, matcher):
    register_synthetic_scores(client, matcher, users=30)
    open_page(console, f"matchers/{matcher}/threshold")
    fill_field(console, "False matches at most", "2")
    console.get_by_label("Method").select_option("z-norm")
    for _ in range(2):
        with console.expect_response("**/calibrations"):
            console.get_by_role("button", name="Preview").dblclick()
        assert_page_contains(console, "is ready to look at")
        wait_for_idle(console)
        expect(console.get_by_label("Method")).to_have_value("z-norm")
    assert client.calibrations(matcher)["total"] == 1


def test_rollback_is_offered_only_for_previously_active_calibrations(console, client, calibrated_matcher):
    first_calibration_id = client.matcher(calibrated_matcher)["active_calibration_id"]
    for activate in (False, True):
        client.calibrate(calibrated_matcher, FIXED_TARGET, activate=activate)
    open_page(console, f"matchers/{calibrated_matcher}/threshold")
    history_rows = console.locator("section", has_text="History").locator("tbody tr")
    expect(history_rows).to_have_text(
        [
            re.compile(pattern)
            for pattern in ("Active$", "Not activeActivate$", "Was active until.*Roll back$")
        ]
    )
    click_button(console, "Roll back")
    confirm_dialog(console, "Activate")
    assert_page_contains(console, f"Calibration {first_calibration_id}: active")


def test_forms_do_not_overwrite_concurrent_changes(console, client, name):
    open_page(console, "")
    client.put_matcher(name, "higher", min_genuine=3)
    fill_field(console, "Matcher name", name)
    click_button(console, "Create matcher")
    assert_page_contains(console, f"There is a matcher named {name} already")
    open_page(console, f"matchers/{name}/settings")
    client.put_matcher(name, "higher", min_genuine=4)
    fill_field(console, "Lowest valid score", "-0,5")
    fill_field(console, "Highest valid score", "1")
    click_button(console, "Save settings")
    assert_page_contains(console, "have been saved")
    assert client.matcher(name).items() >= {"min_genuine": 4, "score_range": [-0.5, 1]}.items()


def test_trying_a_score_stores_nothing_and_reports_raw_units(console, client, name):
    client.put_matcher(name, "lower", transform="log", score_range=[0, 99])
    client.register(name, make_score_rows("anna", [5], [20]))
    client.calibrate(name, {"kind": "fixed", "threshold": 11.13456}, method="raw", activate=True)
    client.put_controls(name, keep_decisions_days=1, max_failures=1)
    open_page(console, f"matchers/{name}/user?id=anna")
    assert_page_contains(
        console,
        "anna gets in with a score below 11.13.",
        "lower is a better match",
        "Genuine15",
        "Impostor120",
    )
    for input_text, expected_text in (
        ("12,13", "12.13 is rejected; it must be below 11.13."),
        ("11.134", "11.134 is accepted, as it is below 11.1345."),
    ):
        console.get_by_label("Score", exact=True).fill("")
        console.get_by_label("Score", exact=True).press_sequentially(input_text)
        click_button(console, "Try")
        assert_page_contains(console, expected_text)
    assert (client.decisions(name)["decisions"], client.locks(name)["total"]) == ([], 0)


def test_number_formatting_rounds_conservatively(console):
    script = """async () => {
        const { percent, threshold } = await import("scorenorm/numbers.js");
        const limits = [[-1.04581, "higher"], [-1.04581, "lower"], [0.5, "higher"]];
        return [percent(0.9999), percent(1e-23), ...limits.map((limit) => threshold(...limit))];
    }"""
    assert console.evaluate(script) == ["99.99%", "<0.0001%", "-1.045", "-1.046", "0.5"]


def test_users_without_genuine_scores_are_counted_separately(console, client, matcher):
    register_synthetic_scores(client, matcher, users=5)
    client.register(
        matcher,
        [
            row
            for index in range(35)
            for row in make_score_rows(f"new-{index}", [], [step / 50 for step in range(12)])
        ],
    )
    open_page(console, f"matchers/{matcher}/health")
    assert_page_contains(console, "No genuine score35")
    click_link(console, "Weak users")
    assert_page_contains(console, "35 users can't be shown, for lack of genuine")
    expect(console.locator("main")).not_to_contain_text("a sample of the rest")


def test_request_result_is_reported_after_navigating_away(console, client, matcher):
    register_synthetic_scores(client, matcher, users=30)
    upload_routes = intercept_requests(console, "**/scores?*", "POST")
    preview_routes = intercept_requests(console, "**/calibrations", "POST")
    open_page(console, f"matchers/{matcher}/data")
    select_file(console, b"user_id,label,score\na,1,1\n")
    click_button(console, "Check the file")
    click_button(console, "Register 1 score")
    click_link(console, "Threshold")
    wait_for_request(console, upload_routes).abort()
    expect(console.locator("#news")).to_contain_text(f"{matcher}: dataThe service didn't answer")
    fill_field(console, "False matches at most", str(100 * ONE_PERCENT_TARGET["fmr"]))
    click_button(console, "Preview")
    click_link(console, "Health")
    wait_for_request(console, preview_routes).continue_()
    expect(console.locator("#news")).to_contain_text("is ready to look at")
    assert console.url.endswith("/health")
    click_link(console, "Settings")
    expect(console.locator("#news > div")).to_have_count(1)


def test_pressing_enter_twice_does_not_confirm_erasure(console, client, calibrated_matcher):
    open_page(console, f"matchers/{calibrated_matcher}/user?id=alice")
    console.get_by_role("button", name="Erase").focus()
    for _ in range(2):
        console.keyboard.press("Enter")
    expect(console.get_by_role("dialog")).to_have_count(0)
    expect(console.get_by_role("button", name="Erase")).to_be_enabled()
    assert client.matcher(calibrated_matcher)["users"] == 2


def test_response_is_discarded_if_its_form_has_changed(console, matcher):
    preview_routes = intercept_requests(console, "**/scores/preview", "POST")
    open_page(console, f"matchers/{matcher}/data")
    select_file(console, b"user_id,label,score\na,1,1\n")
    click_button(console, "Check the file")
    console.get_by_label("Replace").check()
    wait_for_request(console, preview_routes).continue_()
    assert_page_contains(console, "The form has changed meanwhile")


def test_destructive_settings_require_confirmation(console, client, calibrated_matcher):
    client.put_controls(calibrated_matcher, keep_decisions_days=30)
    client.verify(calibrated_matcher, "alice", 1)
    client.put_controls(calibrated_matcher, max_failures=3)
    open_page(console, f"matchers/{calibrated_matcher}/settings")
    field_values = {"Keep decisions": "0,0001", "Lock after": "", "Lowest valid": "0", "Highest valid": "0,1"}
    for label, text in field_values.items():
        fill_field(console, label, text)
    for button, expected_text in (
        ("Save controls", "will be deleted.*will be unlocked"),
        ("Save settings", "100% of users"),
    ):
        click_button(console, button)
        expect(console.get_by_role("dialog")).to_contain_text(re.compile(expected_text))
        confirm_dialog(console, "Cancel")
    fill_field(console, "Highest valid", "1")
    fill_field(console, "Measures", "a b!")
    click_button(console, "Save settings")
    confirm_dialog(console, "Save")
    assert_page_contains(console, "Measures, between commas: a name has")
