"""Drives the console with clicks and keystrokes, as an admin would."""

import re

from playwright.sync_api import expect

from tests.support.processes import wait_until

XSS_PAYLOAD = "<img src=x onerror=alert(1)></script><b>&amp;"
# API terms that the console must replace with its own labels.
JARGON = re.compile(
    r"/v1/|\?\w+=|\b(llr|guard|FMR|FNMR|auto|null|undefined|NaN|max_\w+|\w+_(column|pattern))\b|γ|--\w"
)
expect.set_options(timeout=30_000)


def sign_in(page, url, key):
    """Load `url`, and submit `key` in the sign-in form."""
    page.goto(url)
    page.get_by_label("Admin key").fill(key)
    page.keyboard.press("Enter")


def wait_for_idle(page):
    """Wait until no element is marked as busy."""
    expect(page.locator("[aria-busy]")).to_have_count(0)


def open_page(page, path):
    """Navigate to the console's `path` without a reload, which would discard the admin key."""
    script = """(hash) => {
        history.pushState(null, "", hash);
        dispatchEvent(new Event("hashchange"));
    }"""
    page.evaluate(script, f"#/{path}")
    wait_for_idle(page)


def fill_field(page, label, text):
    """Clear the field with `label`, and type `text` one key at a time."""
    field = page.get_by_label(label)
    field.fill("")
    field.press_sequentially(text)


def click_button(page, name):
    """Click the first button named exactly `name`."""
    page.get_by_role("button", name=name, exact=True).first.click()


def click_link(page, name):
    """Click the first link named exactly `name`."""
    page.get_by_role("link", name=name, exact=True).first.click()


def confirm_dialog(page, name):
    """Click the button `name` in the open dialog."""
    page.get_by_role("dialog").get_by_role("button", name=name).click()


def assert_page_contains(page, *texts):
    """Wait until the page's main element contains each of `texts`."""
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)


def select_file(page, content, name="scores.csv", label="Drop a score file"):
    """Select a file with `content` in the file input with `label`."""
    page.get_by_label(label).set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})


def intercept_requests(page, pattern, method="GET"):
    """Return a list that collects the routes of matching requests, which the test continues or aborts."""
    pending_routes = []

    def handle_route(route):
        if route.request.method == method:
            pending_routes.append(route)
        else:
            route.fallback()

    page.route(pattern, handle_route)
    return pending_routes


def wait_for_request(page, pending_routes):
    """Wait for an intercepted request, then remove its route from `pending_routes` and return it."""

    def has_pending_route():
        page.wait_for_timeout(20)  # Playwright runs route handlers only during one of its own calls.
        return bool(pending_routes)

    wait_until(has_pending_route)
    return pending_routes.pop(0)
