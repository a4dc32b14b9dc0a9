"""What a graph's models say, think and use."""

from typing import Any, Final
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.constants import TAG_NOSTREAM

from .steps import Place, current_place

#: The tag of a model whose words are for the caller, whatever its prompt.
_ANSWER: Final = "answer"


class Listener(BaseCallbackHandler):
    """Hears every model, inside the step that calls it."""

    run_inline = raise_error = ignore_chain = True

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, tags: Any = None, **kwargs: Any
    ) -> None:
        place, tags = current_place.get(), tags or ()
        options = (kwargs.get("options") or {}) | (kwargs.get("invocation_params") or {})
        is_data = options.get("ls_structured_output_format") or options.get("response_format")
        # A model with a prompt of the node's own may be judging or summing up, in private.
        is_answering = _ANSWER in tags or _ends_alike(messages[0], place.messages)
        if place.may_speak and is_answering and not is_data and TAG_NOSTREAM not in tags:
            # A draft, or the words of a model that has failed.
            place.unsay()
            place.speaker, place.has_streamed = run_id, False

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if (place := current_place.get()).speaker == run_id and chunk:
            _pass_on(place, chunk.message)

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        place, message = current_place.get(), getattr(response.generations[0][0], "message", None)
        if usage := getattr(message, "usage_metadata", None):
            place.run.count(usage["input_tokens"], usage["output_tokens"])
        if message and place.speaker == run_id and not place.has_streamed:
            _pass_on(place, message)

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        current_place.get().model_errors.append(error)

    # A model streams only if one of its handlers has these two.
    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def _ends_alike(prompt: list[BaseMessage], conversation: list[Any]) -> bool:
    last = convert_to_messages(conversation[-1:])
    return bool(last) and [each.text for each in prompt[-1:]] == [last[0].text]


def _pass_on(place: Place, message: BaseMessage) -> None:
    place.has_streamed = True
    if message.additional_kwargs or not isinstance(message.content, str):
        for block in message.content_blocks:
            if block["type"] == "reasoning":
                place.run.think(block.get("reasoning", ""))
    if text := str(message.text):
        place.said.append(text)
        place.run.say(text)
