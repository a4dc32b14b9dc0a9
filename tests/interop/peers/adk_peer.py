"""Google ADK. It has two executors, and its client asks for the newer by an extension."""

from google.adk.a2a.executor.a2a_agent_executor import A2aAgentExecutor
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.agents.remote_a2a_agent import AGENT_CARD_WELL_KNOWN_PATH, RemoteA2aAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.adk.tools import request_input
from google.genai import types

from .program import main


def make_app(port, variant):
    def executor(runner):
        return A2aAgentExecutor(runner=runner, force_new_version=variant == "newer")

    agent = LlmAgent(name="forecast", model=OpenAILlm(model="fake"), tools=[request_input])
    return to_a2a(agent, host="127.0.0.1", port=port, agent_executor_factory=executor)


async def call(url, variant, texts):
    card = url + AGENT_CARD_WELL_KNOWN_PATH
    runner = InMemoryRunner(RemoteA2aAgent("ours", card, use_legacy=variant != "newer"))
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
    question = None
    for text in texts:
        part = types.Part(text=text)
        if question:  # ADK shows a question as a function call, and wants its response
            response = {"id": question.id, "name": question.name, "response": {"result": text}}
            part = types.Part(function_response=types.FunctionResponse(**response))
        message = types.Content(role="user", parts=[part])
        events = runner.run_async(user_id="u", session_id=session.id, new_message=message)
        kept = [event async for event in events if event.content and not event.partial]
        parts = [part for event in kept for part in event.content.parts if not part.thought]
        question = next((part.function_call for part in parts if part.function_call), None)
        yield str(question.args) if question else "".join(part.text or "" for part in parts)


main(make_app, call)
