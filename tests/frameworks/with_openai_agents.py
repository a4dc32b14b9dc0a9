from functools import cache

from agents import Agent, OpenAIChatCompletionsModel, function_tool
from openai import AsyncOpenAI

from a2a_flask.frameworks import from_openai_agents

from . import tools


@cache
def client_of(model_url):
    return AsyncOpenAI(base_url=model_url, api_key="none")


def agent_of(model_url, name="Desk", **fields):
    usual = {
        "instructions": tools.INSTRUCTIONS,
        "model": OpenAIChatCompletionsModel("fake", client_of(model_url)),
        "tools": [
            *map(function_tool, tools.FREE),
            *(function_tool(each, needs_approval=True) for each in tools.NEED_APPROVAL),
        ],
    }
    return Agent(name, **usual | fields)


def handler(model_url, output=None, **options):
    return from_openai_agents(agent_of(model_url, output_type=output), **options)
