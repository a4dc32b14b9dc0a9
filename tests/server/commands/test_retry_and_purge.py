"""``flask a2a retry`` and ``purge`` on tasks with files, long logs, delegations and rivals."""

import io

import pytest

from a2a_flask import Completed, Failed, TaskState, delegate
from a2a_flask.protocol import fold
from tests.server.commands.test_show_and_retry import a2a, retried
from tests.support.office import LINES


@pytest.mark.parametrize("compacted", [False, True])
def test_the_new_task_shows_what_an_unbroken_run_would(rig, tmp_path, compacted):
    failures = ["first", "second"]

    def handler(turn):
        yield "intro"
        turn.step("write", lambda: iter("x" * LINES))
        turn.artifact(turn.file(io.BytesIO(b"outside")))
        turn.step("export", lambda: turn.artifact(turn.file(io.BytesIO(b"inside"))))
        if failures:
            turn.artifact("scrap")
            raise OSError(failures.pop())

    agent = rig(handler, A2A_RESUME_SECONDS=0)
    task = agent.start()
    for _ in range(2):
        if compacted:
            agent.runtime.tidy()
        task = retried(agent, task)
    intro, text, *files = (artifact.parts[0] for artifact in task.artifacts)
    assert (task.state, intro.text, text.text) == (TaskState.COMPLETED, "intro", "x" * LINES)
    contents = [agent.client.download(part, tmp_path).read_bytes() for part in files]
    assert contents == [b"outside", b"inside"]
    assert fold(None, agent.events(task)) == task


def test_a_delegation_that_failed_is_made_again_and_one_that_succeeded_is_not(rig):
    asked = []

    def work(turn):
        asked.append(turn.text)
        return Failed() if asked == ["pay", "ship"] else turn.text

    back = rig(work)

    def handler(turn):
        turn.step("check", lambda: None)
        assert isinstance(delegate(turn, back.client, "pay"), Completed)
        return delegate(turn, back.client, "ship")

    front = rig(handler)
    task = retried(front, front.start())
    assert [artifact.text for artifact in task.artifacts] == asked[:2]
    assert (task.state, asked) == (TaskState.COMPLETED, ["pay", "ship", "ship"])


@pytest.mark.parametrize("overlap", ["reject", "cancel"])
def test_a_retry_is_refused_while_a_newer_task_is_in_progress(rig, overlap):
    broken = [True]

    def handler(turn):
        return turn.wait_for("go") if turn.text == "newer" else Failed() if broken else "mended"

    agent = rig(handler, overlap=overlap)
    failed, newer = (agent.start(text, context_id="desk") for text in ("older", "newer"))
    broken.clear()
    assert "still in progress" in a2a(agent, "retry", failed.id, exit_code=1)
    assert agent.wake(newer, "go", "done").text == "done"
    assert retried(agent, failed).text == "mended"


def test_a_purge_starts_none_of_the_callers_queued_tasks(rig):
    begun = []
    agent = rig(lambda turn: (begun.append(turn.text), turn.wait_for("go")), overlap="queue")
    for text in "abc":
        agent.start(text, context_id="desk")
    assert a2a(agent, "purge", "--caller", "alice", "--yes") == "Deleted 3 tasks.\n"
    agent.pass_time(0)
    assert begun == ["a"]


def test_a_purge_deletes_the_children_of_tasks_that_still_owe_their_cleanup(rig):
    def handler(turn):
        turn.join([turn.spawn(turn.text[1:])]) if turn.text[1:] else turn.wait_for("go")

    agent = rig(handler)
    agent.start("abc")
    agent.runtime.dispatcher.loop.stop()
    assert a2a(agent, "purge", "--caller", "alice", "--yes") == "Deleted 3 tasks.\n"
    assert agent.tasks.list() == []
