"""A program written against any release keeps working. The surface may grow, and nothing else."""

import json
from pathlib import Path

import pytest

import a2a_flask
from a2a_flask import Client, InvalidParamsError, Turn
from a2a_flask.protocol import TaskPushNotificationConfig
from a2a_flask.testing import connect
from tests.project.release.compatibility import breaks
from tests.project.release.surface import surface
from tests.support.receivers import Receiver

RECORDS = {path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*.json")}
SETTINGS = {name.split()[1] for r in RECORDS.values() for name in r if name.startswith("setting ")}


@pytest.mark.parametrize("version", sorted(RECORDS))
def test_names_parameters_settings_flags_extras_and_routes_remain(version):
    found = breaks(RECORDS[version], surface())
    assert not found, "\n".join(found)


@pytest.mark.parametrize("key", sorted(SETTINGS))
def test_a_setting_is_still_read_from_its_key(make_app, key):
    with pytest.raises(ValueError, match=key):
        make_app(**{key: object()})


def test_tasks_are_kept_in_the_instance_folder_by_default(make_app):
    app = make_app()
    with connect(app) as client:
        task = client.send("hello")
    with connect(make_app(A2A_DATABASE_URL=f"sqlite:///{app.instance_path}/a2a.db")) as client:
        assert client.get_task(task) == task


def test_webhooks_must_be_public_by_default(make_app, serve):
    webhook = TaskPushNotificationConfig(url=serve(Receiver()))
    with connect(make_app()) as client, pytest.raises(InvalidParamsError, match="url"):
        client.send("hello", webhook=webhook)


def test_changes_to_the_real_package_are_noticed(monkeypatch):
    monkeypatch.setattr(a2a_flask, "__all__", set(a2a_flask.__all__) - {"delegate"})
    monkeypatch.delattr(Turn, "checkpoint")
    monkeypatch.setattr(Client, "cancel", lambda self, renamed: None)
    broken = [line.partition(":")[0] for line in breaks(RECORDS["1.1.0"], surface())]
    assert broken == ["a2a_flask.Client.cancel", "a2a_flask.Turn.checkpoint", "a2a_flask.delegate"]


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("(a)", "(a, b=1, *rest, c=2, **more)"),
        ("(a)", "(a=None)"),
        ("(a, /)", "(renamed)"),
        ("(*, a=1, b=2)", "(*, b=2, a=1)"),
        ("(*, a=1)", "(a=1)"),
        ("(*rest, **more)", "(*others, a=1, **options)"),
        ("class", "(a=1)"),
    ],
)
def test_an_addition_is_no_break(then, now):
    assert breaks({"f": then}, {"f": now, "added": "()"}) == []


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("(a, b)", "(a)"),
        ("(a, b)", "(b, a)"),
        ("(a)", "(renamed)"),
        ("(a)", "(a, b)"),
        ("(a)", "(a, *, b)"),
        ("(a)", "(a, /)"),
        ("(a)", "(*, a)"),
        ("(a=1)", "(a)"),
        ("(a=1)", "(a=2)"),
        ("(a=1)", "(b=2, a=1)"),
        ("(*, a=None)", "(*, a=False)"),
        ("(*rest)", "(a=1, *rest)"),
        ("(*rest)", "()"),
        ("(**more)", "()"),
        ("(self)", "attribute"),
        ("by default 30", "by default 60"),
        ("switch", "value, by default None"),
    ],
)
def test_a_change_that_a_program_could_notice_is_a_break(then, now):
    assert breaks({"f": then}, {"f": now}) == [f"f: was {then}, is {now}"]
