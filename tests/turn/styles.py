"""One text of a handler, run as a plain, a threaded or an async one.

The text is a coroutine. In the first two styles it never suspends, so it runs with no loop.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import asynccontextmanager
from functools import wraps

import pytest


def finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("Only an async handler can suspend.")


class Plain:
    def __repr__(self):
        return type(self).__name__.lower()

    def function(self, text):
        """The coroutine function as this style would have written it."""
        return wraps(text)(lambda *arguments: finish(text(*arguments)))

    def handler(self, text):
        return lambda turn: finish(text(turn))

    async def step(self, turn, *arguments, **options):
        return turn.step(*arguments, **options)

    async def sleep(self, seconds):
        time.sleep(seconds)

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, f"still waiting for {condition}"
            await self.sleep(0.003)

    async def each(self, branch, items):
        """The results of a branch for each item, which run at once if the style can do that."""
        return [await branch(item) for item in items]


class Threaded(Plain):
    def handler(self, text):
        """Even its calls in sequence are made off the handler's own thread."""
        return lambda turn: finish(self.each(text, [turn]))[0]

    async def each(self, branch, items):
        with ThreadPoolExecutor(len(items)) as pool:
            futures = [pool.submit(self.function(branch), item) for item in items]
            return [future.result() for future in futures]

    @asynccontextmanager
    async def race(self, branch, items):
        """Gives the first result, and awaits the others at the end of the block."""
        with ThreadPoolExecutor(len(items)) as pool:
            futures = [pool.submit(self.function(branch), item) for item in items]
            yield next(as_completed(futures)).result()
            for future in futures:
                future.result()


class Gathered(Plain):
    def function(self, text):
        return text

    def handler(self, text):
        return text

    async def step(self, turn, *arguments, **options):
        return await turn.astep(*arguments, **options)

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)

    async def each(self, branch, items):
        return await asyncio.gather(*map(branch, items))

    @asynccontextmanager
    async def race(self, branch, items):
        tasks = [asyncio.create_task(branch(item)) for item in items]
        yield await next(asyncio.as_completed(tasks))
        await asyncio.gather(*tasks)


class Grouped(Gathered):
    async def each(self, branch, items):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(branch(item)) for item in items]
        return [task.result() for task in tasks]


PLAIN, THREADED, GATHERED, GROUPED = STYLES = Plain(), Threaded(), Gathered(), Grouped()

every_style = pytest.mark.parametrize("style", [PLAIN, THREADED, GATHERED], ids=repr)
parallel_styles = pytest.mark.parametrize("style", [THREADED, GATHERED, GROUPED], ids=repr)
