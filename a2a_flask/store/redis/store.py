"""The store's operations in Redis commands."""

import json
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...protocol.states import TaskState
from ..address import Address
from ..base import PAGE, Feed, FormatError, Store, StoreError
from ..records import (
    Change,
    Entry,
    Head,
    Phase,
    Position,
    Receipt,
    Scope,
    Search,
    TaskRow,
    Webhook,
    digest,
)
from . import encoding, scripts

logger = logging.getLogger("a2a_flask")

FORMAT: Final = 1
_CONNECTIONS: Final = 16
_DURABLE: Final = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        # redis-py quotes a pipeline's failed command, arguments and all, before this phrase.
        cause = str(error).rpartition("caused error: ")[2][:300]
        raise StoreError(f"{type(error).__name__}: {cause}") from None


def _connect(address: Address, options: dict[str, str]) -> Any:
    pool_class: Any = redis.BlockingConnectionPool
    pool = pool_class(
        connection_class=redis.SSLConnection if address.tls else redis.Connection,
        max_connections=_CONNECTIONS,
        timeout=10,
        host=address.host or "localhost",
        port=address.port or 6379,
        db=int(address.database or 0),
        username=address.user,
        password=address.password,
        protocol=2,
        socket_connect_timeout=5,
        socket_timeout=30,
        # A commit repeated behind the writer's back would look refused though it was applied.
        retry=Retry(NoBackoff(), 0),
        **options,
    )
    return redis.Redis(connection_pool=pool)


class RedisStore(Store):
    def __init__(self, address: Address, *, migrate: bool) -> None:
        options = dict(address.options)
        name = options.pop("prefix", "a2a")
        self._format_key = f"{name}:format"
        self._prefix = f"{name}:{FORMAT}:"
        self._client = _connect(address, options)
        self._scripts: dict[str, Any] = {}
        self._may_migrate = migrate
        self._checked = False

    def migrate(self) -> int:
        with _translating():
            if not self._client.exists(self._format_key):
                self._client.set(self._format_key, FORMAT, nx=True)
            self._check_format()
        return FORMAT

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    def commit(self, changes: Sequence[Change]) -> list[int | None]:
        with self._redis() as client:
            pipeline = client.pipeline(transaction=False)
            for change in changes:
                self._run(pipeline, scripts.COMMIT, *encoding.change_arguments(change))
            heads: list[int | None] = pipeline.execute()
            return heads

    def delete(self, task_ids: Collection[str]) -> None:
        self._call(scripts.DELETE, *task_ids)

    def task(self, task_id: str, scope: Scope | None = None) -> TaskRow | None:
        with self._redis() as client:
            row, seq, key = client.hmget(f"{self._prefix}task:{task_id}", "row", "seq", "scope")
        if row is None or (scope is not None and key.decode() != scope.key):
            return None
        return encoding.read_row(row, seq)

    def heads(self, task_ids: Sequence[str]) -> dict[str, Head]:
        with self._redis() as client:
            pipeline = client.pipeline(transaction=False)
            for task_id in task_ids:
                pipeline.hmget(f"{self._prefix}task:{task_id}", "seq", "fence")
            found = zip(task_ids, pipeline.execute(), strict=True)
        return {task_id: Head(int(seq), fence.decode()) for task_id, (seq, fence) in found if seq}

    def entries(self, task_id: str, after: int, *, artifacts: bool = True) -> list[Entry]:
        if artifacts:
            with self._redis() as client:
                page = client.xrange(f"{self._prefix}log:{task_id}", f"{after + 1}-0", count=PAGE)
            found = [(name, item[b"state"], item[b"body"]) for name, item in page]
        else:
            page = self._call(scripts.OUTLINE, task_id, after, PAGE)
            found = [(name, state, body) for name, (_, state, _, body) in page]
        return [Entry(int(name[:-2]), TaskState(int(state)), body) for name, state, body in found]

    def notes(self, task_id: str) -> dict[str, bytes]:
        with self._redis() as client:
            notes = client.hgetall(f"{self._prefix}notes:{task_id}")
        return {name.decode(): body for name, body in notes.items()}

    def receipt(self, key: str) -> Receipt | None:
        with self._redis() as client:
            stored = client.get(f"{self._prefix}receipt:{key}")
        return Receipt(*json.loads(stored)) if stored else None

    def search(self, search: Search, before: Position | None, limit: int) -> list[TaskRow]:
        newest = f"({encoding.position(before)}" if before else "+"
        index = encoding.search_index(search)
        return self._rows(index, newest, _oldest(search), "BYLEX", "REV", "LIMIT", 0, limit)

    def count(self, search: Search) -> int:
        with self._redis() as client:
            index = f"{self._prefix}index:{encoding.search_index(search)}"
            return int(client.zlexcount(index, _oldest(search), "+"))

    def in_phase(
        self,
        agent: str,
        phase: Phase,
        past: Position | None,
        limit: int,
        newest_first: bool = False,
    ) -> list[TaskRow]:
        first, last, *order = ("+", "-", "REV") if newest_first else ("-", "+")
        start = f"({encoding.position(past)}" if past else first
        index = encoding.phase_index(digest(agent), phase)
        return self._rows(index, start, last, "BYLEX", *order, "LIMIT", 0, limit)

    def count_waiting(self, agent: str) -> int:
        with self._redis() as client:
            index = encoding.phase_index(digest(agent), Phase.WAITING)
            return int(client.zcard(f"{self._prefix}index:{index}"))

    def feed(self) -> Feed:
        with self._redis() as client:
            return _Subscription(client, f"{self._prefix}changes")

    def renew(self, worker: str, lease: float) -> None:
        self._call(scripts.RENEW, worker, round(lease * 1000))

    def resign(self, worker: str) -> None:
        with self._redis() as client:
            client.hdel(f"{self._prefix}workers", worker)

    def living(self, grace: float) -> set[str]:
        return {worker.decode() for worker in self._call(scripts.LIVING, round(grace * 1000))}

    def webhooks(self, task_id: str) -> list[Webhook]:
        with self._redis() as client:
            both = client.pipeline().hgetall(f"{self._prefix}hooks:{task_id}")
            hooks, configs = both.hgetall(f"{self._prefix}configs:{task_id}").execute()
        return [encoding.read_webhook(hooks[key], configs[key]) for key in sorted(hooks)]

    def put_webhook(self, webhook: Webhook) -> None:
        progress = json.dumps(encoding.webhook_progress(webhook))
        self._call(scripts.PUT_WEBHOOK, progress, webhook.config)

    def update_webhook(self, webhook: Webhook, expect: str) -> bool:
        progress = json.dumps(encoding.webhook_progress(webhook))
        return bool(self._call(scripts.UPDATE_WEBHOOK, progress, expect))

    def delete_webhook(self, task_id: str, key: str) -> None:
        self._call(scripts.DELETE_WEBHOOK, task_id, key)

    def due_webhooks(
        self, agent: str, until: int, skip_origins: Collection[str], limit: int
    ) -> list[Webhook]:
        due: dict[tuple[str, str], Webhook] = {}
        queue, offset, step = f"{self._prefix}due:{digest(agent)}", 0, 1000
        while len(due) < limit:
            with self._redis() as client:
                members = client.zrangebyscore(queue, 0, until, offset, step)
            for origin, task_id, key in (member.decode().split() for member in members):
                if origin not in skip_origins and len(due) < limit:
                    for hook in self.webhooks(task_id):
                        # Another process may have claimed it between the two reads.
                        if hook.key == key and hook.due is not None and hook.due <= until:
                            due[task_id, key] = hook
            if len(members) < step:
                break
            offset += step
        return list(due.values())

    def _rows(self, index: str, *query: object) -> list[TaskRow]:
        return [encoding.read_row(*found) for found in self._call(scripts.ROWS, index, *query)]

    def _call(self, script: str, *arguments: object) -> Any:
        with self._redis() as client:
            return self._run(client, script, *arguments)

    def _run(self, client: Any, script: str, *arguments: object) -> Any:
        if script not in self._scripts:
            self._scripts[script] = self._client.register_script(script)
        return self._scripts[script](args=[self._prefix, *arguments], client=client)

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        with _translating():
            if not self._checked:
                self.migrate() if self._may_migrate else self._check_format()
            yield self._client

    def _check_format(self) -> None:
        stored = int(self._client.get(self._format_key) or 0)
        if stored > FORMAT:
            raise FormatError(
                f"Redis holds format version {stored}, but this a2a-flask knows only up to "
                f"{FORMAT}. Upgrade a2a-flask."
            )
        if stored < FORMAT:
            raise FormatError("The format in Redis is out of date. Run: flask a2a migrate")
        if not self._checked:
            self._checked = True
            self._warn_of_loss()

    def _warn_of_loss(self) -> None:
        needed = ", ".join(f"{name} {value}" for name, value in _DURABLE.items())
        try:
            actual = self._client.config_get(*_DURABLE)
        except redis.ResponseError:
            logger.warning("Redis hides its settings. Tasks can be lost unless it has: %s", needed)
            return
        wrong = [f"{n} {actual.get(n)}" for n, value in _DURABLE.items() if actual.get(n) != value]
        if wrong:
            logger.warning(
                "Redis can lose tasks: it has %s. It needs: %s", ", ".join(wrong), needed
            )


def _oldest(search: Search) -> str:
    if search.since is None:
        return "-"
    return f"[{encoding.position(Position(max(search.since, 0), ''))}"


class _Subscription(Feed):
    """Commits are pushed. A lost connection raises, so the watcher knows it missed some."""

    def __init__(self, client: Any, channel: str) -> None:
        self._pubsub = client.pubsub()
        try:
            self._pubsub.subscribe(channel)
            if not self._pubsub.get_message(timeout=5):
                raise redis.TimeoutError("The subscription was not confirmed.")
        except redis.RedisError:
            self.close()
            raise

    def poll(self, pause: float) -> dict[str, Head]:
        news: dict[str, Head] = {}
        with _translating():
            for count in range(PAGE):
                message = self._pubsub.get_message(timeout=0 if count else 1)
                if message is None:
                    break
                if message["type"] == "message":
                    task_id, seq, fence = message["data"].decode().split()
                    news[task_id] = Head(int(seq), fence)
        return news

    def close(self) -> None:
        with suppress(redis.RedisError):
            self._pubsub.close()
