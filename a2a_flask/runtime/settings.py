"""The ``A2A_*`` keys of Flask's config, checked."""

import difflib
import json
import logging
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from marshmallow import ValidationError
from marshmallow import fields as parsers

from ..extras import require
from ..protocol.operations import LEGACY_VERSION, VERSION, minor_version
from ..protocol.signing import Jwk, check_signing_key
from ..store.address import Address
from .webhooks.addresses import AddressPolicy

logger = logging.getLogger("a2a_flask")

_EMPTY_COUNTS = ("A2A_DATABASE_URL", "A2A_PUSH_ALLOW")


def _positive(value: Any) -> float:
    number = _at_least_zero(value)
    if not number:
        raise ValueError("must be above zero")
    return number


def _at_least_zero(value: Any) -> float:
    try:
        number: float = parsers.Float().deserialize(value)
    except ValidationError:
        raise ValueError("must be a number") from None
    if number < 0:
        raise ValueError("must not be negative")
    return number


def _whole(parse: Callable[[Any], float]) -> Callable[[Any], int]:
    def parse_whole(value: Any) -> int:
        number = parse(value)
        if number != math.floor(number):
            raise ValueError("must be a whole number")
        return int(number)

    return parse_whole


def _flag(value: Any) -> bool:
    try:
        return bool(parsers.Boolean().deserialize(value))
    except ValidationError:
        raise ValueError("must be true or false") from None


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


def _public_url(value: Any) -> str:
    parts = urlsplit(_text(value))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.username:
        raise ValueError("must be a URL such as https://example.com or https://example.com/app")
    return parts.geturl().rstrip("/")


def _grpc_urls(value: Any) -> str | dict[str, str]:
    """The first agent's address, or an address for each agent's id."""
    if isinstance(value := _structured(value), Mapping):
        return {agent: _grpc_url(url) for agent, url in value.items()}
    return _grpc_url(value)


def _grpc_url(value: Any) -> str:
    url = _text(value)
    if not urlsplit(url if "://" in url else f"//{url}").hostname:
        raise ValueError("must be an address such as example.com:443 or https://example.com")
    return url


def _versions(value: Any) -> tuple[str, ...]:
    versions = {minor_version(str(float(v) if v == 1 else v)) for v in _items(value)}
    if VERSION not in versions or versions - {VERSION, LEGACY_VERSION}:
        raise ValueError(f'must be ["{VERSION}"] or ["{VERSION}", "{LEGACY_VERSION}"]')
    return tuple(sorted(versions, reverse=True))


def _runner(value: Any) -> str:
    if value not in ("local", "celery"):
        raise ValueError('must be "local" or "celery"')
    if value == "celery":
        require("celery", "celery")
    return str(value)


def _push_keys(value: Any) -> tuple[str, ...]:
    require("encryption", "cryptography")
    keys = tuple(map(_text, _items(value)))
    if any(len(key) < 32 for key in keys):
        raise ValueError("must be random strings of at least 32 characters")
    return keys


def _signing_keys(value: Any) -> tuple[Jwk, ...]:
    return tuple(map(check_signing_key, _items(value)))


def _setting(default: Any, parse: Callable[[Any], Any]) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True, repr=False)
class Settings:
    """Each field is the config key of its name, in capitals, after ``A2A_``."""

    database_url: Address = field(metadata={"parse": lambda url: Address.parse(_text(url))})
    max_backlog: int = field(metadata={"parse": _whole(_at_least_zero)})
    console: bool | None = _setting(None, _flag)
    auto_migrate: bool = _setting(True, _flag)
    public_url: str | None = _setting(None, _public_url)
    grpc_url: str | dict[str, str] | None = _setting(None, _grpc_urls)
    versions: tuple[str, ...] = _setting((VERSION, LEGACY_VERSION), _versions)
    runner: str = _setting("local", _runner)
    lease_seconds: float = _setting(30, _positive)
    drain_seconds: float = _setting(25, _at_least_zero)
    turn_timeout: float = _setting(3600, _positive)
    keepalive_seconds: float = _setting(4, _positive)
    resume_seconds: float = _setting(3600, _at_least_zero)
    retention_days: float | None = _setting(None, _positive)
    max_body_bytes: int = _setting(10 * 1024 * 1024, _whole(_positive))
    max_running: int = _setting(500, _whole(_positive))
    max_streams: int = _setting(900, _whole(_positive))
    open_task_list: bool = _setting(False, _flag)
    dedupe_messages: bool = _setting(False, _flag)
    push_allow: AddressPolicy = _setting(
        AddressPolicy(["public"]), lambda rules: AddressPolicy(map(_text, _items(rules)))
    )
    push_keys: tuple[str, ...] = _setting((), _push_keys)
    signing_keys: tuple[Jwk, ...] = _setting((), _signing_keys)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], instance_path: str) -> "Settings":
        """Raises ``ValueError``, or ``ImportError`` for a missing extra, naming the key."""
        members = {f"A2A_{member.name.upper()}": member for member in fields(cls)}
        values = {}
        for key, value in config.items():
            # An empty variable is unset, but where the default would be a dangerous guess.
            unset = value is None or (value == "" and key not in _EMPTY_COUNTS)
            if key in members and not unset:
                try:
                    values[members[key].name] = members[key].metadata["parse"](value)
                except (ValueError, ImportError) as error:
                    kind = ImportError if isinstance(error, ImportError) else ValueError
                    raise kind(f"{key}: {error}") from None
            elif key not in members and str(key).startswith("A2A_"):
                for meant in difflib.get_close_matches(key, members, 1, 0.85):
                    logger.warning("%s is not a setting. Did you mean %s?", key, meant)
        values.setdefault("database_url", Address("sqlite", str(Path(instance_path, "a2a.db"))))
        values.setdefault("max_backlog", 10 * values.get("max_running", cls.max_running))
        settings = cls(**values)
        settings._check_together()
        return settings

    def _check_together(self) -> None:
        if self.signing_keys and not self.public_url:
            raise ValueError(
                "A2A_SIGNING_KEYS needs A2A_PUBLIC_URL, or the agent would sign whatever "
                "address a request's Host header named."
            )
        if self.runner == "celery" and self.database_url.kind == "memory":
            raise ValueError(
                "A2A_RUNNER: Celery workers cannot share memory://. Set A2A_DATABASE_URL."
            )
