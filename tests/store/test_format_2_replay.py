"""Tasks that release 1.1.0 left unfinished go on, and repeat nothing.

``veteran`` and ``hotel`` made them, with ``made`` as "then", one scenario to a context. ``did``
lists the effects that each context has had since, and the hotel's under "hotel".
"""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
import redis
from marshmallow import Schema, fields

from a2a_flask import Agent, Client, InputRequired, StepFailed, TaskState, delegate
from a2a_flask.testing import connect, pass_time
from tests.support.waiting import eventually

#: The hotel's address in the dumps. Its client calls the app, so nothing is sent there.
HOTEL_URL = "http://127.0.0.1:1/hotel"


class Seat(Schema):
    row = fields.Integer(required=True)


def hotel(did):
    agent = Agent("Hotel", "Asks before it books.")

    @agent.handler
    def book(turn):
        turn.step("look", lambda: did["hotel"].append(turn.text))
        turn.artifact("Rooms are free")
        answers = [turn.ask("How many nights?").text]
        if turn.text == "Suite":
            answers.append(turn.ask("How many beds?").text)
        return f"{turn.text}: {' '.join(answers)}"

    return agent


def veteran(made, did, clients):
    agent = Agent("Veteran", "Carries on.")

    def act(turn, what):
        effects = did[turn.task.context_id]
        effects.append(what)
        if made == "then" and what == "pay" and effects.count(what) == 1:
            raise ValueError("The bank is down.")
        return f"{what} {made}"

    def step(turn, name):
        return turn.step(name, lambda: act(turn, name))

    def loop(turn):
        sent = []
        for batch in ("ab", "cd", "e"):
            for letter in batch:
                sent.append(turn.step("send", lambda: act(turn, letter)))  # noqa: B023
            turn.artifact(f"Sent {batch}")
            if batch != "e":
                sent.append(turn.wait_for(f"after {batch}", status=f"Is {batch} right?"))
        return ", ".join(sent)

    def questions(turn):
        day, held = turn.ask("Which day?").text, step(turn, "hold")
        return f"{day}, {held}, {turn.ask('Which hour?').text}, {step(turn, 'book')}"

    def named(turn):
        return f"{step(turn, 'hold')}, {turn.ask('Which account?', name='account').text}"

    def form(turn):
        return f"{step(turn, 'hold')}, row {turn.ask('Which seat?', schema=Seat)['row']}"

    def changed(turn):
        amount = 10 if made == "then" else 1000
        step(turn, "hold")
        turn.ask(f"Pay {amount}?")
        return step(turn, f"pay {amount}")

    def early(turn):
        held = step(turn, "hold")
        return f"{held}, {turn.wait_for('first')}, {turn.wait_for('second')}"

    def failed(turn):
        turn.step("quote", lambda: iter([act(turn, "quote")]))
        return step(turn, "pay")

    def late(turn):
        held = step(turn, "hold")
        return f"{held}, {turn.wait_for('go', timeout=0.001 if made == 'then' else None)}"

    def undone(turn):
        step(turn, "reserve")
        try:
            step(turn, "pay")
        except StepFailed:
            step(turn, "release")
            raise
        return step(turn, "ship")

    def retried(turn):
        return f"{failed(turn)}, {turn.wait_for('go')}, {step(turn, 'ship')}"

    def passing(turn, content=None):
        step(turn, "charge")
        return delegate(turn, clients["hotel"], content)

    def remembering(turn):
        if "choice" not in turn.memory:
            turn.memory["choice"] = "hotel" if made == "then" else "hostel"
        step(turn, "charge")
        return delegate(turn, clients[turn.memory["choice"]])

    def relaying(turn):
        outcome = passing(turn)
        while isinstance(outcome, InputRequired):
            outcome = delegate(turn, clients["hotel"], turn.ask(outcome.message).parts)
        return outcome

    def paging(turn, read):
        for page in range(turn.memory.get("next", 0), 4):
            turn.artifact(read(page))
            turn.memory["next"] = page + 1
            turn.checkpoint()
            if made == "then" and page == 1:
                act(turn, "hang")
                turn.sleep(3600)

    scenarios = {
        **{each.__name__: each for each in (loop, questions, named, form, changed, early, failed)},
        **{each.__name__: each for each in (late, undone, retried, passing, remembering, relaying)},
        "explicit": lambda turn: passing(turn, "Refund 42"),
        "derived": lambda turn: passing(turn, f"Book {turn.text}"),
        "pages": lambda turn: paging(turn, lambda page: act(turn, str(page))),
        "steps": lambda turn: paging(turn, lambda page: step(turn, str(page))),
        "alike": lambda turn: paging(
            turn, lambda page: turn.step("read", lambda: act(turn, str(page)))
        ),
    }

    @agent.handler(retries=1)
    def carry_on(turn):
        return scenarios[turn.task.context_id.partition("-")[0]](turn)

    return agent


def load(url, hotel_url):
    name = "format_2_replay.jsonl" if url.startswith("redis") else "format_2_replay.sql"
    dump = Path(__file__).with_name(name).read_text("utf-8").replace(HOTEL_URL, hotel_url)
    if url.startswith("redis"):
        server, _, prefix = url.partition("?prefix=")
        with redis.Redis.from_url(server) as client, client.pipeline() as batch:
            for command, key, *arguments in map(json.loads, dump.splitlines()):
                batch.execute_command(command, prefix + key.removeprefix("a2a"), *arguments)
            batch.execute()
    else:
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(dump)


@pytest.fixture
def did():
    return defaultdict(list)


@pytest.fixture
def clients():
    return {}


@pytest.fixture(params=["sqlite", "redis"])
def database(request, new_database):
    return new_database(request.param)


@pytest.fixture
def idle_app(database, make_app, stack, did, clients):
    """It has not yet opened its database."""
    app = make_app(veteran("now", did, clients), A2A_DATABASE_URL=database, A2A_OPEN_TASK_LIST=True)
    app.register_blueprint((kid := hotel(did)).blueprint, url_prefix="/hotel")
    # The stored tasks know it as an agent at that address, which a test's own client is not.
    session = stack.enter_context(connect(app, kid, url=HOTEL_URL))._session
    clients["hotel"] = Client(HOTEL_URL, session=session, retry_for=0)
    return app


@pytest.fixture
def app(idle_app, database):
    load(database, HOTEL_URL)
    return idle_app


@pytest.fixture
def client(app):
    with connect(app, caller="Zoë") as client:
        yield client


def only(client, context_id, state=None):
    (task,) = client.list_tasks(context_id=context_id, state=state, include_artifacts=True)
    return task


def texts(task):
    return [artifact.text for artifact in task.artifacts]


def flask_a2a(app, *arguments):
    """Run a command, and wait until the turns that it started have ended or parked."""
    command = ["a2a", *arguments]
    result = app.test_cli_runner().invoke(args=command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    pass_time(app, 0)


def retry_of(app, client, failed):
    flask_a2a(app, "retry", failed.id)
    tasks = client.list_tasks(context_id=failed.context_id)
    (retry,) = (task.id for task in tasks if task.id != failed.id)
    return retry


def assert_completed(task, before, new):
    """It has its artifacts from before, with their ids, and only these besides."""
    assert task.state is TaskState.COMPLETED, task.text
    assert texts(task) == texts(before) + new
    assert task.artifacts[: len(before.artifacts)] == before.artifacts


def test_a_loop_of_steps_with_one_name_goes_on_through_two_waits(app, client, did):
    parked = only(client, "loop", TaskState.WORKING)
    flask_a2a(app, "wake", parked.id, "after ab", '"yes"')
    assert client.get_task(parked).status.message.text == "Is cd right?"
    flask_a2a(app, "wake", parked.id, "after cd", '"sure"')
    result = "a then, b then, yes, c now, d now, sure, e now"
    assert_completed(client.get_task(parked), parked, ["Sent cd", "Sent e", result])
    assert did["loop"] == ["c", "d", "e"]


@pytest.mark.parametrize(
    ("context_id", "reply", "result", "effects"),
    [
        ("questions", "Noon", "Friday, hold then, Noon, book now", ["book"]),
        ("named", "Savings", "hold then, Savings", []),
        ("form", {"row": 7}, "hold then, row 7", []),
    ],
)
def test_an_open_question_takes_its_answer(client, did, context_id, reply, result, effects):
    asking = only(client, context_id, TaskState.INPUT_REQUIRED)
    assert_completed(client.send(reply, task=asking), asking, [result])
    assert did[context_id] == effects


def test_a_repeated_form_may_be_repeated_again(client):
    again = client.send({"row": "aisle"}, task=only(client, "form"))
    assert again.state is TaskState.INPUT_REQUIRED
    assert client.send({"row": 7}, task=again).text == "hold then, row 7"


def test_a_question_that_now_reads_differently_is_asked_anew(client, did):
    asking = only(client, "changed", TaskState.INPUT_REQUIRED)
    assert asking.text == "Pay 10?"
    again = client.send("yes", task=asking)
    assert (again.state, again.text, did["changed"]) == (TaskState.INPUT_REQUIRED, "Pay 1000?", [])
    assert client.send("yes", task=again).text == "pay 1000 now"
    assert did["changed"] == ["pay 1000"]


def test_a_wake_that_came_early_is_kept(app, client, did):
    parked = only(client, "early", TaskState.WORKING)
    flask_a2a(app, "wake", parked.id, "first", '"on time"')
    assert_completed(client.get_task(parked), parked, ["hold then, on time, early"])
    assert did["early"] == []


@pytest.mark.parametrize("context_id", ["failed", "failed-compacted"])
def test_a_retry_runs_only_the_step_that_failed(app, client, did, context_id):
    failed = only(client, context_id, TaskState.FAILED)
    retry = retry_of(app, client, failed)
    assert_completed(client.get_task(retry), failed, ["pay now"])
    assert did[context_id] == ["pay"]


def test_a_retry_after_a_timeout_waits_anew(app, client, did):
    failed = only(client, "late", TaskState.FAILED)
    retry = retry_of(app, client, failed)
    assert client.get_task(retry).state is TaskState.WORKING
    flask_a2a(app, "wake", retry, "go", '"at last"')
    assert_completed(client.get_task(retry), failed, ["hold then, at last"])
    assert did["late"] == []


@pytest.mark.parametrize("context_id", ["undone", "undone-compacted"])
def test_a_retry_never_ships_what_was_released(app, client, did, context_id):
    retry = retry_of(app, client, only(client, context_id, TaskState.FAILED))
    assert (client.get_task(retry).state, did[context_id]) in [
        (TaskState.COMPLETED, ["reserve", "pay", "ship"]),
        (TaskState.FAILED, []),
    ]


@pytest.mark.parametrize("woken", [TaskState.WORKING, TaskState.FAILED], ids=["own", "first"])
def test_a_parked_retry_is_woken_by_either_id(app, client, did, woken):
    parked = only(client, "retried", TaskState.WORKING)
    flask_a2a(app, "wake", only(client, "retried", woken).id, "go", '"go"')
    assert_completed(client.get_task(parked), parked, ["pay then, go, ship now"])
    assert did["retried"] == ["ship"]


@pytest.mark.parametrize(
    ("context_id", "result"),
    [
        ("passing", "Rome: 3"),
        ("passing-second", "Suite: 2 3"),
        ("explicit", "Refund 42: 3"),
        ("derived", "Book Rome: 3"),
        ("remembering", "Rome: 3"),
        ("relaying", "Rome: 3"),
        ("relaying-second", "Suite: 2 3"),
    ],
)
def test_a_reply_answers_the_question_of_a_delegate(client, did, context_id, result):
    asking = only(client, context_id, TaskState.INPUT_REQUIRED)
    assert_completed(client.send("3", task=asking), asking, [result])
    assert (did[context_id], did["hotel"]) == ([], [])


@pytest.mark.parametrize("context_id", ["passing-first", "relaying-first"])
def test_a_delegate_may_go_on_to_ask_more(client, did, context_id):
    asking = only(client, context_id, TaskState.INPUT_REQUIRED)
    second = client.send("2", task=asking)
    assert second.text == "How many beds?"
    assert_completed(client.send("3", task=second), asking, ["Suite: 2 3"])
    assert (did[context_id], did["hotel"]) == ([], [])


@pytest.mark.parametrize("context_id", ["explicit", "relaying"])
def test_a_cancel_reaches_the_delegate_that_asked(idle_app, database, serve, clients, context_id):
    # A real server, since any living client of an address may carry a cancel, another test's too.
    load(database, hotel_url := serve(idle_app) + "/hotel")
    with Client(hotel_url) as kid, connect(idle_app, caller="Zoë") as client:
        clients["hotel"] = kid
        asking = only(client, context_id, TaskState.INPUT_REQUIRED)
        client.cancel(asking)
        (canceled,) = eventually(lambda: list(kid.list_tasks(state=TaskState.CANCELED)))
        # A relayed artifact's id ends with that of the original.
        (original,) = kid.get_task(canceled).artifacts
        assert asking.artifacts[0].artifact_id.endswith(original.artifact_id)


@pytest.mark.parametrize("context_id", ["pages", "steps", "alike"])
def test_a_released_turn_goes_on_from_its_checkpoint(client, did, context_id):
    task = client.wait(only(client, context_id), timeout=30)
    # The records of steps with one name do not say which page each was for, so that may fail.
    if context_id == "alike" and task.state is TaskState.FAILED:
        assert did[context_id] == []
    else:
        assert task.state is TaskState.COMPLETED
        assert texts(task) == ["0 then", "1 then", "2 now", "3 now"]
        assert did[context_id] == ["2", "3"]
