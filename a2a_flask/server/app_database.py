"""Giving back a request's Flask-SQLAlchemy connections while the request only waits.

Flask tears a request down after its reply is made, which for a blocking send is after the turn.
Running the app's teardown early would run it twice, and before its ``after_request`` functions.
"""

from typing import Any, Final

from flask import Flask, Request, has_request_context, request

#: The WSGI key of the request's connections, each with whether it has only loaded rows.
_CONNECTIONS: Final = "a2a_flask.connections"


def watch(app: Flask, asked: Request) -> None:
    """Start to note what a request does with the app's database. Call it before any hook."""
    if database := app.extensions.get("sqlalchemy"):
        from sqlalchemy import event

        asked.environ[_CONNECTIONS] = {}
        sessions = database.session.session_factory.class_
        if not event.contains(sessions, "after_begin", _transaction_begun):
            event.listen(sessions, "after_begin", _transaction_begun)


def release(app: Flask, asked: Request) -> None:
    """End the request's transaction, if it has only loaded rows.

    Its objects stay in the session, and load themselves again if a later hook uses them.
    """
    connections = asked.environ.get(_CONNECTIONS, {})
    only_loaded = [only_loaded for each, only_loaded in connections.items() if not each.closed]
    if only_loaded and all(only_loaded):
        session = app.extensions["sqlalchemy"].session
        if not (session.new or session.dirty or session.deleted):
            # Not a rollback: the driver's own cursor can write without SQLAlchemy seeing it.
            session.commit()


def _transaction_begun(session: Any, transaction: Any, connection: Any) -> None:
    if not has_request_context() or _CONNECTIONS not in request.environ:
        return
    from sqlalchemy import event

    connections = request.environ[_CONNECTIONS]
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
