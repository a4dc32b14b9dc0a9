"""Databases and files left by the second stored format. Later versions must pass this unchanged.

``archivist`` made them, with ``made`` as "then". Whatever says "now" was done again.
"""

import io
import shutil
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from marshmallow import Schema, fields

from a2a_flask import Agent, Client, InputRequired, StepFailed, TaskState, delegate
from a2a_flask.server.agent_tasks import AgentTasks
from a2a_flask.testing import connect, pass_time
from tests.store.dumps import load_dump
from tests.support.waiting import eventually

TURNS = 20


class Seat(Schema):
    row = fields.Integer(required=True)


class Booking(Schema):
    city = fields.String(required=True)
    code = fields.String(load_default=lambda: uuid.uuid4().hex)


def archivist(made, helper):
    agent = Agent("Archivist", "Carries on.")

    def refuse():
        raise ValueError(made)

    def journey(turn):
        kept = [turn.step("twice", lambda: made), turn.step("twice", lambda: f"{made} too")]
        kept.append(turn.step("outer", lambda: turn.step("inner é", lambda: {"made": made})))
        kept.append(turn.step("stream", lambda: iter(["streamed ", made])))
        try:
            turn.step("refuse", refuse)
        except StepFailed as failure:
            kept.append(f"{failure.error_type} {failure.message}")
        turn.progress("Halfway")
        turn.artifact(turn.file(io.BytesIO(b"a receipt"), name="receipt.txt"))
        kept.append(delegate(turn, helper, "Help").state.name)
        kept.append(turn.ask("Which day?").text)
        kept.append(turn.ask("Which seat?", schema=Seat, name="seat"))
        kept.append(turn.wait_for("go"))
        turn.wait_until(timedelta(milliseconds=1))
        kept.append(turn.wait_for("go"))
        return {"kept": kept}

    @agent.handler(overlap="queue")
    def carry_on(turn):
        match turn.text.split():
            case ["journey"]:
                return journey(turn)
            case ["sleep"]:
                turn.wait_until(datetime(2100, 1, 1, tzinfo=UTC))
            case ["fail"]:
                paid = turn.step("pay", lambda: f"paid {made}")
                return refuse() if made == "then" else paid
            case ["chat", number]:
                if number == "0":
                    turn.artifact("answer 0")
                return InputRequired(f"after {number}")
            case ["recall"]:
                return [message.text for message in turn.conversation()]
        return f"{turn.text} {made}"

    @agent.skill(input=Booking)
    def book(turn, booking):
        """Book a seat."""
        first_code = turn.step("reserve", lambda: booking["code"])
        seat = turn.ask("Which seat?", schema=Seat)
        return {"city": booking["city"], **seat, "same code": booking["code"] == first_code}

    return agent


@pytest.fixture(params=["sqlite", "redis"])
def app(request, make_app, new_database, tmp_path):
    load_dump(2, url := new_database(request.param))
    files = shutil.copytree(Path(__file__).with_name("format_2_files"), tmp_path / "files")
    # The links have run out, whatever the date.
    config = {"A2A_DATABASE_URL": url, "A2A_FILES_URL": str(files), "A2A_FILE_LINK_SECONDS": 0}
    with Client("http://127.0.0.1:1", retry_for=0) as absent:
        yield make_app(archivist("now", absent), **config)


@pytest.fixture
def client(app):
    with connect(app, caller="Zoë") as client:
        yield client


def only(client, context_id, state):
    (task,) = client.list_tasks(context_id=context_id, state=state, include_artifacts=True)
    return task


def flask_a2a(app, *arguments):
    result = app.test_cli_runner().invoke(args=["a2a", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_its_tasks_are_found_by_caller_and_by_context(app, client):
    tasks = AgentTasks(app.extensions["a2a_flask"].mounts[0].agent)
    with app.app_context():
        hers = {task.id for task in tasks.list(caller="Zoë")}
        assert hers == {task.id for task in client.list_tasks()} != set()
        for task in client.list_tasks():
            assert task.id in [each.id for each in tasks.list(context_id=task.context_id)]


def test_a_parked_workflow_goes_on_and_does_nothing_twice(app, client, tmp_path):
    parked = only(client, "journey", TaskState.WORKING)
    held = only(client, "journey", TaskState.SUBMITTED)
    with client.subscribe(parked) as stream:
        next(events := iter(stream))
        flask_a2a(app, "wake", parked.id, "go", '"second"')
        updates = [event for event in events if hasattr(event, "artifact")]
    done = client.get_task(parked)
    *earlier, result = done.artifacts
    assert result.parts[0].data["kept"] == [
        *("then", "then too", {"made": "then"}, "streamed then", "ValueError then"),
        *("COMPLETED", "Friday", {"row": 7}, "first", "second"),
    ]
    assert earlier == parked.artifacts
    assert [update.artifact for update in updates] == [result]
    streamed, receipt, help_ = earlier
    assert (streamed.text, help_.text) == ("streamed then", "Helped")
    assert client.download(receipt.parts[0], tmp_path / "saved").read_bytes() == b"a receipt"
    assert client.wait(held, timeout=30).text == "held now"


def test_a_skill_takes_the_answer_to_its_form_and_keeps_its_defaults(client):
    asking = only(client, "booking", TaskState.INPUT_REQUIRED)
    booked = client.send({"row": 3}, task=asking)
    assert booked.data == {"city": "Oslo", "row": 3, "same code": True}


def test_a_timer_fires_at_its_time(app, client):
    left = datetime(2100, 1, 1, tzinfo=UTC) - datetime.now(UTC)
    pass_time(app, left - timedelta(days=1))
    only(client, "sleep", TaskState.WORKING)
    pass_time(app, timedelta(days=2))
    assert only(client, "sleep", TaskState.COMPLETED).text == "sleep now"


def test_a_failed_task_is_taken_up_with_its_steps(app, client):
    flask_a2a(app, "retry", only(client, "fail", TaskState.FAILED).id)
    (done,) = eventually(
        lambda: list(client.list_tasks(context_id="fail", state=TaskState.COMPLETED))
    )
    assert client.get_task(done).text == "paid then"


@pytest.mark.parametrize(
    ("context_id", "state", "last"),
    [("long", TaskState.INPUT_REQUIRED, []), ("compacted", TaskState.COMPLETED, ["bye"])],
)
def test_a_long_task_is_read_whole(client, context_id, state, last):
    task = only(client, context_id, state)
    said = [text for number in range(TURNS) for text in (f"chat {number}", f"after {number}")]
    assert [message.text for message in task.history] == said + last
    assert task.artifacts[0].text == "answer 0"
    recalled = client.send("recall", context_id=context_id).data
    assert recalled[:3] == ["chat 0", "answer 0", "after 0"]
