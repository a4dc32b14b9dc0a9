"""Strands. By default it streams its answer as working updates, and on request as chunks."""

from strands import Agent, ToolContext, tool
from strands.agent.a2a_agent import A2AAgent
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer

from .program import main


@tool(context=True)
def ask(message: str, tool_context: ToolContext) -> str:
    """Ask the user."""
    return tool_context.interrupt("ask", reason=message)


def make_app(port, variant):
    def agent(context_id):
        model = OpenAIModel(model_id="fake")
        return Agent(model, tools=[ask], description="Forecasts.", callback_handler=None)

    chunks = variant == "chunks"
    server = A2AServer(agent_factory=agent, port=port, enable_a2a_compliant_streaming=chunks)
    return server.to_starlette_app()


async def call(url, variant, texts):
    agent = A2AAgent(url)
    for text in texts:
        result = await agent.invoke_async(text)
        yield "".join(block["text"] for block in result.message["content"])


main(make_app, call)
