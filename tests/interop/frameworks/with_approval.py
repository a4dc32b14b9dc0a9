import os
from functools import partial

import pydantic_ai as ai
from flask import Flask

from a2a_flask import Agent

llm = ai.Agent(
    f"openai-chat:{os.environ['OPENAI_MODEL']}", output_type=[str, ai.DeferredToolRequests]
)
agent = Agent("Concierge", "Books hotels.")


@llm.tool_plain(requires_approval=True)
def book(hotel: str) -> str:
    """Book a room."""
    return f"Booked {hotel}"


async def think(turn, prompt=None, history=(), approvals=None):
    """Stream the model's text. Return its messages, and a question for each call that waits."""
    run = llm.run_stream_events(
        prompt,
        message_history=ai.ModelMessagesTypeAdapter.validate_python(history),
        deferred_tool_results=approvals and ai.DeferredToolResults(approvals=approvals),
    )
    with turn.open_artifact() as answer:
        async with run as events:
            async for event in events:
                match event:
                    case ai.PartStartEvent(part=ai.TextPart(content=text)):
                        answer.write(text)
                    case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                        answer.write(text)
                    case ai.AgentRunResultEvent(result=result):
                        pass
    calls = [] if isinstance(result.output, str) else result.output.approvals
    questions = {c.tool_call_id: f"Allow {c.tool_name} {c.args_as_json_str()}?" for c in calls}
    return ai.ModelMessagesTypeAdapter.dump_python(result.all_messages(), mode="json"), questions


@agent.handler
async def chat(turn):
    history, questions = await turn.astep("think", partial(think, turn, turn.text))
    while questions:
        approvals = {call: turn.ask(text).text == "yes" for call, text in questions.items()}
        go_on = partial(think, turn, history=history, approvals=approvals)
        history, questions = await turn.astep("think", go_on)


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
