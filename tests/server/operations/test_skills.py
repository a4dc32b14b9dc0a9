"""Skills and forms, over every binding."""

import pytest

from a2a_flask import InvalidParamsError, TaskState
from tests.skills.agents import PARCEL, post_office


@pytest.fixture
def client(reach, make_app):
    return reach(make_app(post_office(), A2A_DATABASE_URL="memory://"))()


def test_a_skill_is_reached_by_its_name_or_by_what_fits_it(client):
    assert client.send({"a": 5, "b": 2}, skill="add").data == {"total": 7}
    assert client.stream({"a": 5, "b": 2}, skill="subtract").result().data == {"total": 3}
    assert client.send(PARCEL).text == "Shipped in January"


@pytest.mark.parametrize("method", ["send", "stream"])
def test_input_that_does_not_fit_is_refused_by_field(client, method):
    with pytest.raises(InvalidParamsError) as caught:
        getattr(client, method)({"to": {"zip": "1"}, "colour": "red"}, skill="ship")

    assert caught.value.code == -32602
    assert caught.value.violations == {
        "message.parts[0].data/to/zip": "Length must be 4",
        "message.parts[0].data/day": "Missing data for required field",
        "message.parts[0].data/colour": "Unknown field",
    }
    assert "to.zip: Length must be 4" in caught.value.message


def test_a_form_is_repeated_until_its_answer_fits(client):
    task = client.send({"day": "soon"}, task=client.send("Hello", skill="register"))
    assert task.state is TaskState.INPUT_REQUIRED
    assert "day: Not a valid date" in task.text

    task = client.send({"a": 3}, task=client.send(PARCEL, task=task))
    assert task.data == {"month": 1, "a": 3, "same ticket": True}
