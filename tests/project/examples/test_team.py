import pytest
from flask import request

from a2a_flask import Client, TaskState
from a2a_flask.protocol import TaskStatusUpdateEvent
from a2a_flask.testing import shutdown
from examples.team import create_app


@pytest.fixture
def posts():
    """The path and status of each POST that the app has answered."""
    return []


@pytest.fixture
def planner(serve, stack, monkeypatch, tmp_path, posts):
    # The app is told its own address, so the server comes first.
    url = serve(lambda environ, start_response: app(environ, start_response))
    monkeypatch.setenv("FLASK_A2A_PUBLIC_URL", url)
    monkeypatch.setenv("FLASK_A2A_DATABASE_URL", f"sqlite:///{tmp_path}/a2a.db")
    app = create_app()
    stack.callback(shutdown, app)

    @app.after_request
    def record(response):
        if request.method == "POST":
            posts.append((request.path, response.status_code))
        return response

    return stack.enter_context(Client(url))


@pytest.mark.parametrize(
    ("city", "note"),
    [
        ("Oslo", "Blue Air is the cheapest, at 95 euros."),
        ("Rome", "Red Air is the cheapest, at 90 euros."),
    ],
)
def test_the_planner_reports_the_lowest_fare_quoted(planner, city, note):
    with planner.stream(city) as stream:
        statuses = [event.status for event in stream if isinstance(event, TaskStatusUpdateEvent)]
    assert [status.message.text for status in statuses if status.message] == [note, "Which day?"]


def test_the_booking_falls_back_to_the_open_desk_whose_questions_reach_the_caller(planner, posts):
    task = planner.send("Friday", task=planner.send("Oslo"))
    assert task.text == "Book Oslo on Friday? (yes or no)"
    task = planner.send("yes", task=task)
    assert (task.state, task.text) == (TaskState.COMPLETED, "Booked Oslo on Friday.")
    desks = [post for post in posts if post[0].endswith("-desk")]
    # Three sends, and before each answer a look at whether the question still stands.
    assert desks == [("/night-desk", 503)] + [("/day-desk", 200)] * 5


def test_the_task_fails_if_no_airline_flies_there(planner):
    task = planner.send("Atlantis")
    assert (task.state, task.text) == (TaskState.FAILED, "No airline has quoted a fare.")
