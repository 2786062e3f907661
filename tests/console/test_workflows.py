"""End-to-end admin workflows in a real browser."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from scorenorm.server.demo import format_synthetic_csv
from scorenorm.testing import running_server
from tests.support.browser import (
    XSS_PAYLOAD,
    assert_page_contains,
    click_button,
    click_link,
    confirm_dialog,
    fill_field,
    sign_in,
)
from tests.support.postgres import find_free_port
from tests.support.processes import run_cli, wait_until
from tests.support.scores import create_calibrated_matcher, make_synthetic_trials


@pytest.fixture
def score_files(tmp_path):
    """Development and evaluation files in which the weakest user's id is `XSS_PAYLOAD`."""
    for name, trials in zip(
        ("dev.csv", "eval.csv"), make_synthetic_trials(users=100, genuine=20)[1:], strict=True
    ):
        degraded_trials = trials.with_scores(trials.score - 0.35 * ((trials.user == 5) & trials.genuine))
        (tmp_path / name).write_bytes(
            format_synthetic_csv(degraded_trials).replace(b"user-5,", XSS_PAYLOAD.encode() + b",")
        )
    return tmp_path / "dev.csv", tmp_path / "eval.csv"


def test_workflow_from_an_empty_server_to_the_weakest_users_page(page, score_files, scorenorm_server):
    client = scorenorm_server.client
    sign_in(page, scorenorm_server.url, "wrong")
    expect(page.get_by_role("alert")).to_have_text("The key is wrong, or has been revoked.")
    sign_in(page, scorenorm_server.url, scorenorm_server.key)
    assert_page_contains(page, "Start by creating a matcher")
    fill_field(page, "Matcher name", "face")
    click_button(page, "Create matcher")
    page.get_by_label("Drop a score file").set_input_files(score_files[0])
    click_button(page, "Check the file")
    click_button(page, "Register 7,000 scores")
    assert_page_contains(page, "Registered 7,000 scores from dev.csv")

    click_link(page, "Choose a threshold")
    page.get_by_label("Target").select_option("client-centered")
    fill_field(page, "Share of users", "90")
    click_button(page, "Preview")
    assert_page_contains(page, "Calibration 1: not active", "Modelled from the scores", "what was compared")
    click_button(page, "Activate this calibration")
    confirm_dialog(page, "Cancel")
    assert client.matcher("face")["active_calibration_id"] is None
    click_button(page, "Activate this calibration")
    confirm_dialog(page, "Activate")
    assert_page_contains(page, "Calibration 1: active")

    click_link(page, "Health")
    assert_page_contains(
        page, "Healthy", "90% of users rejected at most 5% of the time. Method", "Impostor scores5,000"
    )

    click_link(page, "Weak users")
    expect(page.locator("tbody tr").first).to_contain_text(XSS_PAYLOAD)
    expect(page.locator(".scatterlayer .point")).to_have_count(100)
    leftmost_box = min(
        (point.bounding_box() for point in page.locator(".scatterlayer .point").all()),
        key=lambda box: box["x"],
    )
    center = leftmost_box["x"] + leftmost_box["width"] / 2, leftmost_box["y"] + leftmost_box["height"] / 2
    page.mouse.move(*center)
    expect(page.locator(".hovertext")).to_contain_text(XSS_PAYLOAD)
    page.mouse.click(*center)

    expect(page.get_by_role("heading", name=XSS_PAYLOAD)).to_be_visible()
    assert_page_contains(page, "Enrolling again should help")

    assert scorenorm_server.key not in page.url
    assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0
    user_page_url = page.url
    page.reload()
    sign_in(page, user_page_url, scorenorm_server.key)
    expect(page.get_by_role("heading", name=XSS_PAYLOAD)).to_be_visible()


def test_fusion_can_be_created_activated_and_tried_in_the_demo(page):
    with running_server(command=["demo"]) as demo:
        sign_in(page, demo.url, demo.key)
        fill_field(page, "Fusion name", "either")
        for member in ("face", "voice"):
            page.get_by_role("checkbox", name=member).check()
        fill_field(page, "Use only each user's best", "1")
        click_button(page, "Create fusion")
        click_button(page, "Preview")
        assert_page_contains(
            page, "Against each matcher alone", "For voice,", "As usual if these are the user's best"
        )
        click_button(page, "Activate this calibration")
        confirm_dialog(page, "Activate")
        expect(page.get_by_role("heading", name=re.compile(r"\d: active"))).to_be_visible()
        click_link(page, "One user")
        fill_field(page, "User id", "user-1 ")
        click_button(page, "Look up")
        (best_matcher,) = demo.client.capture("either", "user-1")
        assert_page_contains(page, f"user-1 is best recognized by {best_matcher}.")
        page.get_by_label(best_matcher, exact=True).press_sequentially("0,95")
        click_button(page, "Try")
        assert_page_contains(page, f"Accepted. The scores {best_matcher} 0.95 together")


def test_html_report_renders_charts_without_a_server(page, score_files, tmp_path):
    assert run_cli("evaluate", *score_files, "--report", tmp_path / "report.html").returncode == 0
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".chart .scatterlayer .trace")).to_have_count(15)
    expect(page.get_by_role("cell", name=XSS_PAYLOAD)).to_be_visible()


def test_html_report_lists_its_files_and_the_cli_warnings(page, score_files, tmp_path):
    dev_file, eval_file = score_files
    eval_file.write_bytes(eval_file.read_bytes() + b"stranger,genuine,1\nuser-1,spoof,1\n")
    result = run_cli(
        "evaluate",
        dev_file,
        dev_file,
        dev_file,
        eval_file,
        "--by",
        "session",
        "--report",
        tmp_path / "report.html",
    )
    page.goto((tmp_path / "report.html").as_uri())
    assert all(warning in result.stderr for warning in ("the same scores", "1 trials of"))
    for expected_text in [
        *result.stderr.splitlines(),
        eval_file.name,
        "Made on",
        "1 row: attacks",
        "Composite DET of f-norm",
        "By session",
    ]:
        expect(page.locator("main")).to_contain_text(expected_text)


NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; location /some/prefix/ {{ proxy_pass {url}/; }} }}
}}
"""


@pytest.fixture
def proxy_url(scorenorm_server, tmp_path):
    if not shutil.which("nginx"):
        pytest.skip("nginx is not installed")
    port = find_free_port()
    (tmp_path / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, url=scorenorm_server.url))
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until((tmp_path / "nginx.pid").exists)
            yield f"http://127.0.0.1:{port}/some/prefix"
        finally:
            nginx.terminate()


def test_api_docs_and_console_work_offline_behind_a_path_prefix(page, scorenorm_server, proxy_url):
    page.goto(f"{proxy_url}/docs/")
    page.get_by_text("Check that the service can decide", exact=True).click()
    click_button(page, "Try it out")
    with page.expect_response(f"{proxy_url}/readyz") as response_info:
        click_button(page, "Execute")
    assert response_info.value.status == 200

    create_calibrated_matcher(scorenorm_server.client)
    sign_in(page, f"{proxy_url}/", scorenorm_server.key)
    click_link(page, "face")
    expect(page.locator(".figures")).to_contain_text("Impostor scores1")
