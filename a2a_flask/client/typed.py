"""Marking a send as being for a skill, or as the answer to a form, as the agent's card asks."""

from ..protocol import forms
from ..protocol.card import AgentCard
from ..protocol.messages import Message, Task
from ..protocol.requests import SendMessageRequest


def address_to_skill(request: SendMessageRequest, skill_id: str, card: AgentCard) -> None:
    """Name the skill in both ways: by its id, and by the media type of the message's data.

    An id that the card lacks is left for the agent to judge, since an extended card may have it.
    """
    message = request.message
    message.metadata = {**(message.metadata or {}), forms.SKILL_ID: skill_id}
    skill = next((each for each in card.skills if each.id == skill_id), None)
    takes, gives = forms.skill_types(card, skill) if skill else (None, None)
    data = next((part for part in message.parts if part.data is not None), None)
    if data and takes and forms.is_json(takes.media_type) and data.media_type in ("", forms.JSON):
        data.media_type = takes.media_type
    if skill and gives and (wishes := request.configuration) and not wishes.accepted_output_modes:
        wishes.accepted_output_modes = list(dict.fromkeys([gives.media_type, *skill.output_modes]))


def answer_form(message: Message, task: Task) -> None:
    """If the task shows a form and the message has one data part, mark that as the answer to it."""
    form = forms.form_in(task.status.message)
    places = [at for at, part in enumerate(message.parts) if part.data is not None]
    if form and len(places) == 1 and not forms.tag_of(answer := message.parts[places[0]]):
        form_id = forms.tag_of(form).get("id")
        message.parts[places[0]] = forms.tagged(answer, forms.ANSWER, id=form_id)


def extensions_used(message: Message) -> list[str]:
    """Return the URIs of those of the extensions that a message makes use of."""
    names_skill = forms.SKILL_ID in (message.metadata or ())
    uses = {
        forms.SCHEMAS_EXTENSION: names_skill,
        forms.HINTS_EXTENSION: names_skill,
        forms.INPUT_EXTENSION: any(map(forms.tag_of, message.parts)),
    }
    return [uri for uri, used in uses.items() if used]
