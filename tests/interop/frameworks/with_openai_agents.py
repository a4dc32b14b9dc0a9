import os

import agents
from flask import Flask
from openai import AsyncOpenAI

from a2a_flask import Agent, Client, Role, Turn

ROLES = {Role.USER: "user", Role.AGENT: "assistant"}

expert = Client(os.environ["EXPERT_URL"])
agent = Agent("Guide", "Plans days out.")


@agents.function_tool
async def forecast(run: agents.RunContextWrapper[Turn], city: str) -> str:
    """Look up the weather in a city."""
    run.context.progress(f"Looking up {city}")
    return f"Sunny in {city}"


@agents.function_tool
def ask_expert(question: str) -> str:
    """Ask the travel expert."""
    return expert.send(question).text


model = agents.OpenAIChatCompletionsModel(os.environ["OPENAI_MODEL"], AsyncOpenAI())
llm = agents.Agent("Guide", model=model, tools=[forecast, ask_expert])


@agent.handler
async def answer(turn):
    messages = [*turn.conversation(limit=20), turn.message]
    items = [{"role": ROLES[message.role], "content": message.text} for message in messages]
    run = agents.Runner.run_streamed(llm, items, context=turn)
    try:
        async for event in run.stream_events():
            if (
                event.type == "raw_response_event"
                and event.data.type == "response.output_text.delta"
            ):
                yield event.data.delta
    finally:
        run.cancel()  # The run is a task of its own, which would outlive a canceled turn.


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
