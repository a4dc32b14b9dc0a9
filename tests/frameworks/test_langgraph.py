"""What is particular to LangGraph: hand-built graphs, their state, and LangChain's middleware."""

import asyncio
import json
import operator
import random
import secrets
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import TAG_NOSTREAM
from langgraph.func import task as graph_task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from a2a_flask import TaskState, current_turn
from a2a_flask.frameworks import from_langgraph, objects
from a2a_flask.frameworks.langgraph.state import changes, encode, restored
from a2a_flask.protocol.messages import THOUGHT
from a2a_flask.testing import crash_after_each_step
from tests.support.waiting import eventually

from .model import ADDRESS, call, script
from .tools import Address, effects, refund, ticket
from .with_langgraph import chat_model

CHAT = {"context_id": "one conversation"}


class Speaker(BaseChatModel):
    """Streams its pieces, and raises one that is an exception."""

    pieces: list

    @property
    def _llm_type(self):
        return "speaker"

    def _generate(self, *args, **kwargs):
        raise AssertionError("It was not asked to stream.")

    def _stream(self, *args, **kwargs):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            yield ChatGenerationChunk(message=AIMessageChunk(piece))


class BusyError(Exception):
    status_code = 503


def line(*nodes, state=MessagesState, **options):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile(**options)


@pytest.fixture
def llm(model):
    return chat_model(model.url)


@pytest.fixture
def host(rig, stage):
    return lambda graph, **options: rig(from_langgraph(graph, **options), STAGE=str(stage.folder))


@pytest.fixture
def talk(host):
    """Send a graph a message and its answers, with a crash after each step."""

    def send(graph, first, *answers, **options):
        agent, asked = host(graph, **options), []
        with crash_after_each_step(agent.app):
            task = agent.client.send(first)
            for answer in answers:
                assert task.state is TaskState.INPUT_REQUIRED
                asked.append(task.status.message.text or task.status.message.data)
                task = agent.client.send(answer, task=task)
        assert task.state is TaskState.COMPLETED
        return (task, asked) if answers else task

    return send


@pytest.fixture
def done(stage):
    return lambda: sorted(each[1] for each in effects(stage.folder))


def careful_refund(order: str) -> str:
    """Refund an order, once asked."""
    return refund(order) if interrupt(f"Refund {order}?") == "yes" else "refused"


def awaited(runnable):
    async def node(state):
        return await runnable.ainvoke(state)

    return node


def loop(llm, tools, wrap=lambda node: node):
    def ask(state):
        return {"messages": llm.invoke(state["messages"])}

    builder = StateGraph(MessagesState).add_node(ask).add_node("tools", wrap(ToolNode(tools)))
    builder.add_edge(START, "ask").add_edge("tools", "ask")
    return builder.add_conditional_edges("ask", tools_condition).compile()


@pytest.mark.parametrize(
    "wrap",
    [lambda n: n, lambda n: lambda state: n.invoke(state), awaited],
    ids=["node", "invoke", "ainvoke"],
)
def test_each_call_of_a_tool_node_is_made_once_and_gets_its_own_answer(
    host, llm, model, stage, done, wrap
):
    agent = host(loop(llm, [ticket, careful_refund], wrap))
    refunds = [call("careful_refund", order=order) for order in ("one", "two")]
    with crash_after_each_step(agent.app):
        task = agent.client.send(text := script([call("ticket", title="t"), *refunds]))
        for _ in refunds:
            answer = {"Refund one?": "yes", "Refund two?": "no"}[task.status.message.text]
            task = agent.client.send(answer, task=task)

    assert task.text == model.answers[text][-1]
    assert task.text.endswith("[ticket T] [refund ONE] [refused]")
    assert (done(), len(model.requests[text])) == (["one", "t"], 2)
    assert len({key for *_, key in effects(stage.folder)}) == 2


def test_a_lost_worker_repeats_only_the_unfinished_call_of_a_tool_node(host, llm, stage, done):
    agent = host(loop(llm, [ticket]))
    calls = [call("ticket", title="quick"), call("ticket", title="slow")]
    task = agent.client.send(script(calls), wait=False)
    notes = agent.runtime.store.notes
    eventually(lambda: "slow" in done() and b"ticket QUICK" in b"".join(notes(task.id).values()))
    agent.lose_turn()
    eventually(lambda: done().count("slow") == 2)
    stage.mark("slow")
    assert agent.client.wait(task).state is TaskState.COMPLETED
    assert done() == ["quick", "slow", "slow"]


@pytest.mark.parametrize("how", ["node", "invoke", "ainvoke"])
def test_a_finished_node_of_a_subgraph_never_runs_again(talk, how):
    ran = Counter()

    def first(state):
        ran["first"] += 1

    def second(state):
        ran["second"] += 1
        return {"messages": [("ai", f"{interrupt({'which': 'city'})['city']} {interrupt('Day?')}")]}

    def invokes(state):
        output = inner.invoke(state)
        interrupt("Sure?")
        return output

    inner = line(first, second)
    graph = line(("outer", {"node": inner, "invoke": invokes, "ainvoke": awaited(inner)}[how]))
    task, asked = talk(graph, "Go", {"city": "Oslo"}, "Monday", *["yes"] * (how == "invoke"))
    assert (task.text, asked[:2]) == ("Oslo Monday", [{"which": "city"}, "Day?"])
    # As in LangGraph, a node begins anew with each answer.
    assert ran == {"first": 1, "second": 3}


def test_parallel_nodes_each_get_their_own_answer(host):
    def ask(city):
        return {"cities": [f"{city} {interrupt(city)}"]}

    builder = StateGraph(TypedDict("Cities", {"cities": Annotated[list, operator.add]}))
    builder.add_node(ask).add_conditional_edges(START, lambda _: [Send("ask", c) for c in "ab"])
    agent = host(builder.compile())
    task = agent.client.send({"cities": []})
    for _ in "ab":
        task = agent.client.send(task.status.message.text.upper(), task=task)
    assert task.data == {"cities": ["a A", "b B"]}


def test_a_graph_that_a_node_calls_on_a_thread_of_its_own_keeps_it(host):
    inner = line(("a", lambda state: None), checkpointer=InMemorySaver())

    def count(state):
        output = inner.invoke({"messages": "Hi"}, {"configurable": {"thread_id": "own"}})
        return {"messages": [("ai", str(len(output["messages"])))]}

    client = host(line(count)).client
    assert [client.send("Go").text for _ in range(2)] == ["1", "2"]


def test_an_answer_that_does_not_fit_is_asked_for_again(talk):
    def ask(state):
        return {"messages": [("ai", interrupt("Where?", response_schema=Address).city)]}

    task, asked = talk(line(ask), "Go", "there", ADDRESS)
    assert (task.text, asked) == ("Oslo", ["Where?"] * 2)


def test_approval_call_by_call(talk, llm, done):
    approval = mw.HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
    agent = create_agent(llm, [refund], middleware=[approval])
    rounds = [[call("refund", order=order)] for order in ("one", "two")]
    _, asked = talk(agent, script(*rounds), "no", "yes")
    assert ("one" in asked[0], "two" in asked[1], done()) == (True, True, ["two"])


@dataclass
class Stay:
    day: date
    address: Address


class Trip(TypedDict):
    cities: list[str]
    stays: Annotated[list[Stay], operator.add]
    floors: int


def test_sends_commands_routes_and_objects_with_data_in_and_out(talk, host):
    ran = Counter()

    def route(state):
        ran["route"] += 1
        return [Send("book", Address(city=city, floors=len(city))) for city in state["cities"]]

    def book(address):
        ran[address.city] += 1
        # As in a new process.
        objects._classes.clear()
        return Command(update={"stays": [Stay(date(2030, 1, 2), address)]}, goto="add")

    def add(state):
        return {"floors": sum(stay.address.floors for stay in state["stays"])}

    builder = StateGraph(Trip).add_node(book).add_node(add).add_conditional_edges(START, route)
    task = talk(graph := builder.compile(), {"cities": ["Oslo", "Bergen"]})
    assert (task.data["floors"], ran) == (10, {"route": 1, "Oslo": 1, "Bergen": 1})
    assert task.data["stays"][0] == {"day": "2030-01-02", "address": {"city": "Oslo", "floors": 4}}
    for wrong in ("Oslo", {"city": "Oslo"}):
        refused = host(graph).client.send(wrong)
        assert "keys among cities, stays, floors" in refused.status.message.text


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_tool_hands_off_to_another_agent(talk, llm, model, is_hidden):
    def transfer(runtime: ToolRuntime):
        """Hand over."""
        result = {"role": "tool", "content": "handed", "tool_call_id": runtime.tool_call_id}
        update = {"messages": [*runtime.state["messages"], result]}
        return Command(graph=Command.PARENT, goto="expert", update=update)

    front = create_agent(llm, [transfer])
    builder = StateGraph(MessagesState).add_node("expert", create_agent(llm))
    builder.add_node("front", (lambda state: front.invoke(state)) if is_hidden else front)
    task = talk(builder.add_edge(START, "front").compile(), text := script([call("transfer")]))
    assert (task.text, len(model.requests[text])) == (model.answers[text][-1], 2)
    assert task.text.endswith("[handed]")


def test_an_agent_inside_a_tool_is_durable_private_and_counted(host, llm, model, done):
    approval = mw.HumanInTheLoopMiddleware({"refund": True})
    inner = create_agent(llm, [ticket, refund], middleware=[approval])
    theirs = script([call("ticket", title="t")], [call("refund", order="one")])

    def delegate() -> str:
        """Ask another."""
        return str(len(inner.invoke({"messages": theirs})["messages"]))

    agent = host(create_agent(llm, [delegate]))
    with crash_after_each_step(agent.app):
        task = agent.client.send(text := script([call("delegate")]))
        task = agent.client.send("yes", task=task)
    assert (task.text, done()) == (model.answers[text][-1], ["one", "t"])
    assert model.answers[theirs][-1][:13] not in repr(agent.events(task))
    assert (len(model.requests[theirs]), agent.tasks.usage(task.id)["input_tokens"]) == (3, 50)


def test_a_retry_policy_sees_its_exception_in_a_replay(talk):
    tries = []

    def flaky(state):
        tries.append(current_turn().step_key)
        if len(tries) < 3:
            raise KeyError("not yet")
        return {"messages": [("ai", "At last")]}

    policy = RetryPolicy(retry_on=KeyError, initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node(flaky, retry_policy=policy)
    assert (talk(builder.add_edge(START, "flaky").compile(), "Go").text, len(tries)) == (
        "At last",
        3,
    )


def test_a_tools_503_is_not_tried_again_and_its_error_hook_sees_it(host, talk, llm):
    tries = []

    def pay() -> str:
        """Pay."""
        tries.append(1)
        raise BusyError

    task = host(create_agent(llm, [pay])).client.send(script([call("pay")]))
    assert (task.state, len(tries)) == (TaskState.FAILED, 1)

    def hook(error: BusyError):
        return "busy"

    graph = loop(llm, [pay], lambda _: ToolNode([pay], handle_tool_errors=hook))
    assert (talk(graph, script([call("pay")])).text[-6:], len(tries)) == ("[busy]", 2)


def test_a_nodes_timeout_is_the_same_in_a_replay(talk):
    tries = []

    async def slow(state):
        tries.append(1)
        await asyncio.sleep(60 if len(tries) == 1 else 0)
        return {"messages": [("ai", "In time")]}

    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node(slow, timeout=0.5, retry_policy=policy)
    assert (talk(builder.add_edge(START, "slow").compile(), "Go").text, len(tries)) == (
        "In time",
        2,
    )


def test_a_fallback_replaces_the_words_of_the_model_that_failed(talk):
    fallback = mw.ModelFallbackMiddleware(Speaker(pieces=["Second", " best"]))
    agent = create_agent(Speaker(pieces=["Half a", BusyError()]), middleware=[fallback])
    assert talk(agent, "Go").text == "Second best"


def test_reasoning_is_a_thought(talk):
    pieces = [[{"type": "reasoning", "reasoning": "Hm."}], [{"type": "text", "text": "Yes."}]]
    task = talk(create_agent(Speaker(pieces=pieces)), "Go")
    parts = [part for artifact in task.artifacts for part in artifact.parts]
    assert [part.text for part in parts if THOUGHT in (part.metadata or {})] == ["Hm."]
    assert task.text == "Yes."


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_only_the_answer_is_the_answer(host, llm):
    def route(state):
        assert llm.with_structured_output(Address).invoke(state["messages"]).city == "Oslo"
        Speaker(pieces=["hidden"]).with_config(tags=[TAG_NOSTREAM]).invoke(state["messages"])

    def draft(state):
        Speaker(pieces=["a draft"]).invoke(state["messages"])

    def answer(state):
        return {"messages": Speaker(pieces=["The ", "answer"]).invoke("x")}

    # With routes that do not declare their destinations, each node may be the last.
    builder = StateGraph(MessagesState).add_node(route).add_node(draft).add_node(answer)
    builder.add_edge(START, "route").add_conditional_edges("route", lambda state: "draft")
    agent = host(builder.add_conditional_edges("draft", lambda state: "answer").compile())
    task = agent.client.send(script())
    assert task.text == "The answer"
    assert not any(word in repr(agent.events(task)) for word in ("Oslo", "hidden"))


@pytest.mark.parametrize("by", ["edge", "route"])
def test_only_a_node_that_may_be_the_last_streams(host, by):
    def draft(state):
        return {"messages": Speaker(pieces=["a ", "secret"]).invoke(state["messages"])}

    def answer(state):
        return {"messages": Speaker(pieces=["The ", "answer"]).invoke(state["messages"])}

    builder = StateGraph(MessagesState).add_node(draft).add_node(answer).add_edge(START, "draft")
    if by == "edge":
        builder.add_edge("draft", "answer")
    else:
        builder.add_conditional_edges("draft", lambda state: "answer", ["answer"])
    agent = host(builder.compile())
    task = agent.client.send("Go")
    assert task.text == "The answer"
    assert "secret" not in repr(agent.events(task))
    assert "'The '" in repr(agent.events(task))


@pytest.mark.parametrize(
    ("prompt", "tags", "streams"),
    [
        (lambda said: [("system", "Be brief."), *said], [], True),
        (lambda said: said[-1].text, [], True),
        (lambda said: f"Answer from our files: {said[-1].text}", [], False),
        (lambda said: f"Answer from our files: {said[-1].text}", ["answer"], True),
    ],
)
def test_a_model_that_the_last_node_asks_on_the_side_stays_private(host, prompt, tags, streams):
    def answer(state):
        said, judge = state["messages"], Speaker(pieces=["a ", "secret"])
        judge.invoke(f"Is this fraud? {said[-1].text}")
        reply = Speaker(pieces=["The ", "answer"]).with_config(tags=tags).invoke(prompt(said))
        judge.invoke([*said, reply, ("human", "Sum this up for our files.")])
        return {"messages": reply}

    agent = host(line(answer))
    task = agent.client.send("Go")
    assert task.text == "The answer"
    assert "secret" not in repr(agent.events(task))
    assert ("'The '" in repr(agent.events(task))) is streams


def test_text_waits_for_a_guardrail(host):
    guard = mw.PIIMiddleware("email", apply_to_output=True)
    agent = host(create_agent(Speaker(pieces=["Ask ", "kari@example.com"]), middleware=[guard]))
    task = agent.client.send("Who?")
    assert task.text == "Ask [REDACTED_EMAIL]"
    assert "kari@" not in repr(agent.events(task))


def test_structured_output_by_a_tool_is_data(talk, llm):
    agent = create_agent(llm, response_format=ToolStrategy(Address))
    task = talk(agent, script([call("Address", **ADDRESS)]))
    assert [part.data for each in task.artifacts for part in each.parts] == [ADDRESS]


def test_a_summary_takes_the_place_of_old_messages_in_later_tasks(host, llm, model):
    summary = mw.SummarizationMiddleware(
        Speaker(pieces=["THE GIST"]), trigger=("messages", 5), keep=("messages", 1)
    )
    agent, texts = host(create_agent(llm, middleware=[summary])), [script() for _ in range(4)]
    with crash_after_each_step(agent.app):
        answers = [agent.client.send(text, **CHAT).text for text in texts]
    assert answers == [model.answers[text][-1] for text in texts]
    gist, *rest = (each["content"] for each in model.requests[texts[-1]][-1]["messages"])
    assert "THE GIST" in gist
    assert rest == [texts[2], answers[2], texts[3]]


class Notebook(MessagesState):
    name: str
    notes: list[str]


def test_state_lasts_and_each_task_stores_only_what_it_added(host):
    def note(state):
        state["messages"].append(AIMessage(secrets.token_hex(500)))
        return {**state, "notes": [*state.get("notes", ()), secrets.token_hex(500)]}

    def name(state):
        return {} if "name" in state else {"name": state["messages"][0].text}

    def tell(state):
        said = f"{state['name']} {len(state['notes'])} {len(state['messages'])}"
        return {"messages": [RemoveMessage(state["messages"][-2].id), ("ai", said)]}

    saver = InMemorySaver()
    agent = host(line(name, note, tell, state=Notebook, checkpointer=saver), history=6)
    tasks = [agent.client.send(f"Kari{n}", **CHAT) for n in range(9)]
    assert (tasks[1].text, tasks[-1].text) == ("Kari0 2 4", "Kari0 9 14")
    sizes = [sum(map(len, agent.runtime.store.notes(task.id).values())) for task in tasks]
    assert sizes[-1] < 1.1 * sizes[2]
    assert agent.client.send("Ola").text == "Ola 1 2"
    assert not saver.storage


def test_any_series_of_states_is_restored_from_its_changes():
    rng, runs, state = random.Random(1), [], {}

    def value(depth=0):
        kinds = [
            rng.randrange(3),
            None,
            ["list"] * rng.randrange(3),
            "x" * rng.choice([1001, 1002]),
        ]
        keys = rng.sample("abc", rng.randrange(4)) if depth < 2 else ()
        return rng.choice([*kinds, *[{key: value(depth + 1) for key in keys}] * 3])

    for _ in range(300):
        before = {name: encode(each) for name, each in state.items()}
        ids = rng.sample("abcde", rng.randrange(1, 6))
        state = {"messages": [HumanMessage(rng.choice("xy"), id=key) for key in ids], "it": value()}
        runs.append(json.loads(json.dumps(changes(before, state))))
        if len(runs) % 10 == 0 or len(runs) < 40:
            assert restored(runs, lambda: runs) == state


def test_a_state_that_is_a_model(talk):
    class Count(BaseModel):
        count: int = 0

    def add(state):
        state.count += 1
        return state

    assert talk(line(("a", add), ("b", add), state=Count), {"count": 5}).data == {"count": 7}


def test_context_config_and_options_reach_the_graph(talk, host):
    def tell(state, config, runtime):
        return {"messages": [("ai", f"{runtime.context} {config['configurable'].get('shop')}")]}

    shop = {"configurable": {"shop": "north"}}
    assert talk(line(tell), "Go", context=lambda turn: turn.text, config=shop).text == "Go north"
    assert talk(line(tell), "Go", context=lambda turn: shop).text == "None north"
    limited = host(line(("a", tell), ("b", tell), ("c", tell)), config={"recursion_limit": 1})
    assert limited.client.send("Go").state is TaskState.FAILED


async def blocks(state):
    return line(("inner", lambda state: None)).invoke(state)


@pytest.mark.parametrize(
    ("graph", "advice"),
    [
        (line(("a", lambda state: None), interrupt_before=["a"]), "Call interrupt()"),
        (line(("a", line(("b", lambda state: None), checkpointer=True))), "Share keys"),
        (line(("a", lambda state: graph_task(json.dumps)(1).result())), "Make it a node"),
        (line(("a", lambda state: {"messages": AIMessage("", held=object())})), "cannot be stored"),
        (line(blocks), "must await"),
    ],
)
def test_what_could_not_be_replayed_fails_with_advice(host, caplog, graph, advice):
    assert host(graph).client.send("Go").state is TaskState.FAILED
    assert advice in caplog.text


def test_outside_a_run_a_graph_is_as_it_was(talk, llm):
    graph = loop(llm, [tool("echo", description="Echo.")(lambda text: text)])
    talk(graph, script([call("echo", text="one")]))
    output = graph.invoke({"messages": script([call("echo", text="two")])})
    assert output["messages"][-1].text.endswith("[two]")


MCP_SERVER = """
import sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("stock")

@server.tool()
def reserve(item: str) -> str:
    with open(sys.argv[1], "a") as noted:
        noted.write(item)
    return f"reserved {item}"

server.run()
"""


@pytest.mark.slow
def test_an_mcp_tool_is_a_step(rig, llm, tmp_path):
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    noted = tmp_path / "noted"

    async def handler(turn):
        server = StdioTransport(sys.executable, ["-c", MCP_SERVER, str(noted)], keep_alive=False)
        async with MCPAdapter(server) as adapter:
            return await from_langgraph(create_agent(llm, await adapter.list_tools()))(turn)

    agent = rig(handler)
    with crash_after_each_step(agent.app):
        task = agent.client.send(script([call("reserve", item="hat")]))
    assert (task.text[-14:], noted.read_text()) == ("[reserved hat]", "hat")
