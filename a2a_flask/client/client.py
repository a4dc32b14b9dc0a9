"""The client's public face."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Final, Literal, Self, Unpack
from urllib.parse import parse_qsl, urlsplit

import requests

from ..protocol import operations as op
from ..protocol import requests as r
from ..protocol.card import AgentCard
from ..protocol.content import Content
from ..protocol.errors import InvalidAgentResponseError, MethodNotFoundError, TaskNotCancelableError
from ..protocol.messages import Message, Part, Task, new_id
from ..protocol.signing import Jwk, verify_card
from ..protocol.states import TaskState
from . import exchanges
from .connection import Connection
from .credentials import TokenAuth, Trust, carries_credentials, without_credentials
from .discovery import Discovery
from .downloading import download
from .http import Http, new_session
from .links import Options
from .options import SendOptions, as_config, as_list, task_id_of
from .retry import checked_timeout
from .stream import Stream

_LONGEST_CONNECT: Final = 3600


class Client:
    """A blocking client for any A2A agent. Threads and greenlets may share one.

    :param agent: Its base URL, its card's URL, or an ``AgentCard``. A card is fetched at first use.
    :param token: A credential, put where the card says: ``user:password`` for Basic. A dict
        gives one for each named scheme.
    :param auth: ``ClientCredentials`` or any requests auth object, instead of a token.
    :param headers: Headers for every request.
    :param session: Your own ``requests.Session``, for proxies or TLS. It is left open. Its
        ``cert``, and its ``verify`` if that is a file, serve gRPC too.
    :param timeout: Seconds to connect, and seconds of silence to bear; or just the latter.
    :param retry_for: For how many seconds a passing failure is tried again. 0 turns that off.
    :param extensions: The URIs of the extensions to ask for.
    :param binding: Use this binding rather than the card's first. gRPC needs the ``grpc`` extra.
    :param versions: The protocol versions to accept. ``["1.0"]`` forbids falling back to 0.3.
    :param protocol_version: Speak this version, ``"1.0"`` or ``"0.3"``, whatever the card says.
    :param endpoint: Send calls to this URL, whatever the card says. Credentials go there too.
    :param streaming: If false, open no stream, and follow tasks by polling.
    :param trusted_origins: Other origins to which the card may point your credentials.
    :param trusted_keys: Public JSON Web Keys. If given, one of them must have signed the card.
    """

    def __init__(
        self,
        agent: str | AgentCard,
        *,
        token: str | Mapping[str, str] | None = None,
        auth: Any = None,
        headers: Mapping[str, str] | None = None,
        session: requests.Session | None = None,
        timeout: float | tuple[float, float | None] | None = (10, 600),
        retry_for: float = 90,
        extensions: Iterable[str] = (),
        binding: Literal["JSONRPC", "HTTP+JSON", "GRPC"] | None = None,
        versions: Iterable[str] = (op.VERSION, op.LEGACY_VERSION),
        protocol_version: str | None = None,
        endpoint: str | None = None,
        streaming: bool = True,
        trusted_origins: Iterable[str] = (),
        trusted_keys: Sequence[Jwk] | None = None,
    ) -> None:
        if token and auth:
            raise ValueError("Give either token or auth.")
        if isinstance(agent, AgentCard):
            agent = agent if trusted_keys is None else verify_card(agent, trusted_keys)
            named = [interface.url for interface in agent.supported_interfaces]
        else:
            agent, in_url = without_credentials(agent)
            named, auth = [agent], auth or (None if token else in_url)
        if endpoint:
            endpoint, in_url = without_credentials(endpoint)
            named, auth = [*named, endpoint], auth or (None if token else in_url)
        guarded = bool(token or auth or headers or (session and carries_credentials(session)))
        trust = Trust([*named, *as_list(trusted_origins)], guarded=guarded)
        self._owns_session = session is None
        self._session = session or new_session()
        http = Http(self._session, _connect_and_read(timeout), trust)
        headers = dict(headers or {})
        if uris := ",".join(as_list(extensions)):
            headers[op.EXTENSIONS_HEADER] = uris
        source: Discovery | AgentCard
        if isinstance(agent, str):
            auths = [None, TokenAuth(token, None)] if token else [auth]
            source = Discovery(agent, http, headers, auths, trusted_keys)
        else:
            source = agent
        forced = op.minor_version(protocol_version) if protocol_version else None
        if forced not in (None, op.VERSION, op.LEGACY_VERSION):
            raise ValueError(f"protocol_version must be {op.VERSION!r} or {op.LEGACY_VERSION!r}.")
        options = Options(
            token=token,
            auth=auth,
            headers=headers,
            binding=binding,
            versions=sorted(map(op.minor_version, as_list(forced or versions)), reverse=True),
            forced_version=forced,
            endpoint=endpoint,
            streaming=streaming,
            retry_for=retry_for,
            plain_text=any(url.startswith("http://") for url in named),
        )
        self._connection = Connection(source, http, options)
        self._trusted_keys = trusted_keys
        #: The address that the client was given or, for a card, its first; without any query.
        self.url = named[0].partition("?")[0] if named else ""
        #: Where its agent is: the same, unless its requests never leave the process.
        self._place = self.url
        self._tenant = _tenant_named(agent)

    def __repr__(self) -> str:
        return f"<Client {self.url}>"

    @property
    def card(self) -> AgentCard:
        """The agent's public card, or its extended card once ``extended_card`` has fetched that."""
        return self._connection.known_card or self._connection.card()

    def send(
        self, content: Content | Message, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> Task | Message:
        """Send a message, and return the task once it pauses or ends, or the direct answer.

        A task that failed is returned like any other: look at its ``state``. A direct answer's
        ``id`` is its own, and names no task.

        :param wait: If false, return as soon as the task is accepted.
        :param skill: The id of the skill that the message is for.
        :param task: The paused task that this answers. After a direct message, its context goes on.
            If the ``Task`` shows a form, the message's data is marked as the answer to that.
            An a2a_flask agent refuses the reply if the ``Task``'s question has since closed.
        :param context_id: The conversation in which to start a new task.
        :param references: Earlier tasks that the message refers to.
        :param metadata: The request's metadata, which a handler sees as ``turn.metadata``.
        :param accepted_output_modes: The media types that you can take.
        :param history_length: How many of the latest messages the returned task is to hold.
        :param webhook: A URL, or a config with a token, to which the task's events are posted.
        :param idempotency_key: Makes sends from different runs of a program one send. A repeated
            reply gets its first answer, even though its question has closed.
        :param headers: More headers, for this send alone.
        """
        return exchanges.send(self._connection, content, options, blocking=wait)

    def stream(self, content: Content | Message, **options: Unpack[SendOptions]) -> Stream:
        """Send a message, and follow its task until it pauses or ends. Keywords as for ``send``."""
        return Stream(exchanges.stream(self._connection, content, options))

    def subscribe(self, task: Task | Message | str) -> Stream:
        """Follow a task from its present state until it ends."""
        return Stream(exchanges.subscribe_to_open_task(self._connection, task_id_of(task)))

    def wait(self, task: Task | Message | str, timeout: float | None = None) -> Task | Message:
        """Return the task once it pauses or ends. Raises ``DeadlineError`` after ``timeout``."""
        if isinstance(task, Message):
            return task
        try:
            return exchanges.wait(self._connection, task_id_of(task), checked_timeout(timeout))
        except MethodNotFoundError:
            # Some agents answer every send in full, and have no GetTask.
            if isinstance(task, Task) and task.state.ended:
                return task
            raise

    def get_task(self, task: Task | Message | str, *, history_length: int | None = None) -> Task:
        """The task as it is now."""
        request = r.GetTaskRequest(id=task_id_of(task), history_length=history_length)
        found: Task = self._connection.call(op.GET_TASK, request)
        return found

    def list_tasks(
        self,
        *,
        context_id: str | None = None,
        state: TaskState | None = None,
        updated_since: datetime | None = None,
        include_artifacts: bool = False,
        history_length: int | None = None,
        page_size: int | None = None,
    ) -> Iterator[Task]:
        """Your tasks, the most recently updated first. Pages are fetched as you iterate."""
        request = r.ListTasksRequest(
            context_id=context_id or "",
            status=state or TaskState.UNSPECIFIED,
            status_timestamp_after=updated_since,
            include_artifacts=include_artifacts or None,
            history_length=history_length,
            page_size=page_size,
        )
        for page in self._pages(op.LIST_TASKS, request):
            yield from page.tasks

    def cancel(self, task: Task | Message | str) -> Task:
        """Cancel a task. Raises ``TaskNotCancelableError`` if it had already ended."""
        connection, request = self._connection, r.CancelTaskRequest(id=task_id_of(task))
        tries = 0

        def attempt() -> Task:
            nonlocal tries
            tries += 1
            try:
                canceled: Task = connection.call_once(op.CANCEL, request, {})
            except TaskNotCancelableError:
                # The answer to our own earlier try may be what was lost.
                if tries == 1 or (canceled := self.get_task(task)).state is not TaskState.CANCELED:
                    raise
            return canceled

        return connection.retrying(attempt)

    def download(
        self,
        part: Part,
        destination: str | os.PathLike[str],
        *,
        any_origin: bool = False,
        progress: bool = True,
    ) -> Path:
        """Save a file part of any size, and return its path. A download that was cut is resumed.

        It is resumed for as long as each try gets further, and otherwise for ``retry_for`` seconds.
        What has arrived waits in a hidden ``.part`` file, for a later call. It starts over if the
        file has changed, or if its server gives neither ``ETag`` nor ``Last-Modified``.

        :param destination: A file, which is replaced once the download is whole. A folder, or a
            path that ends with ``/``, gets a new file with a harmless form of the part's name.
        :param any_origin: Follow a link away from the agent too. No credential goes there.
        :param progress: Draw a bar on standard error, if that is a terminal.
        """
        path = Path(destination)
        if os.fspath(destination).endswith(("/", os.sep)):
            path.mkdir(parents=True, exist_ok=True)
        return download(self._connection, part, path, any_origin=any_origin, progress=progress)

    def create_webhook(
        self, task: Task | Message | str, webhook: r.TaskPushNotificationConfig | str
    ) -> r.TaskPushNotificationConfig:
        """Have the task's events posted to a URL."""
        config = as_config(webhook)
        # With an id of ours, a repeated request replaces the webhook rather than doubling it.
        config = replace(config, task_id=task_id_of(task), id=config.id or new_id())
        created: r.TaskPushNotificationConfig = self._connection.call(op.CREATE_WEBHOOK, config)
        return created

    def get_webhook(
        self, task: Task | Message | str, webhook_id: str
    ) -> r.TaskPushNotificationConfig:
        """One of a task's webhooks."""
        request = r.GetTaskPushNotificationConfigRequest(task_id=task_id_of(task), id=webhook_id)
        found: r.TaskPushNotificationConfig = self._connection.call(op.GET_WEBHOOK, request)
        return found

    def list_webhooks(self, task: Task | Message | str) -> list[r.TaskPushNotificationConfig]:
        """All of a task's webhooks."""
        request = r.ListTaskPushNotificationConfigsRequest(task_id=task_id_of(task))
        return [
            config for page in self._pages(op.LIST_WEBHOOKS, request) for config in page.configs
        ]

    def delete_webhook(self, task: Task | Message | str, webhook_id: str) -> None:
        """Stop deliveries to a webhook."""
        request = r.DeleteTaskPushNotificationConfigRequest(task_id=task_id_of(task), id=webhook_id)
        self._connection.call(op.DELETE_WEBHOOK, request)

    def extended_card(self) -> AgentCard:
        """The card that the agent shows to you once you are authenticated."""
        return self._connection.extended_card(self._trusted_keys)

    def call(self, method: str, params: dict[str, Any] | list[Any] | None = None) -> Any:
        """Call a custom JSON-RPC method, and return its result."""
        return self._connection.call_custom(method, {} if params is None else params)

    def close(self) -> None:
        """Close the connections that the client opened."""
        self._connection.close()
        if self._owns_session:
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _pages(self, operation: op.Operation, request: Any) -> Iterator[Any]:
        seen = set()
        while True:
            page = self._connection.call(operation, request)
            yield page
            if not page.next_page_token:
                return
            if page.next_page_token in seen:
                raise InvalidAgentResponseError("The agent's pages go round in a circle.")
            seen.add(page.next_page_token)
            request = replace(request, page_token=page.next_page_token)


def _connect_and_read(timeout: float | Sequence[float | None] | None) -> tuple[float, float | None]:
    pair = timeout if isinstance(timeout, Sequence) else (min(timeout or 10, 10), timeout)
    if 0 in pair:
        raise ValueError("timeout must be above zero, or None for no limit.")
    connect, read = map(checked_timeout, pair)
    return connect or _LONGEST_CONNECT, read


def _tenant_named(agent: str | AgentCard) -> str:
    if isinstance(agent, str):
        return dict(parse_qsl(urlsplit(agent).query)).get("tenant", "")
    return agent.supported_interfaces[0].tenant if agent.supported_interfaces else ""
