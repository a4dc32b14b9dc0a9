"""An agent on a2a-sdk 0.3, with the scripted agent's commands."""

import asyncio
import socket

import httpx
import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.utils import new_agent_text_message, new_task
from starlette.responses import PlainTextResponse

from tests.support.guarded import TOKEN


class Scripted(AgentExecutor):
    async def execute(self, context, event_queue):
        command, _, argument = context.get_user_input().partition(" ")
        if command == "ping":
            await event_queue.enqueue_event(new_agent_text_message("pong"))
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if command == "ask":
            await task.requires_input(new_agent_text_message("Which day?"), final=True)
            return
        if command == "sleep":
            await asyncio.sleep(float(argument))
        if command == "count":
            for number in range(int(argument)):
                await task.add_artifact([types.TextPart(text=f"{number} ")], "a", append=number > 0)
        else:
            await task.add_artifact(context.message.parts)
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def requiring_key(app):
    async def guarded(scope, receive, send):
        known = (b"x-key", TOKEN.encode()) in scope["headers"]
        public = scope["path"].startswith("/.well-known/")
        await (app if known or public else PlainTextResponse("No", 401))(scope, receive, send)

    return guarded


def card(address, skill):
    return types.AgentCard(
        name="Official",
        description="Built on a2a-sdk 0.3.",
        version="1",
        url=f"http://{address}/",
        additional_interfaces=[
            types.AgentInterface(url=f"http://{address}/rest", transport="HTTP+JSON")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=True),
        supports_authenticated_extended_card=True,
        security_schemes={"key": types.APIKeySecurityScheme(name="X-Key", in_="header")},
        security=[{"key": []}],
        default_input_modes=["text"],
        default_output_modes=["text"],
        skills=[types.AgentSkill(id=skill, name="n", description="d", tags=["t"])],
    )


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    webhooks = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Scripted(),
        InMemoryTaskStore(),
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(trust_env=False), webhooks),
    )
    served = card(address, "public"), handler, card(address, "private")
    app = A2AStarletteApplication(*served).build()
    app.mount("/rest", A2ARESTFastAPIApplication(*served).build())
    print(f"Serving the SDK's agent on {address}", flush=True)
    uvicorn.Server(uvicorn.Config(requiring_key(app), lifespan="off")).run([listener])


if __name__ == "__main__":
    main()
