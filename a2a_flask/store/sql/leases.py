"""The processes' leases, timed by the database's clock."""

from typing import Any

from peewee import SQL

from ..leases import LeaseRow, LeaseStore
from .connection import Connection
from .database import Database
from .models import Workers
from .slots import slot


class SqlLeases(LeaseStore):
    """Keeps a row for each process."""

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database

    def renew(self, worker: str, lease: float) -> None:
        def work(connection: Connection) -> None:
            values = {"id": worker, "for": round(lease * 1000)}
            for statement in (_renew_worker, _insert_worker):
                connection.run(statement, values, self._database.dialect.now)

        self._database.transact(work)

    def resign(self, worker: str) -> None:
        self._database.write(_delete_worker, {"id": worker})

    def _read(self) -> list[tuple[LeaseRow, float]]:
        return [
            (LeaseRow(worker, expires, bool(suspect)), (expires - now) / 1000)
            for worker, expires, suspect, now in self._database.rows(
                _select_workers, {}, self._database.dialect.now
            )
        ]

    def _lapse(self, lease: LeaseRow, grace: float) -> bool:
        values = {**lease._asdict(), "suspect": int(lease.suspect), "for": round(grace * 1000)}
        if lease.suspect:
            return bool(self._database.write(_delete_suspect, values))
        return bool(self._database.write(_suspect_worker, values, self._database.dialect.now))


def _renew_worker(now: str) -> Any:
    renewed = {Workers.expires: SQL(now) + slot("for"), Workers.suspect: 0}
    return Workers.update(renewed).where(Workers.id == slot("id"))


def _insert_worker(now: str) -> Any:
    row = {Workers.id: slot("id"), Workers.expires: SQL(now) + slot("for"), Workers.suspect: 0}
    return Workers.insert(row).on_conflict_ignore()


def _delete_worker() -> Any:
    return Workers.delete().where(Workers.id == slot("id"))


def _select_workers(now: str) -> Any:
    return Workers.select(Workers.id, Workers.expires, Workers.suspect, SQL(now))


def _suspect_worker(now: str) -> Any:
    suspected = {Workers.expires: SQL(now) + slot("for"), Workers.suspect: 1}
    return Workers.update(suspected).where(_this_lease())


def _delete_suspect() -> Any:
    return Workers.delete().where(_this_lease())


def _this_lease() -> Any:
    unchanged = (Workers.expires == slot("expires")) & (Workers.suspect == slot("suspect"))
    return (Workers.id == slot("worker")) & unchanged
