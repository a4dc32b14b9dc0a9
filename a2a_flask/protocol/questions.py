"""How a reply names the question that it answers, so that no later question can take it."""

from typing import Final

from . import forms
from .fields import rfc_3339
from .json_schema import member
from .messages import TaskStatus

#: In a reply's metadata: the ``question_id`` of the status that it answers.
ANSWERS: Final = "urn:a2a-flask:answers:v1"


def question_id(status: TaskStatus) -> str | None:
    """Return what names a paused task's question. A form that is repeated keeps its name."""
    if not status.state.paused:
        return None
    if status.message is None:
        return rfc_3339(status.timestamp) if status.timestamp else None
    form = forms.form_in(status.message)
    return (form and member(forms.tag_of(form), "id", str)) or status.message.message_id
