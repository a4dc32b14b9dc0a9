"""Finding agents, falling back, and asking several at once."""

import pytest

from a2a_flask import Registry, TaskState
from a2a_flask import protocol as p
from tests.support.scripted import scripted_agent
from tests.support.waiting import eventually

from .wire import closed_port, snapshot, stalled

MATH = {"id": "math", "tags": ["Numbers"], "inputModes": ["application/json"]}


@pytest.fixture
def pair(new_peer):
    peers = new_peer(), new_peer()
    for peer in peers:
        peer.card["skills"] = [MATH]
    peers[1].result(snapshot("COMPLETED", "second"))
    return peers


def test_agents_are_found_by_skill_tag_or_media_type(new_peer, stack):
    math, art = new_peer(), new_peer()
    math.card["skills"] = [MATH]
    art.card.update(
        skills=[{"id": "draw"}], defaultInputModes=["text/plain"], defaultOutputModes=["image/png"]
    )
    gone = closed_port(stack)
    registry = stack.enter_context(Registry([gone, math.url, art.url]))

    def found(**wanted):
        return [agent.url for agent in registry.find(**wanted)]

    assert found() == [math.url, art.url]
    assert (
        found(skill="math")
        == found(tag="numbers")
        == found(input_mode="application/json")
        == [math.url]
    )
    assert found(output_mode="image/*") == [art.url]
    assert found(skill="math", input_mode="text/plain") == []
    assert [agent.url for agent in registry.down] == [gone]


def test_cards_are_cached_as_their_headers_say(pair):
    lasting, fleeting = pair
    lasting.card_headers["Cache-Control"] = "max-age=600"
    fleeting.card_headers.update({"Cache-Control": "max-age=0", "ETag": '"1"'})
    registry = Registry([lasting.url, fleeting.url])
    assert len(registry.find(skill="math")) == len(registry.find(skill="math")) == 2
    fleeting.card["skills"], fleeting.card_headers["ETag"] = [], '"2"'
    assert len(registry.find(skill="math")) == len(lasting.card_requests) == 1
    assert [r.headers.get("If-None-Match") for r in fleeting.card_requests] == [None, '"1"', '"1"']


@pytest.mark.parametrize(
    "refuse",
    [
        lambda peer, stack: peer.status(503, **{"Retry-After": "60"}),
        lambda peer, stack: peer.status(401),
        lambda peer, stack: peer.error(-32005),
        lambda peer, stack: peer.card.update(
            supportedInterfaces=[{"url": closed_port(stack), "protocolBinding": "JSONRPC"}]
        ),
    ],
)
def test_a_send_falls_back_from_an_agent_that_surely_did_not_run_it(pair, stack, refuse):
    refuse(pair[0], stack)
    answer = Registry(peer.url for peer in pair).send("x", skill="math")
    assert (answer.agent.url, answer.text) == (pair[1].url, "second")


@pytest.mark.parametrize("status", [500, 502, 503])
def test_it_falls_back_from_one_that_may_have_only_if_allowed(pair, status):
    pair[0].status(status)
    pair[0].status(status)
    with pytest.raises(p.A2AError):
        Registry(peer.url for peer in pair).send("x", skill="math")
    assert pair[1].requests == []
    assert (
        Registry(peer.url for peer in pair).send("x", skill="math", allow_rerun=True).text
        == "second"
    )


def test_a_failed_task_is_an_answer_unless_a_rerun_is_allowed(pair):
    for _ in range(2):
        pair[0].result(snapshot("FAILED"))
    registry = Registry(peer.url for peer in pair)
    failed = registry.send("x", skill="math")
    assert (failed.result.state, failed.completed) == (TaskState.FAILED, False)
    rerun = registry.send("x", skill="math", allow_rerun=True)
    assert (rerun.text, rerun.completed) == ("second", True)


def test_an_agent_that_is_down_comes_last(pair):
    pair[0].status(503, **{"Retry-After": "1"})
    registry = Registry(peer.url for peer in pair)
    registry.send("x", skill="math")
    assert [agent.url for agent in registry.find(skill="math")] == [pair[1].url, pair[0].url]
    with pytest.raises(p.TransportError, match="No agent"):
        registry.send("x", skill="poetry")


def test_asking_all_gives_a_result_or_an_error_for_each(make_app, serve, stack):
    quick = scripted_agent("Quick")
    quick.before_task(lambda incoming: "at once")
    urls = [serve(make_app(quick)), serve(make_app(scripted_agent("Slow"))), closed_port(stack)]
    registry = stack.enter_context(Registry(urls))
    first, slow, gone = registry.ask_all("sleep 600", timeout=3, context_id="c")
    assert first.text == "at once"
    assert (type(slow.error), type(gone.error)) == (p.DeadlineError, p.TransportError)
    assert eventually(lambda: list(slow.agent.list_tasks(context_id="c", state=TaskState.CANCELED)))


def test_one_of_our_agents_can_pass_a_message_on_by_refusing_it(make_app, serve, stack):
    busy = scripted_agent("Busy")

    @busy.before_task
    def refuse(incoming):
        raise p.UnavailableError("Not now")

    registry = stack.enter_context(
        Registry([serve(make_app(busy)), serve(make_app())], retry_for=5)
    )
    assert registry.send("hi").agent.card.name == "Scripted"


def test_an_agent_that_starts_late_is_found_as_soon_as_it_is_needed(peer):
    peer.card.update(name=None, skills=[MATH])
    registry = Registry([peer.url])
    assert (registry.find(skill="math"), len(registry.down)) == ([], 1)
    peer.card["name"] = "Up now"
    assert (len(registry.find(skill="math")), registry.down) == (1, {})


def test_a_hung_agent_takes_no_time_from_those_that_are_asked_with_it(pair, serve, stack):
    registry = Registry([serve(stalled(stack)), pair[1].url])
    pair[1].stream(snapshot("COMPLETED", "second"))
    (answer,) = registry.ask_all("x", skill="math", timeout=2)
    assert answer.text == "second"


def test_an_agent_whose_card_hangs_is_down_and_is_asked_for_it_once(
    pair, serve, stack, monkeypatch
):
    hang, asked = stalled(stack), []
    pair[0].card_headers["Cache-Control"] = "max-age=0"

    def hangs_after_the_first(*arguments):
        asked.append(True)
        return (hang if asked[1:] else pair[0])(*arguments)

    registry = Registry([serve(hangs_after_the_first), pair[1].url])
    hung, _ = registry.find(skill="math")
    monkeypatch.setattr("a2a_flask.client.registry._CARD_SECONDS", 0.2)
    assert registry.send("x", skill="math").text == "second"
    assert (list(registry.down), hung.card.name) == ([hung], "Peer")
    assert registry.find(skill="unheard of") == []
    assert eventually(lambda: asked[1:]) == [True]


def test_one_url_needs_no_list(peer):
    assert [agent.url for agent in Registry(peer.url).find()] == [peer.url]
