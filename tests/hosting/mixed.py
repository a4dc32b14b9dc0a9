"""An app with async handlers, plain ones that start loops, and an async view. Servers import it.

The message's first word picks the handler. It imports asyncio only when it is first needed.
"""

import sys
import threading
import time
from collections import Counter
from pathlib import Path

import greenlet
from flask import Flask, current_app

from a2a_flask import Agent

CROWD = 10
arrived, counting = Counter(), threading.Lock()


async def meet(name, size=CROWD):
    """Return once ``size`` callers are here at the same time, each still in its own task."""
    import asyncio

    task = asyncio.current_task()
    with counting:
        arrived[name] += 1
    async with asyncio.timeout(60):
        while arrived[name] < size:
            await asyncio.sleep(0.01)
            # A library's blocking call, which under gevent lets the other loops run.
            time.sleep(0.001)
            assert asyncio.current_task() is task
            assert asyncio.get_running_loop() is task.get_loop()


async def crowd(turn, name, size=CROWD):
    import asyncio

    async def save():
        turn.checkpoint()
        return len(turn.conversation())

    yield "met "
    await meet(name, int(size))
    await asyncio.gather(save(), save(), asyncio.to_thread(turn.progress, "Nearly there"))
    yield current_app.name


async def abandon_a_generator(name, size):
    """A loop closes the generators that began on it, and no other loop's."""
    import asyncio

    closed_on = []

    async def generator():
        try:
            yield
        finally:
            closed_on.append(asyncio.get_running_loop())

    await meet(name, size)
    begun = generator()
    await anext(begun)
    return begun, closed_on, asyncio.get_running_loop()


def own_loop(turn, name, size=CROWD):
    import asyncio

    _, closed_on, loop = asyncio.run(abandon_a_generator(name, int(size)))
    assert closed_on == [loop]
    return "met"


def run_sync(turn, name, size=CROWD):
    """As Pydantic AI does it."""
    import asyncio

    try:
        loop = asyncio.get_event_loop()
    except RuntimeError:
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
    loop.run_until_complete(meet(name, int(size)))
    return "met"


def kept_loop(turn):
    """The app keeps one loop, and runs it in each turn."""
    import asyncio

    if "KEPT" not in current_app.config:
        current_app.config["KEPT"] = asyncio.new_event_loop()
    asyncio.set_event_loop(loop := current_app.config["KEPT"])
    return loop.run_until_complete(asyncio.wait_for(asyncio.to_thread(str, "woken"), 20))


async def hold(turn):
    """Waits for the file ``go``, and leaves ``cleaned`` if it is canceled first."""
    import asyncio

    stage = Path(current_app.config["STAGE"])
    yield "held "
    try:
        while not (stage / "go").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        await asyncio.sleep(0.05)
        (stage / "cleaned").touch()
        raise
    yield f"attempt {turn.attempt}"


async def resume(turn):
    turn.memory["starts"] = turn.memory.get("starts", 0) + 1
    turn.checkpoint()
    async for chunk in hold(turn):
        yield chunk
    yield f" of {turn.memory['starts']}"


async def spawn(turn):
    import asyncio

    def keep_busy():
        """The child ends while gevent's hub is waiting for its turn."""
        for _ in range(5):
            time.sleep(0)
            sum(range(1_000_000))

    threading.Thread(target=keep_busy).start()
    assert await (await asyncio.create_subprocess_exec("false")).wait() == 1
    child = await asyncio.create_subprocess_exec("cat", stdin=-1, stdout=-1)
    output, _ = await child.communicate(b"echoed")
    return f"{output.decode()} {child.returncode}"


async def flood(turn):
    """Never awaits, and ends only when it is canceled."""
    while True:
        yield "x"


async def sleep_badly(turn):
    time.sleep(2)


async def compute_badly(turn):
    until = time.monotonic() + 1.2
    while time.monotonic() < until:
        pass


def costs(turn):
    return {"imported": "asyncio" in sys.modules, "traced": greenlet.gettrace() is not None}


def ask_own_loop(turn):
    import asyncio

    async def right_loop():
        return asyncio.get_running_loop() is loop

    loop = current_app.config["LOOP"]
    return str(asyncio.run_coroutine_threadsafe(right_loop(), loop).result(30))


def create_app():
    app = Flask("mixed")
    app.config.from_prefixed_env()
    agent = Agent("Mixed", "Uses asyncio in every way.")

    @agent.handler(retries=1)
    def dispatch(turn):
        name, *arguments = turn.text.split()
        return globals()[name](turn, *arguments)

    @app.get("/view/<name>/<int:size>")
    async def view(name, size):
        await meet(name, size)
        return "met"

    app.register_blueprint(agent.blueprint, url_prefix="/a2a")
    return app


def create_app_beside_a_loop():
    """The app has started a loop of its own in a thread, before it makes the agent."""
    import asyncio

    loop, running = asyncio.new_event_loop(), threading.Event()
    loop.call_soon(running.set)
    threading.Thread(target=loop.run_forever, daemon=True).start()
    running.wait()
    app = create_app()
    app.config["LOOP"] = loop
    return app
