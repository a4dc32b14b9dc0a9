"""The console in headless Chromium, against real servers. Its tests share one tab."""

import shutil

import pytest
from flask import Flask
from playwright.sync_api import expect, sync_playwright

from a2a_flask import Bearer
from a2a_flask.testing import shutdown
from tests.server.console.clerk import CLERK
from tests.support.databases import missing
from tests.support.mimic import mimic
from tests.support.servers import serving

#: The shell is the same engine with no browser around it, and takes far less time.
BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser"]
DESKTOP = {"width": 1280, "height": 720}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def app():
    """The mimic; at /guarded another, for the tokens ann and bob; and at /clerk one with forms."""
    guarded = mimic("Guarded")
    guarded.authenticate(Bearer())(lambda token: token if token in ("ann", "bob") else None)
    app = Flask("console")
    app.config.update(A2A_DATABASE_URL="memory://", A2A_CONSOLE=True, A2A_DRAIN_SECONDS=0)
    for prefix, agent in ((None, mimic()), ("/guarded", guarded), ("/clerk", CLERK)):
        app.register_blueprint(agent.blueprint, url_prefix=prefix)
    yield app
    shutdown(app)


@pytest.fixture(scope="package")
def url(app):
    with serving(app) as address:
        yield address


@pytest.fixture(scope="package")
def tab(pytestconfig):
    """A tab, and what went wrong in it: uncaught errors, dialogs and breaches of the policy."""
    if pytestconfig.getoption("quick"):
        # Playwright would start its process in a greenlet, where a skip ends no test.
        pytest.skip("needs a browser")
    if not (chromium := next(filter(None, map(shutil.which, BROWSERS)), None)):
        missing("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        # Every page is ours, so one process may draw them all.
        frugal = ["--disable-site-isolation-trials", "--disable-features=RenderDocument"]
        browser = playwright.chromium.launch(executable_path=chromium, args=frugal)
        context = browser.new_context(
            viewport=DESKTOP, locale="en-GB", timezone_id="Europe/Oslo", reduced_motion="reduce"
        )
        page, trouble = context.new_page(), []
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Policy" in line.text and trouble.append(line.text))
        yield page, trouble


@pytest.fixture
def page(tab):
    page, trouble = tab
    trouble.clear()
    yield page
    page.unroute_all(behavior="ignoreErrors")
    page.evaluate("location.host && sessionStorage.clear()")
    page.goto("about:blank")
    page.set_viewport_size(DESKTOP)
    assert trouble == []


@pytest.fixture
def requests_made(page):
    made = []

    def note(request):
        made.append(request)

    page.on("request", note)
    yield made
    page.remove_listener("request", note)


@pytest.fixture
def console(page, url):
    page.goto(f"{url}/console")
    return page


@pytest.fixture
def console_of(page, serve, make_app):
    def open_console(agent, **config):
        address = serve(make_app(agent, A2A_CONSOLE=True, A2A_DATABASE_URL="memory://", **config))
        page.goto(f"{address}/console")
        return address

    return open_console
