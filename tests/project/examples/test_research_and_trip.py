import re

import pytest

from a2a_flask import TaskState
from a2a_flask.testing import connect, pass_time
from examples import research, trip


def test_research_quotes_the_manual(call):
    summary, *quotes = call("examples.research:app").send("Webhook").text.splitlines()
    assert re.fullmatch(rf"\d+ of {len(research.list_pages())} pages mention Webhook\.", summary)
    assert len(quotes) == 3
    for page, line in (quote.split(": ", 1) for quote in quotes):
        assert "webhook" in line.lower()
        assert line in (research.LIBRARY / page).read_text("utf-8")


def test_research_goes_on_without_a_page_that_cannot_be_read(make_app, monkeypatch, tmp_path):
    monkeypatch.setattr(research, "LIBRARY", tmp_path)
    pages = {"a": b"Tea.", "b": b"Green tea.\nBlack tea.", "c": b"Coffee.", "d": b"\xff"}
    for name, content in pages.items():
        (tmp_path / f"{name}.md").write_bytes(content)
    with connect(make_app(research.agent)) as client:
        assert client.send("tea").text.splitlines() == [
            "2 of 4 pages mention tea.",
            "b.md: Green tea.",
            "a.md: Tea.",
            "d.md could not be read.",
        ]


@pytest.mark.parametrize(
    ("city", "then", "state", "reserved", "released"),
    [
        ("Oslo", "yes", TaskState.COMPLETED, 2, 0),
        ("Oslo", "no", TaskState.REJECTED, 2, 2),
        ("Oslo", "cancel", TaskState.CANCELED, 2, 2),
        ("Oslo", None, TaskState.REJECTED, 2, 2),
        ("Rome", None, TaskState.FAILED, 1, 1),
    ],
)
def test_a_trip_is_confirmed_or_undone(make_app, capsys, city, then, state, reserved, released):
    with connect(app := make_app(trip.agent)) as client:
        task = client.send(city)
        if then:
            client.cancel(task) if then == "cancel" else client.send(then, task=task)
        pass_time(app, 16 * 60)
        assert client.get_task(task).state is state
    output = capsys.readouterr().out
    references = re.findall(r"reserved (.*)", output)
    assert len(references) == reserved
    assert re.findall(r"released (.*)", output) == references[::-1][:released]
