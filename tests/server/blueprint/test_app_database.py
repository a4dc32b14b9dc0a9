"""The app's own Flask-SQLAlchemy pool, while sends wait and turns run."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from flask import Flask, g
from flask_sqlalchemy import SQLAlchemy

from a2a_flask import Agent, Bearer, Client, StepFailed, TaskState
from a2a_flask.hosting import app_database
from a2a_flask.testing import connect, shutdown
from tests.support.waiting import eventually

CALLERS = 6


class Shop:
    """An app with a pool of two connections, whose agent's turns wait for ``go``."""

    def __init__(self, folder):
        self.app, self.db = app, db = Flask(__name__), SQLAlchemy()
        self.go, self.waiting = threading.Event(), []
        app.config.update(
            A2A_DATABASE_URL="memory://",
            SQLALCHEMY_DATABASE_URI=f"sqlite:///{folder}/shop.db",
            SQLALCHEMY_ENGINE_OPTIONS={"pool_size": 2, "max_overflow": 0, "pool_timeout": 10},
        )

        class User(db.Model):
            id = db.Column(db.Integer, primary_key=True)
            name = db.Column(db.String)

        agent, self.User = Agent("Clerk", "Serves slowly."), User

        @agent.authenticate(Bearer())
        def identify(token):
            g.user = db.session.get(User, 1)
            return g.user.name

        @agent.handler
        def serve_slowly(turn):
            name = db.session.get(User, 1).name
            db.session.close()
            self.waiting.append(turn)
            self.go.wait(60)
            return f"{name} of {len(self.names())}"

        app.add_url_rule("/names", "names", self.names)
        app.register_blueprint(agent.blueprint, url_prefix="/agent")
        # After the blueprint: the order of an app's extensions must not matter.
        db.init_app(app)
        with app.app_context():
            db.create_all()
            db.session.add(User(name="alice"))
            db.session.commit()
            self.engine = db.engine

    def names(self):
        return list(self.db.session.scalars(self.db.select(self.User.name)))


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    yield shop
    shop.go.set()
    shutdown(shop.app)
    shop.engine.dispose()


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("streaming", [False, True])
def test_waiting_requests_and_turns_hold_no_connection(shop, serve, stack, binding, streaming):
    signed = []

    @shop.app.after_request
    def sign(response):
        if "user" in g:
            signed.append(g.user.name)
        return response

    client = stack.enter_context(Client(serve(shop.app), token="any", binding=binding))
    send = (lambda text: client.stream(text).result()) if streaming else client.send
    with ThreadPoolExecutor(CALLERS) as pool:
        sends = [pool.submit(send, "hi") for _ in range(CALLERS)]
        eventually(lambda: len(shop.waiting) == CALLERS and not shop.engine.pool.checkedout())
        assert shop.app.test_client().get("/names").json == ["alice"]
        shop.go.set()

    assert [each.result().text for each in sends] == ["alice of 1"] * CALLERS
    assert signed == ["alice"] * CALLERS


@pytest.mark.parametrize("how", ["pending", "flushed", "statement", "connection", "cursor"])
def test_a_change_that_a_hook_commits_afterwards_is_not_lost(shop, how):
    session, insert = shop.db.session, "INSERT INTO user (name) VALUES ('audit')"

    @shop.app.before_request
    def audit():
        session.autoflush = False
        if how in ("pending", "flushed"):
            session.add(shop.User(name="audit"))
        if how == "flushed":
            session.flush()
        elif how == "statement":
            session.execute(shop.db.text(insert))
        elif how == "connection":
            session.connection().exec_driver_sql(insert)
        elif how == "cursor":
            session.connection().connection.cursor().execute(insert)

    @shop.app.after_request
    def commit(response):
        if "user" in g:
            session.commit()
        return response

    shop.go.set()
    connect(shop.app, token="any").send("hi")

    with shop.app.app_context():
        assert shop.names() == ["alice", "audit"]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("as_text", [True, False])
def test_a_select_that_writes_is_the_apps_to_commit_or_undo(shop, as_text, ending):
    db = shop.db

    @shop.app.before_request
    def debit():
        raw = db.session.connection().connection.driver_connection
        raw.create_function(
            "debit", 0, lambda: raw.execute("UPDATE user SET name = 'poor'").rowcount
        )
        db.session.execute(db.text("SELECT debit()") if as_text else db.select(db.func.debit()))

    @shop.app.after_request
    def end(response):
        getattr(db.session, ending if "user" in g else "rollback")()
        return response

    shop.go.set()
    connect(shop.app, token="any").send("hi")

    with shop.app.app_context():
        assert shop.names() == ["poor" if ending == "commit" else "alice"]


def run_in(shop, handler):
    """Return the names that are stored once a handler has completed."""
    agent = Agent("Steps", "Works in steps.")
    agent.handler(handler)
    shop.app.register_blueprint(agent.blueprint, url_prefix="/steps")
    with connect(shop.app, agent) as client:
        assert client.send("go").state is TaskState.COMPLETED
    with shop.app.app_context():
        return shop.names()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("failure", ["pending", "flushed", "failed flush"])
def test_a_steps_next_try_does_not_commit_the_work_of_the_failed_one(shop, failure, is_async):
    session, tries = shop.db.session, []

    def enrol():
        tries.append(1)
        session.add(
            shop.User(name="bob", id=1 if (failure, tries) == ("failed flush", [1]) else None)
        )
        if failure != "pending":
            session.flush()
        if len(tries) == 1:
            raise ConnectionError
        session.commit()

    def handler(turn):
        turn.step("look", shop.names)
        turn.step("enrol", enrol, retries=1)

    async def async_handler(turn):
        handler(turn)

    assert run_in(shop, async_handler if is_async else handler) == ["alice", "bob"]


@pytest.mark.parametrize("flushed", [False, True])
def test_a_row_that_a_step_leaves_uncommitted_is_not_lost_in_a_replay(shop, flushed):
    def enrol():
        shop.db.session.add(shop.User(name="bob"))
        if flushed:
            shop.db.session.flush()

    def handler(turn):
        turn.step("enrol", enrol)
        turn.wait_until(0.05)
        shop.db.session.commit()

    assert run_in(shop, handler) == ["alice", "bob"]


@pytest.mark.parametrize("flushed", [False, True])
def test_a_failed_step_rolls_back_none_of_the_handlers_own_work(shop, flushed):
    def handler(turn):
        shop.db.session.add(shop.User(name="bob"))
        if flushed:
            shop.db.session.flush()
        with suppress(StepFailed):
            turn.step("fail", lambda: 1 / 0)
        shop.db.session.commit()

    assert run_in(shop, handler) == ["alice", "bob"]


def test_a_flushed_row_is_kept_in_an_app_that_comes_after_discarded_ones(tmp_path):
    """Each has a class of sessions of its own, which may get the ``id`` of one that is gone."""

    def names_after_a_step(folder):
        folder.mkdir()
        shop = Shop(folder)
        with shop.app.app_context(), app_database.one_transaction(shop.app):
            shop.db.session.add(shop.User(name="bob"))
            shop.db.session.flush()
        with shop.app.app_context():
            names = shop.names()
        shop.engine.dispose()
        return names

    for number in range(10):
        assert names_after_a_step(tmp_path / str(number)) == ["alice", "bob"]
        gc.collect()
