"""A process that freezes in mid-turn when told to, with or without conditional writes."""

import time
from pathlib import Path

from flask import Flask
from gevent import monkey
from msgspec.structs import replace

from a2a_flask import Agent
from a2a_flask.store.sql.store import SqlStore


def freeze(turn):
    """The message names a folder, in which files are the signals."""
    folder = Path(turn.text)
    while not (folder / "freeze").exists():
        time.sleep(0.01)
    (folder / "frozen").touch()
    # No greenlet runs from here to the turn's last write, so only the store can refuse that.
    while not (folder / "thaw").exists():
        monkey.get_original("time", "sleep")(0.01)


def switch_off_conditional_writes():
    commit = SqlStore.commit

    def whatever_is_there(store, change):
        row = store.task(change.row.id)
        return replace(change, expect=row and row.fence, after=None)

    SqlStore.commit = lambda store, changes: commit(
        store, [whatever_is_there(store, change) for change in changes]
    )


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    if not app.config["CONDITIONAL_WRITES"]:
        switch_off_conditional_writes()
    agent = Agent("Scripted", "Freezes.")
    agent.handler(freeze)
    app.register_blueprint(agent.blueprint)
    return app
