import os

import pydantic_ai as ai
from flask import Flask

from a2a_flask import Agent, Client, Role, Turn

expert = Client(os.environ["EXPERT_URL"])
llm = ai.Agent(f"openai-chat:{os.environ['OPENAI_MODEL']}", deps_type=Turn)
agent = Agent("Guide", "Plans days out.")


@llm.tool
async def forecast(context: ai.RunContext[Turn], city: str) -> str:
    """Look up the weather in a city."""
    context.deps.progress(f"Looking up {city}")
    return f"Sunny in {city}"


@llm.tool_plain
def ask_expert(question: str) -> str:
    """Ask the travel expert."""
    return expert.send(question).text


@agent.handler
async def answer(turn):
    history = [
        ai.ModelRequest([ai.UserPromptPart(message.text)])
        if message.role is Role.USER
        else ai.ModelResponse([ai.TextPart(message.text)])
        for message in turn.conversation(limit=20)
    ]
    async with llm.run_stream_events(turn.text, deps=turn, message_history=history) as events:
        async for event in events:
            match event:
                case ai.PartStartEvent(part=ai.TextPart(content=text)):
                    yield text
                case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                    yield text


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
