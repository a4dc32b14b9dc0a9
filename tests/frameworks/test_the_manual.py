"""The code of ``docs/frameworks.md``."""

import re

import pytest

from a2a_flask import Agent, TaskState
from a2a_flask.testing import connect, pass_time, shutdown
from tests.support.servers import ROOT

from .model import call, script

PAGE = (ROOT / "docs/frameworks.md").read_text()
CODE = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


@pytest.fixture
def page(model, make_app, serve, stack, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    names, code = {"__name__": "desk"}, CODE.replace("http://localhost:8000", serve(make_app()))
    with monkeypatch.context() as for_the_desk:
        for_the_desk.setenv("FLASK_A2A_DATABASE_URL", "memory://")
        exec(code, names)
    stack.callback(shutdown, names["app"])
    return names


def test_the_desk_asks_its_caller_and_an_expert(page):
    client = connect(page["app"])
    task = client.send(script([call("refund", order="B-42"), call("ask_expert", question="Hi")]))
    assert client.send("yes", task=task).text.endswith("[Refunded B-42] [Hi]")


def test_a_manager_approves_and_the_answer_is_sent_once(page, model, make_app, capsys):
    app = make_app(page["managed"], A2A_DATABASE_URL="memory://")
    client = connect(app)
    task = client.send(text := script([call("refund", order="B-42")]), wait=False)
    pass_time(app, 0)
    assert client.get_task(task).state is TaskState.WORKING
    with app.app_context():
        page["managed"].tasks.wake(*capsys.readouterr().out.split()[:2], True)

    assert client.wait(task).text == model.answers[text][-1] == capsys.readouterr().out.strip()
    assert model.answers[text][-1].endswith("[Refunded B-42]")


def test_an_adapter_of_ones_own_remembers(page, model, make_app):
    client = connect(make_app(page["chat"], A2A_DATABASE_URL="memory://"))
    first = client.send(script())
    assert [client.send(text := script(), context_id=first.context_id).text] == model.answers[text]
    assert first.text in model.seen(text)


def test_the_readmes_agent_answers(model, make_app, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    exec(blocks[1], names := {"Agent": Agent})
    client = connect(make_app(names["desk"], A2A_DATABASE_URL="memory://"))
    assert [client.send(text := script()).text] == model.answers[text]
