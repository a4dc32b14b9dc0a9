"""Pydantic AI's own suite for durable engines."""

from types import SimpleNamespace

import anyio
import pytest
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from a2a_flask.frameworks import from_pydantic_ai


class Nothing(AbstractCapability):
    """The suite puts an engine's capability on its agents. The adapter brings its own to a run."""

    engine_spec = SimpleNamespace(steps_identified_by_start_order=False)


class Engine:
    """A task parks at a question once the agent has run, and the answer has it replayed."""

    name = "a2a-flask"
    durability = Nothing

    def __init__(self, rig):
        async def handler(turn):
            self._output = await from_pydantic_ai(self._agent)(turn)
            names = [each.name for each in turn._attempt.journal.records.values()]
            self._units = sorted(name for name in names if name != "ask again")
            turn.ask("Again?", name="again")

        self._client = rig(handler).client

    async def run(self, agent, prompt):
        self._agent = agent
        return await self._send(prompt)

    async def recover(self, run, *, after=None):
        return await self._send("yes", task=self._task)

    async def _send(self, text, **options):
        self._output, self._units = RuntimeError("The agent's run did not end."), []
        self._task = await anyio.to_thread.run_sync(lambda: self._client.send(text, **options))
        return EngineRun(self._task.id, self._output, self._units)


class TestTheAdapter(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, rig):
        return Engine(rig)

    @pytest.fixture
    def can_fork_mid_run(self):
        """A journal cannot be cut short. The other tests crash after each step instead."""
        return False
