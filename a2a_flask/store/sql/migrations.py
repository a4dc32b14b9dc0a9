"""The schema, as numbered steps. A released step never changes; a later one alters its work."""

from collections.abc import Callable
from typing import Any, Final

import peewee

from ..base import FormatError
from .dialects import Dialect, MySql, Sqlite
from .pool import Connection

_VERSIONS: Final = "a2a_schema"


def _create(
    database: Any, dialect: Dialect, name: str, columns: dict[str, Any], **meta: Any
) -> None:
    """MySQL cannot roll back DDL, so every statement here may be run twice."""
    indexes = meta.pop("indexes", {})
    if isinstance(dialect, MySql):
        meta["table_settings"] = ["ENGINE=InnoDB"]
    options = type("Meta", (), {"database": database, "table_name": name, **meta})
    model: Any = type(name, (peewee.Model,), {**columns, "Meta": options})
    model.create_table(safe=True)
    # Oracle's MySQL has no CREATE INDEX IF NOT EXISTS.
    existing = {index.name for index in database.get_indexes(name)}
    for suffix, fields in indexes.items():
        if f"{name}_{suffix}" not in existing:
            parts = (getattr(model, field) for field in fields)
            database.execute(model.index(*parts, name=f"{name}_{suffix}", safe=False))


def _first_tables(database: Any, dialect: Dialect) -> None:
    key = type("KeyField", (peewee.Field,), {"field_type": dialect.key_type})
    # Users' text is stored as UTF-8 bytes: no character set, collation or ban on NUL applies.
    blob = type("BytesField", (peewee.Field,), {"field_type": dialect.blob_type})
    small, big = peewee.IntegerField, peewee.BigIntegerField
    clustered = isinstance(dialect, Sqlite)

    def table(name: str, primary_key: tuple[str, ...], indexes: Any, /, **columns: Any) -> None:
        _create(
            database,
            dialect,
            f"a2a_{name}",
            columns,
            primary_key=peewee.CompositeKey(*primary_key),
            indexes=indexes,
            without_rowid=clustered and name not in ("events", "notes"),
        )

    table(
        "tasks",
        ("id",),
        {
            "by_caller": ("scope_key", "updated", "id", "state"),
            "by_context": ("context_key", "updated", "id"),
            "by_phase": ("agent_key", "phase", "updated", "id"),
        },
        **{name: key() for name in ("id", "agent_key", "scope_key", "context_key")},
        **{name: blob() for name in ("agent", "tenant", "caller", "context_id")},
        **{name: small() for name in ("state", "phase", "turn", "attempt")},
        **{name: big() for name in ("updated", "seq", "due")},
        fence=key(),
        owner=key(),
    )
    table(
        "events",
        ("task_id", "seq", "piece"),
        {},
        task_id=key(),
        seq=big(),
        piece=small(),
        state=small(),
        body=blob(),
    )
    table(
        "notes",
        ("task_id", "name", "piece"),
        {},
        task_id=key(),
        name=key(),
        piece=small(),
        body=blob(),
    )
    table(
        "receipts",
        ("id",),
        {"by_task": ("task_id",)},
        id=key(),
        content=key(),
        task_id=key(),
        seq=big(),
    )
    table(
        "webhooks",
        ("task_id", "name"),
        {"by_due": ("agent", "due")},
        **{name: key() for name in ("task_id", "name", "agent", "origin", "fence")},
        **{name: big() for name in ("delivered", "sending", "failing_since")},
        due=big(null=True),
        failures=small(),
        config=blob(),
    )
    table("tallies", ("scope_key", "shard"), {}, scope_key=key(), shard=small(), tasks=big())
    table("workers", ("id",), {}, id=key(), expires=big(), suspect=small())
    _create(database, dialect, "a2a_changes", {"id": peewee.BigAutoField(), "heads": blob()})


STEPS: Final[list[Callable[[Any, Dialect], None]]] = [_first_tables]


def stored_version(connection: Connection) -> int:
    if not connection.database.table_exists(_VERSIONS):
        return 0
    versions: Any = peewee.Table(_VERSIONS, ("version",))
    version: int = versions.select(peewee.fn.MAX(versions.version)).scalar(connection.database) or 0
    if version > len(STEPS):
        raise FormatError(
            f"The database has schema version {version}, but this a2a-flask knows only up to "
            f"{len(STEPS)}. Upgrade a2a-flask."
        )
    return version


def migrate(connection: Connection, dialect: Dialect) -> int:
    if stored_version(connection) < len(STEPS):
        database = connection.database
        with dialect.migration_lock(connection.cursor):
            _create(
                database, dialect, _VERSIONS, {"version": peewee.IntegerField(primary_key=True)}
            )
            for version in range(stored_version(connection), len(STEPS)):
                STEPS[version](database, dialect)
                database.execute(peewee.Table(_VERSIONS, ("version",)).insert(version=version + 1))
    return len(STEPS)
