"""Someone else's task is indistinguishable from none, for every operation on every store."""

from dataclasses import replace

import pytest
from flask import Flask

from a2a_flask import Agent, Bearer, Client, InputRequired, TaskState
from a2a_flask import protocol as p
from a2a_flask.protocol import operations as op
from a2a_flask.testing import connect, shutdown
from tests.support.scripted import scripted_agent

HOOK = p.TaskPushNotificationConfig(id="hook", url="http://127.0.0.1:9/")

#: How each operation reaches for a task. Every operation of the table must be here.
REACHES = {
    op.SEND: lambda client, task: client.send("Friday", task=task.id),
    op.STREAM: lambda client, task: client.stream("Friday", task=task.id).result(),
    op.GET_TASK: lambda client, task: client.get_task(task),
    op.LIST_TASKS: lambda client, task: [
        *client.list_tasks(),
        *client.list_tasks(context_id=task.context_id),
    ],
    op.CANCEL: lambda client, task: client.cancel(task),
    op.SUBSCRIBE: lambda client, task: next(client.subscribe(task)),
    op.CREATE_WEBHOOK: lambda client, task: client.create_webhook(task, HOOK),
    op.GET_WEBHOOK: lambda client, task: client.get_webhook(task, HOOK.id),
    op.LIST_WEBHOOKS: lambda client, task: client.list_webhooks(task),
    op.DELETE_WEBHOOK: lambda client, task: client.delete_webhook(task, HOOK.id),
    op.EXTENDED_CARD: lambda client, task: client.extended_card().name,
}


def nosy(name):
    """Tells everything that a turn can learn of other tasks."""
    agent = Agent(name, "Looks around.")
    agent.authenticate(Bearer())(lambda token: token)
    agent.extended_card(lambda card, caller: card)

    @agent.handler
    def look(turn):
        if turn.text == "secret":
            return InputRequired("And?")
        heard = [message.text for message in turn.conversation()]
        return {"heard": heard, "referenced": [task.id for task in turn.referenced_tasks()]}

    return agent


@pytest.fixture
def parties(any_database, stack, monkeypatch):
    """The owner's client, and those of everyone who is nearly the owner."""
    monkeypatch.setattr("a2a_flask.webhooks.delivery.post", lambda *_: 204)
    app = Flask("test")
    app.config.update(A2A_DATABASE_URL=any_database, A2A_PUSH_ALLOW=["127.0.0.1"])
    one, other = nosy("One"), nosy("one")
    app.register_blueprint(one.blueprint, url_prefix="/one")
    app.register_blueprint(other.blueprint, url_prefix="/other")
    stack.callback(shutdown, app)
    owner = connect(app, one, caller="alice")
    in_tenant = replace(
        owner.card, supported_interfaces=[replace(owner.card.supported_interfaces[0], tenant="t")]
    )
    strangers = [connect(app, one, caller=caller) for caller in ("bob", "ALICE", "alice ")]
    strangers += [connect(app, other, caller="alice"), Client(in_tenant, session=owner._session)]
    return owner, strangers


def outcome(reach, client, task):
    try:
        return reach(client, task)
    except p.A2AError as error:
        return type(error), error.message, list(error.metadata)


@pytest.mark.whole_matrix
def test_no_operation_tells_anothers_task_from_none(parties):
    owner, strangers = parties
    task = owner.send("secret", webhook=HOOK)
    absent = replace(task, id=task.id[::-1], context_id="absent")
    for operation in op.OPERATIONS:
        for stranger in strangers:
            seen = outcome(REACHES[operation], stranger, task)
            assert seen == outcome(REACHES[operation], stranger, absent), operation.name
            if operation not in (op.LIST_TASKS, op.EXTENDED_CARD):
                assert seen[0] is p.TaskNotFoundError, operation.name
    assert owner.get_task(task) == task
    assert [hook.id for hook in owner.list_webhooks(task)] == [HOOK.id]


@pytest.mark.whole_matrix
def test_contexts_references_and_keys_are_each_callers_own(parties):
    owner, strangers = parties
    task = owner.send("secret")
    prying = {"context_id": task.context_id, "references": [task], "idempotency_key": "k"}
    own = owner.send("look", **prying)
    assert own.artifacts[0].parts[0].data == {"heard": ["secret", "And?"], "referenced": [task.id]}
    for stranger in strangers:
        assert stranger.send("look", **prying).artifacts[0].parts[0].data == {
            "heard": [],
            "referenced": [],
        }


def test_a_page_token_is_of_no_use_to_another(parties):
    owner, (bob, *_) = parties
    for _ in range(2):
        owner.send("x")
    page = {"pageToken": owner.call("ListTasks", {"pageSize": 1})["nextPageToken"]}
    assert len(owner.call("ListTasks", page)["tasks"]) == 1
    with pytest.raises(p.InvalidParamsError, match="pageToken"):
        bob.call("ListTasks", page)


def test_the_client_sends_the_tenant_that_the_card_names(reach, make_app, dialect):
    agent = Agent("Tenant", "Says the tenant.")
    agent.handler(lambda turn: turn.tenant or "none")
    connect_as = reach(make_app(agent))
    task = connect_as("ä b").send("x")
    assert task.text == connect_as("ä b").get_task(task).text == "ä b"
    with pytest.raises(p.TaskNotFoundError):
        connect_as().get_task(task)


def test_a_card_can_be_asked_for_a_tenant(make_app, serve):
    url = serve(make_app(scripted_agent()))
    with Client(f"{url}?tenant=acme") as acme, Client(url) as nobody:
        task = acme.send("x")
        assert acme.get_task(task).state is TaskState.COMPLETED
        with pytest.raises(p.TaskNotFoundError):
            nobody.get_task(task)
