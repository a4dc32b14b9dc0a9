from a2a_flask import TaskState
from a2a_flask.testing import connect
from examples import booking


def test_echo_streams_the_text_back_a_word_at_a_time(call):
    with call("examples.echo:app").stream("Grüße,  wide\nworld ") as stream:
        assert list(stream.iter_text()) == ["Grüße,  ", "wide\n", "world "]
        assert stream.task.state is TaskState.COMPLETED


def test_booking_asks_until_it_knows_enough(call):
    client = call("examples.booking:app", workers=2)
    task = client.send("Oslo")
    for question, answer in [
        ("Which day?", "soon"),
        ("Please name a day of the week.", "friday"),
        ("Book Oslo on Friday? (yes or no)", "Yes"),
    ]:
        assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, question)
        task = client.send(answer, task=task)
    assert (task.state, task.text) == (TaskState.COMPLETED, "Booked Oslo on Friday.")
    assert task.data == {"city": "Oslo", "day": "Friday"}


def test_nothing_is_booked_without_a_yes(make_app):
    with connect(make_app(booking.agent)) as client:
        task = client.send("no", task=client.send("Monday", task=client.send("Rome")))
    assert (task.text, task.artifacts) == ("Nothing was booked.", [])
