"""The client of a2a-sdk 0.3 against our server under gunicorn."""

import httpx
import pytest
from a2a import types as t
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.auth import AuthInterceptor, CredentialService
from a2a.client.errors import A2AClientHTTPError, A2AClientJSONRPCError
from a2a.utils import get_message_text, get_text_parts

from a2a_flask import Client
from a2a_flask.protocol.messages import new_id
from tests.support.guarded import GUARDED, TOKEN
from tests.support.receivers import Receiver
from tests.support.scripted import counted
from tests.support.servers import Gunicorn
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    with Gunicorn(folder, {"A2A_DATABASE_URL": f"sqlite:///{folder}/a2a.db"}, GUARDED, 2) as server:
        yield server.ready().url


class Wallet(CredentialService):
    def __init__(self, token):
        self._token = token

    async def get_credentials(self, security_scheme_name, context):
        return self._token


@pytest.fixture
async def connect(url):
    async with httpx.AsyncClient(timeout=60) as http:
        card = await A2ACardResolver(http, url).get_agent_card()

        def make_client(token=TOKEN, streaming=False, **options):
            factory = ClientFactory(ClientConfig(httpx_client=http, streaming=streaming, **options))
            return factory.create(card, interceptors=[AuthInterceptor(Wallet(token))])

        yield make_client


async def responses(client, content, **fields):
    parts = [t.TextPart(text=content)] if isinstance(content, str) else content
    message = t.Message(message_id=new_id(), role=t.Role.user, parts=parts, **fields)
    return [response async for response in client.send_message(message)]


async def send(client, content, **fields):
    task, _ = (await responses(client, content, **fields))[-1]
    return task


def text_of(task):
    return "".join(get_text_parts(task.artifacts[0].parts))


both_ways = pytest.mark.parametrize("streaming", [False, True], ids=["send", "stream"])


@both_ways
async def test_every_kind_of_part_comes_back(connect, streaming):
    parts = [
        t.TextPart(text="Grüße 😀\u2028", metadata={"a": 1}),
        t.FilePart(file=t.FileWithBytes(bytes="+/8=", name="a.bin", mime_type="image/png")),
        t.FilePart(file=t.FileWithUri(uri="https://example.com/a")),
        t.DataPart(data={"n": 3}),
    ]
    task = await send(connect(streaming=streaming), parts)
    assert task.status.state is t.TaskState.completed
    assert [part.root for part in task.artifacts[0].parts] == parts


@both_ways
async def test_a_direct_message_is_the_answer(connect, streaming):
    (answer,) = await responses(connect(streaming=streaming), "ping")
    assert (answer.role, get_message_text(answer)) == (t.Role.agent, "pong")


async def test_a_stream_with_a_silence_in_it_ends_with_a_final_update(connect):
    # Longer than the interval between keep-alives.
    task, last = (await responses(connect(streaming=True), "count 1 4.5"))[-1]
    assert (text_of(task), last.final) == (counted(1), True)


@both_ways
async def test_a_task_begun_in_one_version_continues_in_the_other(url, connect, streaming):
    older = connect(streaming=streaming)
    with Client(url, token=TOKEN, versions=["1.0"]) as current:
        begun = await send(older, "ask")
        assert begun.status.state is t.TaskState.input_required
        assert current.send("Friday", task=begun.id).text == "answered Friday"
        assert text_of(await older.get_task(t.TaskQueryParams(id=begun.id))) == "answered Friday"
        begun = current.send("ask")
    assert text_of(await send(older, "Monday", task_id=begun.id)) == "answered Monday"


async def test_a_subscriber_sees_a_cancel(connect):
    task = await send(connect(polling=True), "sleep 600")
    subscription = connect(streaming=True).resubscribe(t.TaskIdParams(id=task.id))
    await anext(subscription)
    canceled = await connect().cancel_task(t.TaskIdParams(id=task.id))
    _, last = [event async for event in subscription][-1]
    assert (last.status, last.final) == (canceled.status, True)
    assert canceled.status.state is t.TaskState.canceled


@pytest.mark.parametrize("inline", [False, True], ids=["set", "inline"])
async def test_a_webhook_is_sent_the_whole_task(connect, serve, inline):
    receiver = Receiver()
    authentication = t.PushNotificationAuthenticationInfo(schemes=["Bearer"], credentials="c")
    config = t.PushNotificationConfig(url=serve(receiver), token="t", authentication=authentication)
    client = connect(push_notification_configs=[config] * inline)
    task = await send(client, "ask")
    if not inline:
        await client.set_task_callback(
            t.TaskPushNotificationConfig(task_id=task.id, push_notification_config=config)
        )
    kept = await client.get_task_callback(t.GetTaskPushNotificationConfigParams(id=task.id))
    assert kept.push_notification_config.url == config.url
    done = await send(connect(), "Friday", task_id=task.id)
    eventually(lambda: done in [t.Task.model_validate_json(body) for _, body in receiver.tries])
    headers, _ = receiver.tries[-1]
    assert (headers["Authorization"], headers["X-A2A-Notification-Token"]) == ("Bearer c", "t")


async def test_errors_have_their_codes(connect):
    client = connect()
    with pytest.raises(A2AClientJSONRPCError) as missing:
        await client.get_task(t.TaskQueryParams(id="missing"))
    with pytest.raises(A2AClientJSONRPCError) as ended:
        await client.cancel_task(t.TaskIdParams(id=(await send(client, "hello")).id))
    with pytest.raises(A2AClientJSONRPCError) as streamed:
        await send(connect(streaming=True), "more", task_id="missing")
    codes = [each.value.error.code for each in (missing, ended, streamed)]
    assert codes == [-32001, -32002, -32001]


async def test_the_extended_card_needs_the_token(connect):
    assert (await connect().get_card()).skills[-1].id == "for-ann"
    with pytest.raises(A2AClientHTTPError, match="401"):
        await connect("wrong").get_card()
