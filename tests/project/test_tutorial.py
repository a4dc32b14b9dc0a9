"""``docs/tutorial.md``, followed in an empty folder."""

import os
import re
import signal
import subprocess
import sys

from a2a_flask import Client
from a2a_flask.testing import connect, shutdown
from tests.support.servers import ROOT
from tests.support.waiting import eventually

PAGE = (ROOT / "docs/tutorial.md").read_text()
FIRST, SECOND, TEST = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_first_agent_answers(stack):
    exec(
        FIRST.replace("app.register", 'app.config["A2A_DATABASE_URL"] = "memory://"\napp.register'),
        names := {"__name__": "app"},
    )
    stack.callback(shutdown, names["app"])
    assert f"\n{connect(names['app']).send('Oslo').text}\n" in PAGE


def test_a_kill_while_it_prints_charges_once(gunicorn, tmp_path, stack):
    (tmp_path / "app.py").write_text(SECOND)
    arguments, config = ["--chdir", str(tmp_path)], {"A2A_LEASE_SECONDS": 1, "PRINT_SECONDS": 2}
    server = gunicorn(app="app:create_app()", arguments=arguments, **config)
    client = stack.enter_context(Client(server.url))
    task = client.send("Oslo")
    assert f"\n{task.text}\n" in PAGE
    client.send("yes", task=task, wait=False)
    eventually(lambda: (said := client.get_task(task).status.message) and said.text == "Printing")
    os.kill(server.children()[0], signal.SIGKILL)

    assert f"\n{client.wait(task, timeout=60).text}\n" in PAGE
    assert (tmp_path / "ledger.txt").read_text() == "4\n"


def test_its_test_passes_and_fails_as_it_says(tmp_path):
    def run(folder, code):
        folder.mkdir()
        (folder / "app.py").write_text(code)
        (folder / "test_app.py").write_text(TEST)
        environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-q"]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    assert "1 passed" in run(tmp_path / "right", SECOND).stdout
    careless = SECOND.replace('turn.step("charge", charge, price)', "charge(price)")
    assert "'4\\n4\\n' == '4\\n'" in run(tmp_path / "wrong", careless).stdout
