from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI

from a2a_flask.frameworks import from_langgraph

from . import tools


def chat_model(model_url):
    return ChatOpenAI(model="fake", base_url=model_url, api_key="none", stream_usage=True)


def handler(model_url, output=None, **options):
    agent = create_agent(
        chat_model(model_url),
        [*tools.FREE, *tools.NEED_APPROVAL],
        system_prompt=tools.INSTRUCTIONS,
        middleware=[
            HumanInTheLoopMiddleware({each.__name__: True for each in tools.NEED_APPROVAL})
        ],
        response_format=output and ProviderStrategy(output),
    )
    return from_langgraph(agent, **options)
