"""``pytest --quick``: a test is skipped at the moment when it needs a server or a subprocess.

So there is no list of quick tests to keep up. A test with parameters runs only its first case,
and one on generated input not at all.
"""

import os
import sys
import threading
from itertools import filterfalse

import pytest

from tests.support.databases import SERVER_VARIABLES

#: The audit events of starting a process or a server.
STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "socket.bind"}


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="skip the tests that need a server or a subprocess"
    )


def pytest_configure(config):
    if config.getoption("quick"):
        for variable in [*SERVER_VARIABLES.values(), "A2A_TEST_REQUIRE_ALL"]:
            os.environ.pop(variable, None)
        sys.addaudithook(_skip_at_a_start)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        first = {}
        for item in filterfalse(_is_generated, items):
            first.setdefault(item.nodeid.partition("[")[0], item)
        items[:] = first.values()


def _is_generated(item):
    """By Hypothesis, or in the rounds of ``few_or_many``."""
    return item.get_closest_marker("hypothesis") or "count" in item.fixturenames


def _skip_at_a_start(event, _):
    # Only the test's own thread can end it.
    if (
        event in STARTS
        and "PYTEST_CURRENT_TEST" in os.environ
        and threading.current_thread() is threading.main_thread()
    ):
        pytest.skip("needs a server or a subprocess")
