"""fasta2a, which serves Pydantic AI's agents."""

from uuid import uuid4

from fasta2a.client import A2AClient
from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent

from .program import main


def make_app(port, variant):
    return agent_to_a2a(Agent("openai-chat:fake", name="forecast"), url=f"http://127.0.0.1:{port}")


async def call(url, variant, texts):
    client = A2AClient(url)
    for text in texts:
        message = {"role": "user", "parts": [{"text": text}], "message_id": str(uuid4())}
        task = (await client.send_message(message))["result"].get("task", {})
        holders = [*task.get("artifacts", ()), task.get("status", {}).get("message", {})]
        yield "".join(part["text"] for each in holders for part in each.get("parts", ()))


main(make_app, call)
