import re

import pytest
import requests

from a2a_flask import Client
from a2a_flask.protocol import UnauthenticatedError
from a2a_flask.testing import shutdown
from examples.existing_app import create_app

ANSWER = "You are demo, on the free plan."
LOGIN = {"name": "demo", "password": "demo"}


@pytest.fixture
def url(monkeypatch, stack, serve):
    monkeypatch.setenv("FLASK_SECRET_KEY", "only for this test")
    monkeypatch.setenv("FLASK_A2A_DATABASE_URL", "memory://")
    app = create_app()
    stack.callback(shutdown, app)
    return serve(app)


@pytest.fixture
def browser():
    with requests.Session() as session:
        yield session


def log_in(browser, url, **fields):
    csrf_token = re.search(r'name="csrf_token" value="(.+?)"', browser.get(url).text)[1]
    return browser.post(f"{url}/login", {**LOGIN, "csrf_token": csrf_token, **fields})


def test_the_token_and_the_login_cookie_are_the_same_caller(url, browser):
    token = re.search("<code>(.+)</code>", log_in(browser, url).text)[1]
    with Client(url, token=token) as program, Client(url, session=browser) as page:
        task = program.send("Who am I?")
        assert task.text == page.send("Who am I?").text == ANSWER
        assert page.get_task(task).id == task.id


def test_a_wrong_password_or_token_is_refused(url, browser):
    assert log_in(browser, url, password="wrong").status_code == 401
    for credential in [{}, {"session": browser}, {"token": "made.up.token"}]:
        with Client(url, **credential) as client, pytest.raises(UnauthenticatedError):
            client.send("Who am I?")


def test_the_apps_own_forms_still_need_a_csrf_token(url):
    response = requests.post(f"{url}/login", LOGIN)
    assert response.status_code == 400
    assert "CSRF" in response.text


def test_a_form_cannot_use_the_login_cookie_to_start_a_task(url, browser):
    log_in(browser, url)
    body = '{"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hi"}]}}'

    def post_as(content_type):
        return browser.post(
            f"{url}/agent/message:send", body, headers={"Content-Type": content_type}
        )

    assert not post_as("text/plain").ok
    with Client(url, session=browser) as client:
        assert list(client.list_tasks()) == []
    assert ANSWER in post_as("application/json").text
