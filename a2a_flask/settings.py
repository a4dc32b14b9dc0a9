"""The ``A2A_*`` keys of Flask's config, and the marshmallow schema that loads them."""

import dataclasses
import difflib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, replace
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote, urlsplit

from marshmallow import EXCLUDE, Schema, ValidationError, fields, validate, validates_schema
from marshmallow.fields import Field

from .extras import require
from .protocol.operations import LEGACY_VERSION, VERSION, minor_version
from .protocol.signing import Jwk, check_signing_key
from .store.address import Address
from .webhooks.addresses import AddressPolicy


class Flag(fields.Boolean):
    def __init__(self) -> None:
        super().__init__(error_messages={"invalid": "must be true or false"})


class Amount(fields.Float):
    """A number above zero or, with ``zero``, from zero."""

    def __init__(self, *, zero: bool = False) -> None:
        bound = "must not be negative" if zero else "must be above zero"
        super().__init__(
            validate=validate.Range(0, min_inclusive=zero, error=bound),
            error_messages=dict.fromkeys(("invalid", "special", "too_large"), "must be a number"),
        )


class Count(Amount):
    """A whole amount. It may be written as a float, such as ``1e6``."""

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> int:
        number = super()._deserialize(value, attr, data, **kwargs)
        if not number.is_integer():
            raise ValidationError("must be a whole number")
        return int(number)


class Parsed(fields.Field[Any]):
    """A value that one of the functions below reads, or refuses with ``ValueError``."""

    def __init__(self, parse: Callable[[Any], Any]) -> None:
        super().__init__()
        self._parse = parse

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            raise ValidationError(str(error)) from None
        except ImportError as error:
            raise ImportError(f"{self.data_key}: {error}") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string")
    return value.strip()


def _structured(value: Any) -> Any:
    """``from_prefixed_env`` parses a variable's JSON; ``os.environ`` leaves that to us."""
    if not (isinstance(value, str) and re.match(r'\s*[\[{]\s*["\'{\]]', value)):
        return value
    try:
        return json.loads(value)
    except ValueError:
        raise ValueError("looks like JSON, but is not valid JSON") from None


def _items(value: Any) -> list[Any]:
    """A list, or one item, or the comma-separated string that an environment variable gives."""
    value = _structured(value)
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, (list, tuple, set)) else [value]


def database_url(value: Any) -> Address:
    return Address.parse(_text(value))


def files_url(value: Any) -> str:
    """A folder's absolute path, or an fsspec URL. Its driver is not imported before any fork."""
    address = _text(os.fspath(value) if isinstance(value, os.PathLike) else value)
    protocol, is_url, rest = address.partition("://")
    if not is_url or protocol == "file":
        return os.path.abspath(os.path.expanduser(unquote(rest) if is_url else address))
    import fsspec

    if protocol in ("s3", "s3a"):
        require("s3", "s3fs")
    protocol, writable = (
        protocol.rpartition("::")[2],
        {*fsspec.available_protocols(), *fsspec.registry},
    )
    if protocol not in writable - {"http", "https"} or not rest:
        raise ValueError("must be a folder, or an fsspec address such as s3://bucket/prefix")
    return address


def public_url(value: Any) -> str:
    parts = urlsplit(_text(value))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.username:
        raise ValueError("must be a URL such as https://example.com or https://example.com/app")
    return parts.geturl().rstrip("/")


def path(value: Any) -> str:
    if not re.fullmatch(r"(/[\w.~-]+)+/?", text := _text(value), re.ASCII):
        raise ValueError("must be a path such as /ready or /internal/metrics")
    return text


def metrics_path(value: Any) -> str:
    require("metrics", "prometheus_client")
    return path(value)


def grpc_urls(value: Any) -> str | dict[str, str]:
    """The first agent's address, or an address for each agent's id."""
    if isinstance(value := _structured(value), Mapping):
        return {agent: _grpc_url(url) for agent, url in value.items()}
    return _grpc_url(value)


def _grpc_url(value: Any) -> str:
    url = _text(value)
    if not urlsplit(url if "://" in url else f"//{url}").hostname:
        raise ValueError("must be an address such as example.com:443 or https://example.com")
    return url


def versions(value: Any) -> tuple[str, ...]:
    versions = {minor_version(str(float(v) if v == 1 else v)) for v in _items(value)}
    if VERSION not in versions or versions - {VERSION, LEGACY_VERSION}:
        raise ValueError(f'must be ["{VERSION}"] or ["{VERSION}", "{LEGACY_VERSION}"]')
    return tuple(sorted(versions, reverse=True))


def runner(value: Any) -> str:
    if value not in ("local", "celery"):
        raise ValueError('must be "local" or "celery"')
    if value == "celery":
        require("celery", "celery")
    return str(value)


def push_allow(value: Any) -> AddressPolicy:
    return AddressPolicy(map(_text, _items(value)))


def push_keys(value: Any) -> tuple[str, ...]:
    require("encryption", "cryptography")
    keys = tuple(map(_text, _items(value)))
    if any(len(key) < 32 for key in keys):
        raise ValueError("must be random strings of at least 32 characters")
    return keys


def signing_keys(value: Any) -> tuple[Jwk, ...]:
    return tuple(map(check_signing_key, _items(value)))


#: An empty variable is unset, but for these, where the default would be a dangerous guess.
_EMPTY_COUNTS: Final = ("A2A_DATABASE_URL", "A2A_PUSH_ALLOW")
#: The settings that say where data goes, and other names that people give them.
PLACES: Final = {
    "A2A_DATABASE_URL": "DATABASE|DB|(TASK_)?STORE|SQLITE|POSTGRES(QL)?|MYSQL|MARIADB|REDIS",
    "A2A_FILES_URL": "FILES?(_STORE|_STORAGE)?",
}


def _setting(kind: Field[Any], default: Any = MISSING) -> Any:
    return field(default=default, metadata={"field": kind})


@dataclass(frozen=True, repr=False)
class Settings:
    """An app's settings. Each is the config key of its name, in capitals, after ``A2A_``."""

    database_url: Address = _setting(Parsed(database_url))
    files_url: str = _setting(Parsed(files_url))
    max_backlog: int = _setting(Count(zero=True))
    console: bool | None = _setting(Flag(), None)
    auto_migrate: bool = _setting(Flag(), True)
    public_url: str | None = _setting(Parsed(public_url), None)
    health_path: str | None = _setting(Parsed(path), None)
    metrics_path: str | None = _setting(Parsed(metrics_path), None)
    grpc_url: str | dict[str, str] | None = _setting(Parsed(grpc_urls), None)
    versions: tuple[str, ...] = _setting(Parsed(versions), (VERSION, LEGACY_VERSION))
    runner: str = _setting(Parsed(runner), "local")
    lease_seconds: float = _setting(Amount(), 30)
    drain_seconds: float = _setting(Amount(zero=True), 25)
    turn_timeout: float = _setting(Amount(), 3600)
    keepalive_seconds: float = _setting(Amount(), 4)
    resume_seconds: float = _setting(Amount(zero=True), 3600)
    retention_days: float | None = _setting(Amount(), None)
    pause_days: float | None = _setting(Amount(), None)
    max_open_per_caller: int | None = _setting(Count(), None)
    file_link_seconds: float = _setting(Amount(zero=True), 86_400)
    max_body_bytes: int = _setting(Count(), 10 * 1024 * 1024)
    max_running: int = _setting(Count(), 500)
    max_streams: int = _setting(Count(), 900)
    open_task_list: bool = _setting(Flag(), False)
    dedupe_messages: bool = _setting(Flag(), False)
    whole_last_chunk: bool | None = _setting(Flag(), None)
    push_allow: AddressPolicy = _setting(Parsed(push_allow), AddressPolicy(["public"]))
    push_keys: tuple[str, ...] = _setting(Parsed(push_keys), ())
    signing_keys: tuple[Jwk, ...] = _setting(Parsed(signing_keys), ())

    @classmethod
    def from_config(cls, config: Mapping[str, Any], instance_path: str) -> "Settings":
        """Raises ``ValueError``, or ``ImportError`` for a missing extra, naming each bad key."""
        schema = SettingsSchema()
        known = [str(each.data_key) for each in schema.fields.values()]
        given = {key: config[key] for key in known if config.get(key) is not None}
        _refuse_near_misses(config, known)
        try:
            values = schema.load({k: v for k, v in given.items() if v != "" or k in _EMPTY_COUNTS})
        except ValidationError as error:
            problems = (f"{key}: {' '.join(texts)}" for key, texts in error.messages_dict.items())
            raise ValueError("; ".join(problems)) from None
        address = values.get("database_url", Address("sqlite", str(Path(instance_path, "a2a.db"))))
        try:
            values["database_url"] = anchored(address, instance_path)
        except ValueError as error:
            raise ValueError(f"A2A_DATABASE_URL: {error}.") from None
        values.setdefault("files_url", str(Path(instance_path, "a2a-files")))
        values.setdefault("max_backlog", 10 * values.get("max_running", cls.max_running))
        return cls(**values)


def anchored(address: Address, instance_path: str) -> Address:
    """Put a relative SQLite file in the instance folder, wherever the process was started."""
    if address.kind != "sqlite" or os.path.isabs(address.database):
        return address
    path = Path(instance_path, address.database)
    for folder in (Path.cwd(), Path(instance_path).parent):
        other = folder / address.database
        if other.exists() and other.resolve() != path.resolve():
            raise ValueError(
                f"is relative, so it means {path}, but there is a file at {other}. To use that "
                f"one, write sqlite:///{other}"
            )
    return replace(address, database=str(path))


def _refuse_near_misses(config: Mapping[str, Any], known: list[str]) -> None:
    """Other keys that begin with ``A2A_`` are the app's own."""
    unset = [place for place in PLACES if config.get(place) is None]

    def meant_by(key: str) -> list[str]:
        if not (key := key.upper().removeprefix("FLASK_")).startswith("A2A_"):
            return []
        suffix = "(_(UR[LI]|DSN|PATH|FILE|DIR|FOLDER))?"
        aliased = [place for place in unset if re.fullmatch(f"A2A_({PLACES[place]}){suffix}", key)]
        return aliased or difflib.get_close_matches(key, known, 1, 0.85)

    for key in config.keys() - known:
        for meant in meant_by(str(key)):
            raise ValueError(f"{key} is not a setting. Name it {meant}, or less like that.")
    for variable, value in os.environ.items():
        for meant in meant_by(variable):
            if value and meant in unset and re.match("(FLASK_)?A2A_(DATABASE|FILES)", variable):
                raise ValueError(
                    f"The environment has {variable}, but the app's config has no {meant}. Set "
                    f"FLASK_{meant}, and call app.config.from_prefixed_env() before you register "
                    "the blueprint."
                )


class _Rules(Schema):
    """What the settings must satisfy together."""

    class Meta:
        unknown = EXCLUDE

    def on_bind_field(self, field_name: str, field_obj: Field[Any]) -> None:
        field_obj.data_key = f"A2A_{field_name.upper()}"

    @validates_schema
    def _agree(self, values: dict[str, Any], **_: object) -> None:
        if values.get("signing_keys") and not values.get("public_url"):
            raise ValidationError(
                "needs A2A_PUBLIC_URL, or the agent would sign whatever address a request's Host "
                "header named.",
                "signing_keys",
            )
        in_memory = "database_url" in values and values["database_url"].kind == "memory"
        if in_memory and values.get("runner") == "celery":
            raise ValidationError(
                "Celery workers cannot share memory://. Set A2A_DATABASE_URL.", "runner"
            )


SettingsSchema: Final = _Rules.from_dict(
    {member.name: member.metadata["field"] for member in dataclasses.fields(Settings)},
    name="SettingsSchema",
)
