"""The other ways in which people call the frameworks. The message's first word picks one."""

import asyncio

import agents
import pydantic_ai as ai
from flask import Flask
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from a2a_flask import Agent

MODEL = "openai-chat:fake"
llm = ai.Agent(MODEL)
shared_client = AsyncOpenAI(max_retries=0, timeout=5)


async def run_stream(prompt):
    async with llm.run_stream(prompt) as result:
        async for text in result.stream_text(delta=True):
            yield text


def pydantic_run_sync(prompt):
    return ai.Agent(MODEL).run_sync(prompt).output


def runner_run_sync(prompt):
    model = agents.OpenAIChatCompletionsModel("fake", AsyncOpenAI())
    return agents.Runner.run_sync(agents.Agent("A", model=model), prompt).final_output


def asyncio_run(prompt):
    async def ask():
        async with DefaultAsyncHttpxClient() as http:
            return (await ChatOpenAI(model="fake", http_async_client=http).ainvoke(prompt)).text

    return asyncio.run(ask())


def shared_by_asyncio_run(prompt):
    messages = [{"role": "user", "content": prompt}]
    reply = asyncio.run(shared_client.chat.completions.create(model="fake", messages=messages))
    return reply.choices[0].message.content


shared_llm = ai.Agent(MODEL)


def shared_by_run_sync(prompt):
    return shared_llm.run_sync(prompt).output


async def nested_pydantic(prompt):
    return pydantic_run_sync(prompt)


async def nested_runner(prompt):
    return runner_run_sync(prompt)


agent = Agent("Others", "Calls a model in many ways.")


@agent.handler
def dispatch(turn):
    name, prompt = turn.text.split(maxsplit=1)
    return globals()[name](prompt)


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
