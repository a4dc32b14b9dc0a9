"""An agent on the official SDK, on all three bindings, with the scripted agent's commands."""

import asyncio
import socket

import grpc
import httpx
import uvicorn
from a2a import types
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse

from tests.support.guarded import TOKEN


class Scripted(AgentExecutor):
    async def execute(self, context, event_queue):
        command, _, argument = context.get_user_input().partition(" ")
        if command == "ping":
            await event_queue.enqueue_event(new_text_message("pong"))
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if command == "ask":
            if argument:
                await task.add_artifact([types.Part(text=argument)])
            await task.requires_input(task.new_agent_message([types.Part(text="Which day?")]))
            return
        if command == "sleep":
            await asyncio.sleep(float(argument))
        if command == "count":
            for number in range(int(argument)):
                await task.add_artifact([types.Part(text=f"{number} ")], "a", append=number > 0)
        else:
            await task.add_artifact(list(context.message.parts))
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class RequireToken(grpc.aio.ServerInterceptor):
    async def intercept_service(self, continuation, details):
        async def refuse(request, context):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "Who are you?")

        if ("authorization", f"Bearer {TOKEN}") in details.invocation_metadata:
            return await continuation(details)
        return grpc.unary_unary_rpc_method_handler(refuse)


def requiring_token(app):
    async def guarded(scope, receive, send):
        known = (b"authorization", f"Bearer {TOKEN}".encode()) in scope["headers"]
        public = scope["path"].startswith("/.well-known/")
        await (app if known or public else PlainTextResponse("No", 401))(scope, receive, send)

    return guarded


def card(addresses, skill):
    bearer = types.HTTPAuthSecurityScheme(scheme="Bearer")
    return types.AgentCard(
        name="Official",
        description="Built on a2a-sdk.",
        version="1",
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
            for binding, url in addresses.items()
        ],
        capabilities={"streaming": True, "push_notifications": True, "extended_agent_card": True},
        security_schemes={"bearer": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id=skill, name="n", description="d", tags=["t"])],
    )


async def main():
    listener = socket.create_server(("127.0.0.1", 0))
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    grpc_server = grpc.aio.server(interceptors=[RequireToken()])
    addresses = {
        "JSONRPC": f"http://{address}/rpc",
        "HTTP+JSON": f"http://{address}/rest",
        "GRPC": f"127.0.0.1:{grpc_server.add_insecure_port('127.0.0.1:0')}",
    }
    public, webhooks = card(addresses, "public"), InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Scripted(),
        InMemoryTaskStore(),
        public,
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(trust_env=False), webhooks),
        extended_agent_card=card(addresses, "private"),
    )
    add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)
    await grpc_server.start()
    routes = [
        *create_agent_card_routes(public),
        *create_jsonrpc_routes(handler, "/rpc"),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
    config = uvicorn.Config(requiring_token(Starlette(routes=routes)), lifespan="off")
    print(f"Serving the SDK's agent on {address}", flush=True)
    await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    asyncio.run(main())
