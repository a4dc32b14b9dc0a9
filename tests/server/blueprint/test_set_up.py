"""A set-up that would lose tasks or files works or is refused, and one that is sound is let be."""

import io
from datetime import timedelta

import pytest
from flask import Flask

from a2a_flask import Agent, Client, InputRequired, TaskState, testing
from a2a_flask.protocol.card import CARD_PATH
from a2a_flask.store.records import now
from a2a_flask.testing import connect, crash_after_each_step, pass_time, shutdown


def handle(turn):
    if turn.text == "file":
        return turn.file(io.BytesIO(b"abc"), name="a.txt")
    if turn.text == "wait":
        turn.wait_for("approval", timeout=timedelta(days=1))
    return InputRequired("Which?") if turn.text == "ask" else turn.text


def agent_named(name, description="Helps.", handler=handle, **options):
    agent = Agent(name, description, **options)
    agent.handler(handler)
    return agent


@pytest.fixture
def deploy(stack, tmp_path):
    """An app whose instance folder stands for a machine."""

    def make(database, agent=None, machine="one", name="shop", **config):
        app = Flask(name, instance_path=str(tmp_path / machine / "instance"))
        app.config.update(A2A_DATABASE_URL=database, **config)
        app.register_blueprint((agent or agent_named("Old")).blueprint)
        stack.callback(shutdown, app)
        return app

    return make


def starts(app):
    return app.test_client().get(CARD_PATH).status_code == 200


def test_an_agent_may_be_registered_after_anothers_tasks_were_used(deploy):
    first, second = agent_named("First"), agent_named("Second")
    app = deploy("memory://", first, A2A_PUBLIC_URL="http://localhost")
    with app.app_context():
        early = first.tasks.submit("early")
    app.register_blueprint(second.blueprint, url_prefix="/second")
    assert connect(app, second).send("hi").text == "hi"
    with app.app_context():
        assert first.tasks.wait(early.id, 10).text == "early"
        made = second.tasks.wait(second.tasks.submit("file").id, 10)
    assert made.artifacts[0].parts[0].url.startswith("http://localhost/second/")


def test_a_database_that_is_set_after_the_blueprint_is_refused(deploy):
    app = deploy(None)
    app.config["A2A_DATABASE_URL"] = "memory://"
    with pytest.raises(RuntimeError, match="too late"):
        connect(app)
    assert not starts(app)


def test_a_relative_file_is_one_store_from_every_folder(deploy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = connect(deploy("sqlite:///x.db")).send("hi")
    monkeypatch.chdir(tmp_path / "one/instance")
    assert connect(deploy("sqlite:///x.db")).get_task(task.id).text == "hi"
    assert list(tmp_path.rglob("x.db")) == [tmp_path / "one/instance/x.db"]


def test_a_relative_file_in_the_working_directory_is_not_passed_by(deploy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.db").touch()
    with pytest.raises(ValueError, match=f"write sqlite:///{tmp_path}/x.db"):
        deploy("sqlite:///x.db")


def test_a_renamed_agent_with_open_tasks_needs_an_id(deploy, shared_database, caplog):
    task = connect(old := deploy(shared_database)).send("ask")
    shutdown(old)
    assert not starts(deploy(shared_database, agent_named("New", "Helps more.")))
    assert not starts(deploy(shared_database, agent_named("New"), machine="two"))
    assert "id='Old'" in caplog.text
    kept = deploy(shared_database, agent_named("New", id="Old"))
    assert connect(kept).send("this", task=task).text == "this"


def test_an_agent_with_no_open_tasks_may_be_renamed(deploy, new_database):
    connect(old := deploy(url := new_database())).send("hi")
    shutdown(old)
    assert starts(deploy(url, agent_named("New")))


def test_other_apps_share_a_database(deploy, new_database):
    connect(old := deploy(url := new_database(), A2A_PUBLIC_URL="https://old.test")).send("ask")
    assert starts(deploy(url, agent_named("Twin in this process")))
    shutdown(old)
    assert starts(deploy(url, agent_named("A"), name="desk"))
    assert starts(deploy(url, agent_named("B", "Bills."), machine="two"))
    assert starts(deploy(url, agent_named("C", "Counts.", lambda turn: "1")))
    assert starts(deploy(url, agent_named("D"), A2A_PUBLIC_URL="https://d.test"))
    assert starts(deploy(url, agent_named("E", id="E")))


def test_a_machine_that_lacks_the_default_files_folder_is_refused(
    deploy, shared_database, tmp_path, caplog
):
    one, two = deploy(shared_database), deploy(shared_database, machine="two")
    assert starts(two)
    link = connect(one).send("file").artifacts[0].parts[0].url
    assert two.test_client().get(link).status_code == 503
    assert "Set A2A_FILES_URL" in caplog.text
    assert connect(two).send("file").state is TaskState.FAILED
    assert not starts(deploy(shared_database, machine="three"))

    assert starts(deploy(shared_database, agent_named("Other"), machine="three", name="desk"))
    (tmp_path / "mounted").symlink_to(tmp_path / "one")
    assert deploy(shared_database, machine="mounted").test_client().get(link).data == b"abc"
    mended = deploy(
        shared_database, machine="three", A2A_FILES_URL=tmp_path / "one/instance/a2a-files"
    )
    assert mended.test_client().get(link).data == b"abc"


def test_an_app_that_makes_no_files_moves_to_a_new_machine(deploy, new_database, tmp_path):
    task = connect(deploy(url := new_database())).send("ask")
    assert connect(deploy(url, machine="two")).send("this", task=task).text == "this"
    assert not (tmp_path / "one").exists()


HELPERS = [connect, lambda app: pass_time(app, 1e6), lambda a: crash_after_each_step(a).__enter__()]


@pytest.mark.parametrize("helper", HELPERS)
def test_the_helpers_refuse_the_default_store(helper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = Flask("not_a_module")
    app.register_blueprint(agent_named("Old").blueprint)
    assert app.instance_path == str(tmp_path / "instance")
    with pytest.raises(RuntimeError, match="memory://"):
        helper(app)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_real", [True, False])
def test_the_helpers_refuse_a_store_that_a_real_server_had_first(
    deploy, shared_database, serve, stack, monkeypatch, is_real
):
    client = stack.enter_context(Client(serve(deploy(shared_database, TESTING=not is_real))))
    task = client.send("wait", wait=False)
    connect(deploy(shared_database))  # these tests started that server
    monkeypatch.setattr(testing, "_TESTS_BEGAN", now() + 1)
    if is_real:
        for helper in HELPERS:
            with pytest.raises(RuntimeError, match="real store"):
                helper(deploy(shared_database))
    else:
        pass_time(deploy(shared_database), timedelta(days=2))
    assert client.get_task(task.id).state.ended is not is_real
