"""The part of a Redis server under one prefix: the check of its format, and its channel."""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import Any, Final

from redis.exceptions import NoPermissionError

from ..address import Address
from ..base import CONNECT_SECONDS, PAGE, Feed, FormatError, StoreError
from ..records import Head, Phase
from . import checks, encoding, scripts
from .server import ScriptCall, Server

logger = logging.getLogger("a2a_flask")

FORMAT: Final = 3
#: Later formats only add keys, so those of format 1 stay where they are.
_KEY_LAYOUT: Final = 1
_NO_CHANNEL: Final = (
    "Redis denies this user the channel %s, so processes hear of each other's events about a "
    "second late. Allow it the channel, PUBLISH and SUBSCRIBE."
)


class Database:
    """Lends out the client, once the server and the stored format have passed their checks."""

    def __init__(self, address: Address, *, migrate: bool) -> None:
        options = dict(address.options)
        name = options.pop("prefix", "a2a")
        self._accepts_loss = options.pop("accept_loss", False)
        self._format_key = f"{name}:format"
        self.prefix = f"{name}:{_KEY_LAYOUT}:"
        self._channel = f"{self.prefix}changes"
        self.server = Server(address, options, self.prefix)
        self._may_migrate = migrate
        self._checked = False

    def migrate(self) -> int:
        with self.server.use() as client:
            self._check(client, migrate=True)
        return FORMAT

    def feed(self) -> Feed:
        with self.use():
            return RedisFeed(self.server, self._channel)

    def run(self, script: str, call: ScriptCall) -> Any:
        with self.use() as client:
            return self.server.run(client, script, [call])[0]

    @contextmanager
    def use(self) -> Iterator[Any]:
        with self.server.use() as client:
            if not self._checked:
                self._check(client, migrate=self._may_migrate)
            yield client

    def refuse_oversize(self, client: Any, values: Sequence[str | bytes]) -> None:
        checks.refuse_oversize(client, values, self._format_key)

    def phase_indexes(self, client: Any, phase: str = "*") -> set[str]:
        """The name of every index of an agent's tasks in a phase. It reads all keys."""
        return set(self._names(client, "index", f"*:phase:{phase}"))

    def _names(self, client: Any, kind: str, pattern: str) -> Iterator[str]:
        start = f"{self.prefix}{kind}:"
        keys = client.scan_iter(re.sub(r"[][*?\\]", r"\\\g<0>", start) + pattern, count=10_000)
        return (key.decode().removeprefix(start) for key in keys)

    def _label(self, client: Any) -> None:
        task_ids = self._names(client, "task", "*")
        while page := list(islice(task_ids, PAGE)):
            pipeline, calls = client.pipeline(transaction=False), []
            for task_id in page:
                pipeline.hmget(f"{self.prefix}task:{task_id}", "row", "seq")
            for row in (encoding.read_row(*stored) for stored in pipeline.execute() if stored[0]):
                if names := encoding.label_indexes(row):
                    keys = [f"task:{row.id}", *(f"index:{name}" for name in names)]
                    calls.append(ScriptCall(keys, [" ".join(names)]))
            self.server.run(client, scripts.LABEL, calls)

    def _line_up(self, client: Any) -> None:
        calls = [
            ScriptCall([f"index:{index}", f"waiting:{index.partition(':')[0]}"])
            for index in self.phase_indexes(client, f"{Phase.WAITING:d}")
        ]
        self.server.run(client, scripts.LINE_UP, calls)

    def _check(self, client: Any, *, migrate: bool) -> None:
        checks.check_version(client)
        if not (self._checked or self._accepts_loss):
            checks.refuse_loss(client)
        stored = int(client.get(self._format_key) or 0)
        if migrate and stored < FORMAT:
            if stored:
                self._line_up(client)
                self._label(client)
            client.set(self._format_key, stored := FORMAT)
        if stored > FORMAT:
            raise FormatError(
                f"Redis holds format version {stored}, but this a2a-flask knows only up to "
                f"{FORMAT}. Upgrade a2a-flask."
            )
        if stored < FORMAT:
            raise FormatError("The format in Redis is out of date. Run: flask a2a migrate")
        if not self._checked:
            self._checked = True
            with closing(RedisFeed(self.server, self._channel)) as feed:
                if feed.denied:
                    logger.warning(_NO_CHANNEL, self._channel)


class RedisFeed(Feed):
    """Tells one process of the others' commits, as Redis publishes them.

    A lost connection raises, so the watcher knows that it missed some news.
    """

    def __init__(self, server: Server, channel: str) -> None:
        self._server = server
        #: The user may not use the channel. The watcher's own periodic check then finds all news.
        self.denied = False
        with server.use() as self._client:
            self._pubsub = self._client.pubsub()
            try:
                self._pubsub.subscribe(channel)
                if not self._pubsub.get_message(timeout=CONNECT_SECONDS):
                    raise StoreError("Redis did not confirm the subscription.")
            except NoPermissionError:
                self.denied = True
                self.close()
            except Exception:
                self.close()
                raise

    def poll(self, pause: float) -> dict[str, Head]:
        news: dict[str, Head] = {}
        if self.denied:
            time.sleep(pause)
            return news
        with self._server.use() as client:
            if client is not self._client:
                raise StoreError("Redis's primary has moved.")
            for count in range(PAGE):
                message = self._pubsub.get_message(timeout=0 if count else 1)
                if message is None:
                    break
                if message["type"] == "message":
                    task_id, seq, fence = message["data"].decode().split()
                    news[task_id] = Head(int(seq), fence)
        return news

    def close(self) -> None:
        with suppress(StoreError), self._server.use():
            self._pubsub.close()
