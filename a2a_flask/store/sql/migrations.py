"""The schema's history, as numbered steps. A released step never changes; a later one adds to it.

Only SQLite runs a step in a transaction, and MySQL's clusters have no lock for it. So every step
must bear being run twice, even at once.
"""

from collections.abc import Callable
from typing import Any, Final

import peewee

from ..base import FormatError
from . import models
from .connection import Connection
from .dialects import Dialect
from .models import Schema

Step = Callable[[Any, Dialect], None]

#: Their tables are created without them, as they first were.
_LATER_COLUMNS: Final[tuple[Any, ...]] = (
    models.Tasks.parent,
    models.Tasks.lane,
    models.Tasks.weight,
)


def creating(*parts: Any) -> Step:
    """A step that creates these tables and indexes of ``models``, where they are missing."""

    def step(database: Any, dialect: Dialect) -> None:
        for part in parts:
            if isinstance(part, peewee.Index):
                dialect.add_index(database, _fitted(part, dialect))
            else:
                _create_table(database, dialect, part)

    return step


def _fitted(index: Any, dialect: Dialect) -> Any:
    """Return the index as this database can have it, however long a user's text is."""
    fitted = index.clone()
    fitted._expressions = [
        dialect.indexed(column) if isinstance(column, models.BytesField) else column
        for column in index._expressions
    ]
    return fitted


def _adding_parents_and_lanes(database: Any, dialect: Dialect) -> None:
    for column in _LATER_COLUMNS:
        dialect.add_column(database, column)
    creating(models.waiting_tasks, models.tasks_of_caller, models.tasks_of_context)(
        database, dialect
    )


STEPS: Final[list[Step]] = [
    creating(
        models.Tasks,
        models.tasks_by_caller,
        models.tasks_by_context,
        models.tasks_by_phase,
        models.Events,
        models.Notes,
        models.Receipts,
        models.receipts_by_task,
        models.Webhooks,
        models.webhooks_by_due,
        models.Tallies,
        models.Workers,
        models.Changes,
    ),
    creating(models.Timers, models.timers_by_due, models.open_tasks, models.Counters),
    _adding_parents_and_lanes,
]


def stored_version(connection: Connection) -> int:
    if not connection.database.table_exists(Schema):
        return 0
    version: int = Schema.select(peewee.fn.MAX(Schema.version)).scalar(connection.database) or 0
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
            _create_table(database, dialect, Schema)
            for version in range(stored_version(connection), len(STEPS)):
                STEPS[version](database, dialect)
                database.execute(Schema.insert(version=version + 1).on_conflict_ignore())
    return len(STEPS)


def _create_table(database: Any, dialect: Dialect, model: Any) -> None:
    """Through a subclass, since binding the model itself would bind it for every store."""
    options = {
        "database": database,
        "table_name": model._meta.table_name,
        "table_settings": dialect.table_settings,
        "without_rowid": model._meta.without_rowid and dialect.has_rowids,
    }
    left_out = {column.name: None for column in _LATER_COLUMNS if column.model is model}
    bound: Any = type(model.__name__, (model,), {**left_out, "Meta": type("Meta", (), options)})
    bound.create_table(safe=True)
