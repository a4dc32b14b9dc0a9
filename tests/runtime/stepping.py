"""An agent whose steps meet a drain, and gevent's timeouts and greenlets. It has no retries."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

import gevent.event
from flask import Flask, current_app

from a2a_flask import Agent, current_turn
from tests.support.fragile import FOR_EVER, Stage, wait_for_gate
from tests.support.patient import effect

STEPPING = f"{__name__}:create_app()"


def stage():
    return Stage(current_app.config["STAGE"])


def act(name):
    return effect(current_turn(), name)


def page(number):
    """The fourth stands still until the test lets it go."""
    act(str(number))
    if number == 3:
        stage().mark(current_turn().text)
        wait_for_gate(current_turn(), stage(), "go")
    return os.getpid()


def plain(turn):
    return [turn.step("page", page, number) for number in range(10)]


def threaded(turn):
    with ThreadPoolExecutor(1) as pool:
        return list(pool.map(lambda number: turn.step("page", page, number), range(10)))


async def coroutine(turn):
    return [await turn.astep("page", asyncio.to_thread, page, number) for number in range(10)]


def impatient(turn):
    def slow():
        act("slow")
        time.sleep(0 if stage().is_marked("go") else FOR_EVER)
        return "slow"

    try:
        with gevent.Timeout(0.5):
            path = turn.step("slow", slow)
    except gevent.Timeout:
        path = turn.step("fallback", act, "fallback")
    return [path, turn.ask("Go on?").text]


def outwaiting(turn):
    def slow():
        gave_up.wait(FOR_EVER)
        return act("slow")

    gave_up = gevent.event.Event()
    greenlet = gevent.spawn(turn.step, "slow", slow)
    done = len(gevent.joinall([greenlet], timeout=0.1))
    gave_up.set()
    return [done, greenlet.get(), turn.ask("Go on?").text]


def spawning(turn):
    """Its second run starts the greenlets in the other order."""
    names = ["b", "a"] if stage().is_marked("go") else ["a", "b"]
    greenlets = {name: gevent.spawn(turn.step, "fetch", act, name) for name in names}
    fetched = {name: greenlet.get() for name, greenlet in greenlets.items()}
    turn.ask("Go on?")
    return fetched


def nesting(turn):
    def fetch():
        return act("later" if stage().is_marked("go") else "nested")

    nested = turn.step("outer", lambda: gevent.spawn(turn.step, "fetch", fetch).get())
    turn.ask("Go on?")
    return [nested, turn.step("fetch", fetch)]


def leaving(turn):
    """Asks while a step is running in another greenlet."""

    def charge():
        act("begun")
        stage().mark("begun")
        time.sleep(0.2)
        return act("charged")

    greenlet = gevent.spawn(turn.step, "charge", charge)
    stage().reached("begun")
    return [turn.ask("Go on?").text, greenlet.get()]


def idle(turn):
    turn.ask("Go on?")


HANDLERS = (idle, plain, threaded, coroutine, impatient, outwaiting, spawning, nesting, leaving)


def create_app():
    agent, app = Agent("Stepping", "Works in steps."), Flask(__name__)
    agent.handler(lambda turn: {each.__name__: each for each in HANDLERS}[turn.text](turn))
    app.config.from_prefixed_env()
    app.register_blueprint(agent.blueprint)
    return app
