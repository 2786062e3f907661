"""Fixtures for databases, servers, matchers and the browser."""

import os
import re
import shutil
import uuid

import pytest
from playwright.sync_api import sync_playwright

from scorenorm.testing import running_server
from tests.support.browser import sign_in, wait_for_idle
from tests.support.http import HttpSession
from tests.support.postgres import find_binaries, start_postgres
from tests.support.scores import FIXED_TARGET, ONE_PERCENT_TARGET, make_score_rows, register_synthetic_scores

DATABASE_BACKENDS = ["sqlite", "postgresql"]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the stress tests at full length")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped test as failed in CI."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Tests must not be skipped in CI: {report.longrepr[-1]}"
    return report


@pytest.fixture
def is_long_run(request):
    """Whether `--long` was passed, which runs the stress tests at full length."""
    return request.config.getoption("--long")


@pytest.fixture(scope="session")
def postgres():
    """A temporary PostgreSQL instance that tests share."""
    if not find_binaries():
        pytest.skip("PostgreSQL's binaries are not installed, so only SQLite is tested")
    with start_postgres() as instance:
        yield instance


@pytest.fixture(params=DATABASE_BACKENDS)
def database_url(request, tmp_path):
    """The URL of a new, empty database, on each backend."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture(scope="session")
def sqlite_server():
    """The shared server on SQLite."""
    with running_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql_server(postgres):
    """The shared server on PostgreSQL."""
    with running_server({"SCORENORM_DATABASE_URL": postgres.create_database()}) as server:
        yield server


@pytest.fixture(scope="session", params=DATABASE_BACKENDS)
def server(request):
    """A real server that tests share, on each database. Each test uses matchers with unique names.

    pytest tears a parametrized fixture down whenever its parameter changes, so the processes belong to
    `sqlite_server` and `postgresql_server`.
    """
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture(scope="session")
def api(server):
    """A plain HTTP session with the shared server's admin key."""
    with HttpSession(server.url, server.key) as session:
        yield session


@pytest.fixture
def client(server):
    """The typed client of the shared server."""
    return server.client


@pytest.fixture
def name():
    """A unique name for a matcher or fusion."""
    return f"m{uuid.uuid4().hex[:12]}"


@pytest.fixture
def matcher(client, name):
    """The name of a new matcher that has no scores."""
    client.put_matcher(name, "higher")
    return name


@pytest.fixture
def calibrated_matcher(client, matcher):
    """The name of a matcher whose default policy accepts alice and bob at scores above 0.5."""
    client.register(matcher, make_score_rows("alice", [1], [0]) + make_score_rows("bob", [1], [0]))
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    return matcher


@pytest.fixture
def calibrated_fusion(client, name):
    """The name of a calibrated fusion of two synthetic matchers, `{name}a` and `{name}b`."""
    for seed, member in enumerate((f"{name}a", f"{name}b")):
        client.put_matcher(member, "higher")
        register_synthetic_scores(client, member, users=30, seed=seed)
    client.put_fusion(name, [f"{name}a", f"{name}b"])
    client.calibrate(name, ONE_PERCENT_TARGET, kind="fusion", activate=True)
    return name


@pytest.fixture(scope="module")
def chromium():
    """A Chromium browser.

    The scope is the module, because Playwright's thread can't start another event loop while Playwright runs.
    """
    # The headless shell takes about 40% less CPU time than the full browser.
    path = os.environ.get("CHROMIUM") or shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not path:
        pytest.skip("Chromium is not installed, so the console is not tested")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(chromium):
    """A browser page. A script error, an injected script or a request to another host fails the test."""
    page = chromium.new_page(has_touch=True)
    errors = []

    def record_console_error(message):
        # Chromium logs every failed request, and tests cause those on purpose.
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    def block_external_request(route):
        errors.append(route.request.url)
        route.abort()

    page.on("console", record_console_error)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: errors.append("an injected script opened a dialog"))
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), block_external_request)
    yield page
    page.context.close()
    assert errors == []


@pytest.fixture
def console(page, server):
    """A page that is signed in to the shared server's console."""
    sign_in(page, f"{server.url}/console#/keys", server.key)
    page.get_by_text("All keys").wait_for()
    wait_for_idle(page)
    return page
