"""Our client beside the SDK's, both calling the same server."""

import asyncio
import os
import time
from functools import partial

from a2a_flask import Client
from a2a_flask.protocol import TaskArtifactUpdateEvent

from . import script
from .figures import compare, take_turns
from .rig import SDK_TRACING_OFF
from .wire import expect


class Ours:
    def __init__(self, rig, url):
        self._client = rig.enter_context(Client(url))
        self._task = self._client.send("hi")

    def send(self, calls):
        return [self._client.send("hi").text for _ in range(calls)]

    def get(self, calls):
        return [self._client.get_task(self._task.id).text for _ in range(calls)]

    def stream(self, chunks):
        with self._client.stream(f"count {chunks}") as stream:
            updates = (event for event in stream if isinstance(event, TaskArtifactUpdateEvent))
            return [text for update in updates if (text := update.artifact.parts[0].text)]


class Sdk:
    def __init__(self, rig, url):
        # The SDK reads this as it is imported.
        os.environ.update(SDK_TRACING_OFF)
        import uvloop
        from a2a import helpers, types
        from a2a.client import ClientConfig, create_client

        self._types, self._new_message = types, helpers.new_text_message
        self._run = rig.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop)).run
        self._blocking, self._streaming = clients = [
            self._run(create_client(url, ClientConfig(streaming=streaming)))
            for streaming in (False, True)
        ]
        for client in clients:
            rig.callback(lambda client=client: self._run(client.close()))
        self._task = self._run(self._say(self._blocking, "hi"))[0].task

    async def _say(self, client, text):
        message = self._new_message(text, role=self._types.Role.ROLE_USER)
        request = self._types.SendMessageRequest(message=message)
        return [event async for event in client.send_message(request)]

    def _texts(self, calls, fetch):
        async def all_calls():
            return [(await fetch()).artifacts[0].parts[0].text for _ in range(calls)]

        return self._run(all_calls())

    def send(self, calls):
        async def fetch():
            return (await self._say(self._blocking, "hi"))[0].task

        return self._texts(calls, fetch)

    def get(self, calls):
        request = self._types.GetTaskRequest(id=self._task.id)
        return self._texts(calls, partial(self._blocking.get_task, request))

    def stream(self, chunks):
        events = self._run(self._say(self._streaming, f"count {chunks}"))
        parts = (part for event in events for part in event.artifact_update.artifact.parts)
        return [part.text for part in parts if part.text]


def microseconds_each(action, expected):
    started = time.perf_counter()
    texts = action(len(expected))
    seconds = time.perf_counter() - started
    expect(texts, expected, "the client's answers")
    return seconds / len(expected) * 1e6


def client(rig):
    url, sizes = rig.ours().url, rig.sizes
    clients = Ours(rig, url), Sdk(rig, url)
    works = [
        ("Client, a SendMessage", "send", ["hi"] * sizes.calls),
        ("Client, a GetTask", "get", ["hi"] * sizes.calls),
        ("Client, a streamed event", "stream", list(map(script.chunk, range(5 * sizes.chunks)))),
    ]
    for work, action, expected in works:
        measures = [partial(microseconds_each, getattr(each, action), expected) for each in clients]
        ours, sdk = take_turns(sizes.rounds, *measures)
        yield compare(work, "µs", ours, "SDK's client", sdk, ("≤", 1))
