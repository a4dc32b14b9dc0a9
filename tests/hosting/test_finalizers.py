"""Work that a finalizer starts, as OpenAI's client does to close its connections."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, gc, sys, threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

from a2a_flask.hosting.branches import Branch, follow_branches, following

pool, started = ThreadPoolExecutor(1), []
start = {
    "task": lambda: asyncio.create_task(asyncio.sleep(0)),
    "thread": lambda: threading.Thread().start(),
    "future": lambda: pool.submit(int),
}[sys.argv[1]]


class Garbage:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        started.append(start())


async def main():
    variables = [ContextVar(str(number)) for number in range(200)]
    # So that collections begin at each allocation that setting a variable makes.
    for threshold in range(1, 6):
        gc.set_threshold(threshold)
        for variable in variables:
            gc.collect(0)
            Garbage()
            variable.set(threshold)
        assert {variable.get() for variable in variables} == {threshold}
    gc.collect()
    print(len(started))


follow_branches()
with following(Branch(None)):
    asyncio.run(main())
"""


@pytest.mark.parametrize("work", ["task", "thread", "future"])
def test_a_collection_may_start_work_while_a_context_variable_is_being_set(work):
    # In development mode freed memory is overwritten, so its use crashes at once.
    command = [sys.executable, "-X", "dev", "-c", PROGRAM, work]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "1000\n"), result.stderr
