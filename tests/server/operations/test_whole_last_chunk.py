"""Google's ADK keeps only the update that closes an artifact, so that one must hold it all."""

import threading

import pytest

from a2a_flask import Agent, Artifact, InputRequired, Part
from a2a_flask.protocol import TaskArtifactUpdateEvent

ADK = "https://google.github.io/adk-docs/a2a/a2a-extension/"
MARKED = Part(text="count 3", metadata={"is_user_input": True})
CHUNKS = [("0 ", False, False), ("1 ", True, False), ("2 ", True, False)]
RELEASED = [*CHUNKS, ("", True, True)]
WHOLE = [*CHUNKS, ("0 1 2 ", False, True)]


def updates(events):
    return [
        (event.artifact.text, event.append, event.last_chunk)
        for event in events
        if isinstance(event, TaskArtifactUpdateEvent)
    ]


@pytest.mark.parametrize(
    ("setting", "content", "extensions", "expected"),
    [
        (None, "count 3", [], RELEASED),
        (None, "count 3", ["urn:other", ADK], WHOLE),
        (None, MARKED, [], WHOLE),
        (True, "count 3", [], WHOLE),
        (False, MARKED, [ADK], RELEASED),
    ],
    ids=["others", "header", "metadata", "all", "none"],
)
def test_who_gets_the_whole_artifact(reach, make_app, setting, content, extensions, expected):
    app = make_app(A2A_WHOLE_LAST_CHUNK=setting)
    stream = reach(app)(extensions=extensions).stream(content)

    assert updates(stream) == expected
    assert stream.task.text == "0 1 2 "
    log = app.extensions["a2a_flask"].runtime.store.entries(stream.task.id, 0)
    assert not any(b"0 1 2" in entry.body for entry in log)


def test_our_client_prints_the_text_once(reach, make_app):
    stream = reach(make_app(A2A_WHOLE_LAST_CHUNK=True))().stream("count 3")
    assert "".join(stream.iter_text()) == "0 1 2 "


def test_a_subscriber_gets_what_came_before_it_too_and_others_are_unaffected(reach, make_app):
    agent, begun, go = Agent("Halves", "Waits midway."), threading.Event(), threading.Event()

    @agent.handler
    def halves(turn):
        with turn.open_artifact("story") as story:
            story.write("first ")
            turn.checkpoint()
            begun.set()
            go.wait(60)
            story.write("second")

    make_client = reach(make_app(agent))
    task = make_client().send("go", wait=False)
    assert begun.wait(60)
    adk, other = (iter(make_client(extensions=e).subscribe(task)) for e in ([ADK], []))
    next(adk), next(other)
    go.set()

    closing = [event for event in adk if isinstance(event, TaskArtifactUpdateEvent)][-1]
    assert (closing.artifact.name, closing.artifact.text) == ("story", "first second")
    assert updates(other) == [("second", True, False), ("", True, True)]


def test_interleaved_artifacts_and_one_left_open_are_each_closed_once(reach, make_app):
    agent = Agent("Weaver", "Writes several at once.")

    @agent.handler
    def weave(turn):
        one, two = turn.open_artifact(), turn.open_artifact()
        for writer, text in [(one, "a"), (two, "x"), (one, "b"), (two, "y")]:
            writer.write(text)
        turn.artifact("whole")
        # As the relay of an agent that marks no end does.
        unmarked = Artifact(artifact_id="open", parts=[Part(text="unmarked")])
        turn._attempt.output.send(
            turn._attempt.journal.top, unmarked, append=False, last_chunk=False
        )
        return InputRequired("More?")

    shown = updates(reach(make_app(agent))().stream(MARKED))

    closed = [(text, append) for text, append, last in shown if last]
    assert closed == [("whole", False), ("ab", False), ("xy", False), ("unmarked", False)]
