"""Ending a transaction of the app's Flask-SQLAlchemy session, where that can lose no work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final
from weakref import WeakSet

from flask import Flask, g, has_app_context

#: The name in ``g`` of the session's connections, each with whether it has only loaded rows.
_CONNECTIONS: Final = "_a2a_connections"
#: The session classes that have our listener. ``event.contains`` goes by ``id``, which is reused.
_watched: WeakSet[type] = WeakSet()


def watch(app: Flask) -> None:
    """Note what this app context does with the database. Call it before any of the app's code."""
    if (session := _session_of(app)) and _CONNECTIONS not in g:
        from sqlalchemy import event

        setattr(g, _CONNECTIONS, {})
        if type(session) not in _watched:
            event.listen(type(session), "after_begin", _transaction_begun)
            _watched.add(type(session))


def release(app: Flask) -> None:
    """End the transaction of a waiting request or a framework's run, if it has only loaded rows.

    Flask tears a request down after its reply is made, which for a blocking send is after the turn.
    Running the app's teardown early would run it twice, and before its ``after_request`` functions.
    The objects stay in the session, and load themselves again if a later hook uses them.
    """
    if (session := _session_of(app)) and _open_connections() and not _has_changes(session):
        # Not a rollback: the driver's own cursor can write without SQLAlchemy seeing it.
        session.commit()


@contextmanager
def one_transaction(app: Flask) -> Iterator[None]:
    """Commit a step's changes before it counts as done, and roll back those of one that fails.

    A transaction that already had changes when the step began is left to its owner.
    """
    watch(app)
    session = _session_of(app)
    inherited = session.get_transaction() if session and _has_changes(session) else None
    try:
        yield
        session = _session_of(app)
        if session and _has_changes(session) and session.get_transaction() is not inherited:
            session.commit()
    except Exception:
        if (session := _session_of(app)) and session.get_transaction() is not inherited:
            session.rollback()
        raise


def has_unsaved_changes(value: object) -> bool:
    """Whether it is a row that has been changed, and is in no session that could save it."""
    if not hasattr(type(value), "__mapper__"):
        return False
    from sqlalchemy import inspect

    state: Any = inspect(value)
    return bool(state.detached and state.modified)


def _session_of(app: Flask) -> Any:
    database = app.extensions.get("sqlalchemy")
    session = database.session if database and has_app_context() else None
    # Flask-SQLAlchemy's is a registry of sessions, and Flask-SQLAlchemy-Lite's is the session.
    return session() if callable(session) else session


def _open_connections() -> dict[Any, bool]:
    return {each: only for each, only in g.get(_CONNECTIONS, {}).items() if not each.closed}


def _has_changes(session: Any) -> bool:
    is_pending = session.new or session.dirty or session.deleted
    return bool(is_pending) or not all(_open_connections().values())


def _transaction_begun(session: Any, transaction: Any, connection: Any) -> None:
    if not has_app_context() or _CONNECTIONS not in g:
        return
    from sqlalchemy import event

    connections = g.get(_CONNECTIONS)
    for closed in [each for each in connections if each.closed]:
        del connections[closed]
    connections.setdefault(connection, True)

    def note(connection: Any, cursor: Any, sql: str, values: Any, context: Any, many: bool) -> None:
        if not _only_loads(getattr(context.compiled, "statement", None)):
            connections[connection] = False

    event.listen(connection, "before_cursor_execute", note)


def _only_loads(statement: Any) -> bool:
    """Whether it is a SELECT that SQLAlchemy built, with no lock, function or raw SQL in it."""
    from sqlalchemy import FunctionElement, Select, TextClause, UpdateBase
    from sqlalchemy.sql.visitors import iterate

    return isinstance(statement, Select) and not any(
        isinstance(each, FunctionElement | TextClause | UpdateBase)
        or getattr(each, "is_literal", False)
        or getattr(each, "_for_update_arg", None) is not None
        for each in iterate(statement)
    )
