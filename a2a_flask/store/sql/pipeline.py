"""Many statements in one round trip to PostgreSQL, by libpq's pipeline mode.

psycopg's own pipeline sends each statement as it comes, and no Sync until the last. The server
times out an idle transaction only after a Sync, so a process that froze in between would keep
its locks for good.
"""

import itertools
import re
from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import Any, Final

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.waiting import Ready, Wait

from .dialects import MissedError, Statement

#: libpq sends by itself once it has 8 KiB, so a Sync follows before that.
_SEGMENT_BYTES: Final = 4096
_MOST_PREPARED: Final = 500
#: The server logs this, as the text that is no number.
_MISSED: Final = "a2a_flask: harmless, a task had changed and its commit is tried another way"


class Pipeline:
    """Speaks for one of psycopg's connections, and keeps its prepared statements."""

    def __init__(self, connection: Any, *, prepares: bool) -> None:
        self._connection = connection
        self._pgconn = connection.pgconn
        self._names: dict[tuple[bytes, tuple[int, ...]], bytes] = {}
        self._most_prepared = _MOST_PREPARED * prepares
        self._adapter = Transformer(connection)

    def exchange(self, statements: list[Statement]) -> None:
        pgconn = self._pgconn
        # Outside a transaction a Sync would end one, and no lock is held.
        holds_locks = pgconn.transaction_status != TransactionStatus.IDLE or statements[
            0
        ].sql.startswith("BEGIN")
        pgconn.enter_pipeline_mode()
        expected: list[Any] = []
        size, syncs = 0, 1
        for statement in statements:
            sql, values = _with_values(statement)
            parameters = self._adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
            added = len(sql) + sum(len(each or b"") + 8 for each in parameters)
            if holds_locks and size and size + added > _SEGMENT_BYTES:
                pgconn.pipeline_sync()
                size, syncs = 0, syncs + 1
            size += added
            expected += self._send(sql, parameters)
            expected.append(statement)
        pgconn.pipeline_sync()
        results: list[Any] = []
        try:
            self._connection.wait(self._receive(results, syncs))
        finally:
            # Even if the connection broke: an answer tells that the server had heard.
            error = self._note_outcomes(expected, results)
        pgconn.exit_pipeline_mode()
        if error:
            raise error

    def _send(self, sql: bytes, parameters: Sequence[Any]) -> list[Any]:
        """Return the key of what it has had prepared, if anything, since that has a result too."""
        pgconn, types, formats = self._pgconn, self._adapter.types, self._adapter.formats
        key, is_new = (sql, tuple(types or ())), False
        if key not in self._names and parameters and len(self._names) < self._most_prepared:
            self._names[key], is_new = b"a2a_%d" % next(_numbers), True
            pgconn.send_prepare(self._names[key], sql, types)
        if name := self._names.get(key):
            pgconn.send_query_prepared(name, parameters, formats, result_format=1)
        else:
            pgconn.send_query_params(sql, parameters, types, formats, result_format=1)
        return [key] * is_new

    def _receive(self, results: list[Any], syncs: int) -> Generator[Wait, int, None]:
        pgconn = self._pgconn
        while syncs:
            while pgconn.is_busy():
                if (yield Wait.RW if pgconn.flush() else Wait.R) & Ready.R:
                    pgconn.consume_input()
            result = pgconn.get_result()
            if result and result.status == ExecStatus.PIPELINE_SYNC:
                syncs -= 1
            elif result:
                results.append(result)
            elif pgconn.status != psycopg.pq.ConnStatus.OK:
                raise psycopg.OperationalError("The server has closed the connection.")

    def _note_outcomes(self, expected: list[Any], results: list[Any]) -> Exception | None:
        error: Exception | None = None
        for awaited, result in zip(expected, results, strict=False):
            if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
                error = error or _error_in(result, self._connection.info.encoding)
                self._names.pop(awaited, None)
            elif isinstance(awaited, Statement) and not awaited.is_presumed:
                awaited.rowcount = result.command_tuples or 0
                if result.ntuples:
                    self._adapter.set_pgresult(result)
                    awaited.rows = self._adapter.load_rows(0, result.ntuples, tuple)
                    self._adapter.set_pgresult(None, set_loaders=False)
        return error


_numbers: Final = itertools.count()


def _with_values(statement: Statement) -> tuple[bytes, Sequence[Any]]:
    sql, values = statement.sql, statement.values
    if statement.is_many and len(values) == 1:
        values = values[0]
    elif statement.is_many:
        values = [list(column) for column in zip(*values, strict=True)]
        arrays = ", ".join("%s::text[]" if type(each[0]) is str else "%s" for each in values)
        sql = f"{sql.partition(' VALUES ')[0]} SELECT * FROM unnest({arrays})"
    return _numbered(sql, statement.is_presumed), values


@lru_cache(maxsize=1024)
def _numbered(sql: str, is_presumed: bool) -> bytes:
    numbers = itertools.count(1)
    sql = re.sub("%s", lambda _: f"${next(numbers)}", sql)
    if is_presumed:
        sql = (
            f"WITH touched AS ({sql.partition(' RETURNING ')[0]} RETURNING 1) SELECT "
            f"CAST(CASE COUNT(*) WHEN 0 THEN '{_MISSED}' ELSE '1' END AS INTEGER) FROM touched"
        )
    return sql.encode()


def _error_in(result: Any, encoding: str) -> Exception:
    error = psycopg.errors.error_from_result(result, encoding)
    return MissedError() if _MISSED in str(error) else error
