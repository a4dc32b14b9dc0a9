from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from a2a_flask.frameworks import from_pydantic_ai

from .tools import FREE, INSTRUCTIONS, NEED_APPROVAL


def chat_model(model_url):
    return OpenAIChatModel("fake", provider=OpenAIProvider(base_url=model_url, api_key="none"))


def handler(model_url, output=None, **options):
    agent = Agent(
        chat_model(model_url),
        system_prompt=INSTRUCTIONS,
        output_type=output or str,
        tools=[*FREE, *(Tool(each, requires_approval=True) for each in NEED_APPROVAL)],
    )
    return from_pydantic_ai(agent, **options)
