"""The ``A2A_*`` keys of Flask's config, and the marshmallow schema that loads them."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Final

from marshmallow import EXCLUDE, Schema, ValidationError, validates_schema
from marshmallow.fields import Field

from ..protocol.operations import LEGACY_VERSION, VERSION
from ..protocol.signing import Jwk
from ..store.address import Address
from . import setting_fields as kinds
from .addresses import AddressPolicy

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

    database_url: Address = _setting(kinds.Parsed(kinds.database_url))
    files_url: str = _setting(kinds.Parsed(kinds.files_url))
    max_backlog: int = _setting(kinds.Count(zero=True))
    console: bool | None = _setting(kinds.Flag(), None)
    auto_migrate: bool = _setting(kinds.Flag(), True)
    public_url: str | None = _setting(kinds.Parsed(kinds.public_url), None)
    health_path: str | None = _setting(kinds.Parsed(kinds.path), None)
    metrics_path: str | None = _setting(kinds.Parsed(kinds.metrics_path), None)
    grpc_url: str | dict[str, str] | None = _setting(kinds.Parsed(kinds.grpc_urls), None)
    versions: tuple[str, ...] = _setting(kinds.Parsed(kinds.versions), (VERSION, LEGACY_VERSION))
    runner: str = _setting(kinds.Parsed(kinds.runner), "local")
    lease_seconds: float = _setting(kinds.Amount(), 30)
    drain_seconds: float = _setting(kinds.Amount(zero=True), 25)
    turn_timeout: float = _setting(kinds.Amount(), 3600)
    keepalive_seconds: float = _setting(kinds.Amount(), 4)
    resume_seconds: float = _setting(kinds.Amount(zero=True), 3600)
    retention_days: float | None = _setting(kinds.Amount(), None)
    pause_days: float | None = _setting(kinds.Amount(), None)
    max_open_per_caller: int | None = _setting(kinds.Count(), None)
    file_link_seconds: float = _setting(kinds.Amount(zero=True), 86_400)
    max_body_bytes: int = _setting(kinds.Count(), 10 * 1024 * 1024)
    max_running: int = _setting(kinds.Count(), 500)
    max_streams: int = _setting(kinds.Count(), 900)
    open_task_list: bool = _setting(kinds.Flag(), False)
    dedupe_messages: bool = _setting(kinds.Flag(), False)
    whole_last_chunk: bool | None = _setting(kinds.Flag(), None)
    push_allow: AddressPolicy = _setting(kinds.Parsed(kinds.push_allow), AddressPolicy(["public"]))
    push_keys: tuple[str, ...] = _setting(kinds.Parsed(kinds.push_keys), ())
    signing_keys: tuple[Jwk, ...] = _setting(kinds.Parsed(kinds.signing_keys), ())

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
    {member.name: member.metadata["field"] for member in fields(Settings)}, name="SettingsSchema"
)
