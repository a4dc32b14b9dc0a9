"""The counters that all processes share."""

from collections.abc import Mapping
from typing import Any

from ..base import CounterStore
from ..records import digest
from .connection import Connection
from .database import Database
from .models import Counters
from .slots import insert_row, slot


class SqlCounters(CounterStore):
    """Keeps a row for each counter."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self) -> dict[str, int]:
        return {name.decode(): value for name, value in self._database.rows(_select_counters, {})}

    def update(self, added: Mapping[str, int], levels: Mapping[str, int]) -> None:
        def work(connection: Connection) -> None:
            # In one order, or two processes would deadlock.
            for name, amount in sorted({**added, **levels}.items()):
                values = {"id": digest(name), "name": name.encode(), "amount": amount}
                if name in levels:
                    connection.run(_delete_counter, values)
                if amount:
                    connection.run(_add_to_counter, values, self._database.dialect.names_conflict)
            connection.flush()  # before the COMMIT, so that a second try cannot add twice

        self._database.transact(work, repeatable=False)


def _select_counters() -> Any:
    return Counters.select(Counters.name, Counters.amount)


def _add_to_counter(names_conflict: bool) -> Any:
    return insert_row(Counters).on_conflict(
        conflict_target=[Counters.id] if names_conflict else None,
        update={Counters.amount: Counters.amount + slot("amount")},
    )


def _delete_counter() -> Any:
    return Counters.delete().where(Counters.id == slot("id"))
