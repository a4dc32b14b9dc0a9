"""Settings are checked when the blueprint is registered."""

import json
from dataclasses import fields
from pathlib import Path

import pytest
from flask import Flask

from a2a_flask import extras
from a2a_flask.settings import Settings
from tests.support.scripted import scripted_agent


def settings_of(**config):
    app = Flask("test")
    app.config.update(config)
    app.register_blueprint(scripted_agent().blueprint)
    return app.extensions["a2a_flask"].settings


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("A2A_DATABASE_URL", "oracle://me:hunter2@db/x"),
        ("A2A_DATABASE_URL", 5),
        ("A2A_DATABASE_URL", ""),
        ("A2A_PUBLIC_URL", "example.com"),
        ("A2A_VERSIONS", ["2.0"]),
        ("A2A_VERSIONS", []),
        ("A2A_RUNNER", "rq"),
        ("A2A_LEASE_SECONDS", 0),
        ("A2A_LEASE_SECONDS", True),
        ("A2A_LEASE_SECONDS", float("nan")),
        ("A2A_DRAIN_SECONDS", -1),
        ("A2A_TURN_TIMEOUT", "1h"),
        ("A2A_MAX_RUNNING", 1.5),
        ("A2A_PUSH_ALLOW", ["10.0.0.0/33"]),
        ("A2A_PUSH_ALLOW", ["https://example.com"]),
        ("A2A_PUSH_KEYS", ["hunter2"]),
        ("A2A_PUSH_KEYS", f"['{'hunter2' * 5}']"),
        ("A2A_SIGNING_KEYS", ["hunter2"]),
        ("A2A_OPEN_TASK_LIST", "perhaps"),
    ],
)
def test_a_bad_value_names_its_key_and_no_secret(key, value):
    with pytest.raises(ValueError, match=key) as refusal:
        settings_of(**{key: value})
    assert "hunter2" not in str(refusal.value)


def test_values_may_be_strings_from_the_environment():
    settings = settings_of(
        A2A_LEASE_SECONDS="2.5",
        A2A_MAX_RUNNING="7",
        A2A_OPEN_TASK_LIST="false",
        A2A_VERSIONS=1.0,
        A2A_PUSH_ALLOW="10.0.0.0/8, hooks.test",
        A2A_PUBLIC_URL="https://example.com/app/",
        A2A_RETENTION_DAYS="",
    )
    assert (settings.lease_seconds, settings.max_running, settings.max_backlog) == (2.5, 7, 70)
    assert (settings.open_task_list, settings.versions) == (False, ("1.0",))
    assert (settings.public_url, settings.retention_days) == ("https://example.com/app", None)
    assert settings.push_allow.might_allow("10.9.9.9")
    assert not settings_of(A2A_PUSH_ALLOW="").push_allow


def test_a_variables_json_is_read_though_flask_has_not_parsed_it():
    keys = ["a" * 32, "b" * 32]
    settings = settings_of(A2A_PUSH_KEYS=json.dumps(keys), A2A_GRPC_URL='{"Scripted": "[::1]:1"}')
    assert (settings.push_keys, settings.grpc_url) == (tuple(keys), {"Scripted": "[::1]:1"})
    assert settings_of(A2A_GRPC_URL="[::1]:1").grpc_url == "[::1]:1"


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("A2A_DATABASE_URI", "A2A_DATABASE_URL"),
        ("A2A_DATABSE_URL", "A2A_DATABASE_URL"),
        ("A2A_DB", "A2A_DATABASE_URL"),
        ("A2A_REDIS_URL", "A2A_DATABASE_URL"),
        ("a2a_database_url", "A2A_DATABASE_URL"),
        ("FLASK_A2A_DATABASE_URL", "A2A_DATABASE_URL"),
        ("A2A_FILES_DIR", "A2A_FILES_URL"),
        ("A2A_RETENTION_DAY", "A2A_RETENTION_DAYS"),
    ],
)
def test_a_near_miss_is_refused(key, meant):
    with pytest.raises(ValueError, match=f"{key} is not a setting. Name it {meant}"):
        settings_of(**{key: "memory://"})


def test_other_keys_are_the_apps_own():
    own = dict.fromkeys(["A2A_TOKEN", "A2A_AGENT_URL", "A2A_PUBLIC_KEY", "A2A_REDIS_URL"], "x")
    assert settings_of(A2A_DATABASE_URL="memory://", **own).database_url.kind == "memory"


@pytest.mark.parametrize("variable", ["A2A_DATABASE_URL", "FLASK_A2A_DATABASE_URL"])
def test_a_database_in_the_environment_that_the_app_never_read_is_refused(monkeypatch, variable):
    monkeypatch.setenv(variable, "sqlite:////var/lib/a2a.db")
    with pytest.raises(ValueError, match="from_prefixed_env"):
        settings_of()
    settings_of(A2A_DATABASE_URL="memory://")


@pytest.mark.parametrize(
    ("key", "value", "extra"),
    [
        ("A2A_RUNNER", "celery", "celery"),
        ("A2A_PUSH_KEYS", "k" * 32, "encryption"),
        ("A2A_SIGNING_KEYS", [{}], "signing"),
    ],
)
def test_a_missing_package_names_the_extra(monkeypatch, key, value, extra):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=f"{key}.*'{extra}' extra"):
        settings_of(**{key: value})


def test_every_setting_is_in_the_reference():
    reference = Path(__file__).parents[1].joinpath("docs/reference.md").read_text()
    keys = [f"A2A_{member.name.upper()}" for member in fields(Settings)]
    assert [key for key in keys if f"| `{key}`" not in reference] == []
