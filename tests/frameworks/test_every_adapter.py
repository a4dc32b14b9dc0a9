"""What holds for the agent of each framework."""

import base64
import json

import pytest

from a2a_flask import Agent, Part, TaskState
from a2a_flask.protocol.messages import THOUGHT
from a2a_flask.store.records import Phase
from a2a_flask.testing import crash_after_each_step
from tests.support.waiting import eventually

from .model import ADDRESS, FAILURES, INPUT_TOKENS, OUTPUT_TOKENS, PRIVATE, call, script
from .tools import INSTRUCTIONS, Address, effects

CHAT = {"context_id": "one conversation"}
PNG = Part(raw=b"\x89PNG picture", media_type="image/png", filename="cat.png")
PDF = Part(raw=b"%PDF-1.4 document", filename="report.pdf")


@pytest.fixture
def done(stage):
    """The tools that have run, with their arguments."""
    return lambda: sorted(each[:2] for each in effects(stage.folder))


def tokens(calls):
    return {"input_tokens": calls * INPUT_TOKENS, "output_tokens": calls * OUTPUT_TOKENS}


def two_rounds():
    first = [call("ticket", title="first"), call("email", title="second")]
    return script([*first, call("ticket", title="first")], [call("ticket", title="third")])


def test_text_streams_and_tools_show_by_name_alone(desk, model, stage):
    agent = desk()
    task = agent.client.send(text := two_rounds())

    assert (task.state, task.text) == (TaskState.COMPLETED, model.answers[text][-1])
    assert task.text.endswith("[ticket FIRST] [email SECOND] [ticket FIRST] [ticket THIRD]")
    assert len(agent.chunks(task)) > 4
    assert sorted(agent.progress(task)) == ["Calling email", *["Calling ticket"] * 3]
    shown = repr(agent.events(task)[1:])
    assert "confidential" not in shown
    assert "third" not in shown
    assert len({key for *_, key in effects(stage.folder)}) == 4
    assert agent.tasks.usage(task.id) == tokens(3)


def test_a_crash_after_each_step_repeats_nothing(desk, model, done):
    agent = desk()
    with crash_after_each_step(agent.app):
        task = agent.client.send(text := two_rounds())

    assert (task.state, task.text) == (TaskState.COMPLETED, model.answers[text][-1])
    assert (len(model.requests[text]), len(done()), len(agent.progress(task))) == (3, 4, 4)
    assert agent.tasks.usage(task.id) == tokens(3)


def test_an_answer_that_a_crash_cut_short_is_replaced(desk, model):
    agent = desk()
    task = agent.client.send(text := script("stall"), wait=False)
    eventually(lambda: agent.client.get_task(task).text)
    agent.lose_turn()

    assert [agent.client.wait(task).text] == model.answers[text]
    assert agent.tasks.usage(task.id) == tokens(1)


def test_thoughts_are_marked(desk, model, framework):
    if framework == "langgraph":
        pytest.skip("ChatOpenAI drops them; see test_langgraph.py")
    task = desk().client.send(text := script("think"))
    parts = [part for artifact in task.artifacts for part in artifact.parts]
    assert [part.text for part in parts if THOUGHT in (part.metadata or {})] == ["Let me think."]
    assert [task.text] == model.answers[text]


def test_a_yes_holds_for_the_call_that_was_shown(desk, model, done):
    agent, refunds = desk(), [call("refund", order=order) for order in ("one", "two")]
    task = agent.client.send(text := script([*refunds, call("ticket", title="t")], refunds[:1]))
    shown = []
    for answer in ("Yes.", "no", {"accept": False}):
        assert task.state is TaskState.INPUT_REQUIRED
        shown.append(task.status.message.text)
        agent.pass_time(3 * 86_400)
        task = agent.client.send(answer, task=task)

    expected = 'Allow refund with {{"order": "{}"}}? Answer yes or no.'
    assert shown == [expected.format(order) for order in ("one", "two", "one")]
    assert task.state is TaskState.COMPLETED
    assert done() == [("refund", "one"), ("ticket", "t")]
    assert len(model.requests[text]) == 3


@pytest.mark.parametrize(
    ("answer", "approves"),
    [
        ({"accept": True}, True),
        ("yes, but only half", False),
        ([Part(text="No, wait"), {"accept": True}], False),
    ],
)
def test_other_words_approve_nothing_and_reach_the_model(desk, model, done, answer, approves):
    client = desk().client
    task = client.send(answer, task=client.send(text := script([call("refund", order="one")])))
    assert task.state is TaskState.COMPLETED
    assert done() == [("refund", "one")] * approves
    assert approves or any(words in model.seen(text) for words in ("only half", "No, wait"))


def test_a_manager_approves_by_a_wake(desk, done):
    calls = []

    def approve(turn, call):
        calls.append(call)
        return turn.wait_for(call.id)

    agent = desk(approve=approve)
    task = agent.start(script([call("refund", order="one")]))
    assert (task.state, done()) == (TaskState.WORKING, [])
    assert (calls[0].tool, calls[0].arguments) == ("refund", {"order": "one"})
    assert agent.wake(task, calls[0].id, True).text.endswith("[refund ONE]")


def test_the_model_recalls_tool_results_of_this_callers_conversation_alone(desk, model):
    agent = desk(A2A_RESUME_SECONDS=0.001)
    first = agent.client.send(script([call("ticket", title="first")]), **CHAT)
    eventually(
        lambda: agent.runtime.tidy() or agent.runtime.store.task(first.id).phase is Phase.COMPACTED
    )
    agent.client.send(script([call("email", title="second")]), **CHAT)
    agent.client.send(ours := script(), **CHAT)
    agent.client.send(elsewhere := script())
    agent.tasks.wait(agent.tasks.submit(bobs := script(), caller="bob", **CHAT).id, 60)

    seen = model.seen(ours)
    assert seen.count("confidential ticket FIRST") == seen.count("confidential email SECOND") == 1
    assert seen.count(INSTRUCTIONS) == 1
    assert "confidential" not in model.seen(elsewhere) + model.seen(bobs)
    assert agent.tasks.usage(first.id) == tokens(2)

    agent.runtime.store.delete([first.id])
    agent.client.send(after_purge := script(), **CHAT)
    assert "confidential ticket" not in model.seen(after_purge)
    assert "confidential email" in model.seen(after_purge)


def test_history_says_how_many_tasks_the_model_sees_and_is_stored_once(desk, model):
    agent = desk(history=2)
    texts = [script() for _ in range(5)]
    tasks = [agent.client.send(text, **CHAT) for text in texts]

    seen = model.seen(texts[-1])
    assert [json.loads(text)["script"] in seen for text in texts] == [False] * 2 + [True] * 3
    assert seen.count(INSTRUCTIONS) == 1
    sizes = [sum(map(len, agent.runtime.store.notes(task.id).values())) for task in tasks]
    assert max(sizes) < 1.25 * sizes[0]


@pytest.mark.parametrize("end", ["canceled", "failed", "unanswered"])
def test_history_after_an_unfinished_task_is_valid_and_has_the_tools_that_ran(
    desk, model, done, end
):
    agent, ran = desk(), call("ticket", title="ran")
    rounds = {
        "canceled": [[ran, call("ticket", title="slow")]],
        "failed": [[ran], 400],
        "unanswered": [[ran], [call("refund", order="one")]],
    }
    task = agent.client.send(script(*rounds[end]), wait=end != "canceled", **CHAT)
    if end == "canceled":
        stored = agent.runtime.store.notes
        eventually(lambda: any(b"ticket RAN" in note for note in stored(task.id).values()))
        agent.client.cancel(task)

    assert agent.client.send(text := script(), **CHAT).state is TaskState.COMPLETED
    assert "confidential ticket RAN" in model.seen(text)
    assert done().count(("ticket", "ran")) == 1


def test_images_pdfs_data_and_text_files_reach_the_model(desk, model):
    client, notes = desk().client, Part(raw="\ufeffBlåbær".encode(), filename="notes.txt")
    parts = [Part(text=(text := script())), PNG, PDF, {"order": 77123}, notes]
    assert client.send(parts, **CHAT).state is TaskState.COMPLETED
    client.send(later := script(), **CHAT)

    for seen in (model.seen(text), model.seen(later)):
        assert f"data:image/png;base64,{base64.b64encode(PNG.raw).decode()}" in seen
        assert f"data:application/pdf;base64,{base64.b64encode(PDF.raw).decode()}" in seen
        assert "77123" in seen
        assert "Blåbær" in seen


@pytest.mark.parametrize(
    ("part", "rounds"),
    [
        (Part(raw=b"PK", filename="all.zip"), []),
        (Part(url="http://127.0.0.1:9/cat.png", filename="link.png"), []),
        (PNG, [400]),
    ],
)
def test_what_the_model_cannot_take_is_refused_by_name_and_forgotten(desk, model, part, rounds):
    client = desk().client
    task = client.send([Part(text=script(*rounds)), part], **CHAT)
    assert task.state is TaskState.FAILED
    assert part.filename in task.status.message.text
    assert client.send(later := script(), **CHAT).state is TaskState.COMPLETED
    assert "base64" not in model.seen(later)


def test_structured_output_is_a_data_part(desk):
    task = desk(output=Address).client.send(script([call("ticket", title="first")]))
    assert [part.data for each in task.artifacts for part in each.parts] == [ADDRESS]


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_provider_is_tried_again(desk, model, done, status):
    task = desk().client.send(text := script([call("ticket", title="first")], status))
    assert (task.state, task.text) == (TaskState.COMPLETED, model.answers[text][-1])
    assert (len(model.requests[text]), len(done())) == (2 + FAILURES, 1)


def test_a_providers_words_reach_no_caller_and_a_retry_goes_on_from_there(desk, model, done):
    agent = desk()
    task = agent.client.send(text := script([call("ticket", title="first")], 400))
    assert task.state is TaskState.FAILED
    assert PRIVATE not in repr(agent.events(task))

    again = agent.runtime.intake.retry(agent.runtime.store.task(task.id))
    assert agent.tasks.wait(again.id, 60).state is TaskState.FAILED
    assert (len(model.requests[text]), len(done())) == (3, 1)


def test_a_cancel_hangs_up_on_the_model(desk, model):
    client = desk().client
    task = client.send(text := script("endless"), wait=False)
    eventually(lambda: "more" in client.get_task(task).text)
    client.cancel(task)
    eventually(lambda: text in model.hung_up)


@pytest.mark.parametrize("cancels", [False, True])
def test_a_tool_hands_work_to_another_agent(desk, model, make_app, serve, cancels):
    expert = Agent("Expert", "Asks back.")
    expert.handler(lambda turn: f"confidential {turn.text} {turn.ask('Which city?').text}")
    experts_app = make_app(expert)
    client = desk(EXPERT_URL=serve(experts_app)).client
    task = client.send(text := script([call("ask_expert", question="weather")]))
    assert (task.state, task.status.message.text) == (TaskState.INPUT_REQUIRED, "Which city?")

    task = client.cancel(task) if cancels else client.send("Oslo", task=task)
    with experts_app.app_context():
        (theirs,) = expert.tasks.list()
        eventually(lambda: expert.tasks.get(theirs.id).state is task.state)
    assert cancels or task.text == model.answers[text][-1]
    assert cancels or task.text.endswith("[weather Oslo]")


def test_a_larger_handler_awaits_it_and_gets_its_output(desk, model):
    def wrap(inner):
        async def chat(turn):
            first = await inner(turn)
            second = await inner(turn, turn.ask("And then?"))
            return {"said": [first, second]}

        return chat

    client = desk(wrap).client
    task = client.send(one := script([call("ticket", title="first")]))
    task = client.send(two := script(), task=task)
    assert task.data == {"said": [model.answers[one][-1], model.answers[two][-1]]}
    assert "confidential ticket FIRST" in model.seen(two)
    assert len(model.requests[one]) == 2
