"""``kill -9`` of gunicorn's only worker, while children run and again in the middle of an undo."""

import os
import signal
from collections import Counter

from a2a_flask import Client, TaskState
from tests.support.waiting import eventually


def test_only_what_was_in_flight_is_repeated_and_under_the_same_key(gunicorn, stack, tmp_path):
    for name in "deeds", "child 1", "child 2", "undo hotel":
        (tmp_path / name).touch()
    app = "tests.turn.killed_family:create_app()"
    server = gunicorn(app=app, FOLDER=str(tmp_path), A2A_LEASE_SECONDS=1)
    client = stack.enter_context(Client(server.url))

    def deeds():
        return [line.split(",") for line in (tmp_path / "deeds").read_text().splitlines()]

    def kill_during(*stalled):
        eventually(lambda: set(stalled) <= {deed for deed, _, _ in deeds()})
        os.kill(int(deeds()[-1][2]), signal.SIGKILL)
        for deed in stalled:
            (tmp_path / deed).unlink()

    task = client.send("go", wait=False)
    kill_during("child 1", "child 2")
    kill_during("undo hotel")
    eventually(lambda: deeds()[-1][0] == "undo flight")

    task = client.get_task(task)
    assert (task.state, task.text) == (TaskState.FAILED, "child 0, child 1, child 2")
    done = [deed for deed, _, _ in deeds()]
    assert done[:3] == ["flight", "hotel", "car"]
    assert done[-4:] == ["undo car", "undo hotel", "undo hotel", "undo flight"]
    # The first child may or may not have ended before the kill.
    assert Counter(deed for deed in done[3:-4] if deed != "child 0") == {"child 1": 2, "child 2": 2}
    # A child that was started twice would have a second key.
    assert (
        len({key for _, key, _ in deeds()}) == len({(deed, key) for deed, key, _ in deeds()}) == 9
    )
