"""The store's operations in Redis commands."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final

from ...protocol.states import TaskState
from .. import records
from ..address import Address
from ..base import PAGE, PAGE_BYTES, Feed, FormatError, Store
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
    is_task_id,
)
from . import encoding, scripts
from .feed import Subscription
from .server import Server

FORMAT: Final = 1


class RedisStore(Store):
    def __init__(self, address: Address, *, migrate: bool) -> None:
        options = dict(address.options)
        name = options.pop("prefix", "a2a")
        self._format_key = f"{name}:format"
        self._prefix = f"{name}:{FORMAT}:"
        self._server = Server(address, options)
        self._scripts: dict[str, Any] = {}
        self._may_migrate = migrate
        self._checked = False

    def migrate(self) -> int:
        with self._server.use() as client:
            if not client.exists(self._format_key):
                client.set(self._format_key, FORMAT, nx=True)
            self._check_format(client)
        return FORMAT

    def close(self) -> None:
        self._server.close()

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
        if not is_task_id(task_id):
            return None
        with self._redis() as client:
            row, seq, key = client.hmget(f"{self._prefix}task:{task_id}", "row", "seq", "scope")
        if row is None or (scope is not None and key.decode() != scope.key):
            return None
        return encoding.read_row(row, seq)

    def heads(self, task_ids: Sequence[str]) -> dict[str, Head]:
        task_ids = list(filter(is_task_id, task_ids))
        with self._redis() as client:
            pipeline = client.pipeline(transaction=False)
            for task_id in task_ids:
                pipeline.hmget(f"{self._prefix}task:{task_id}", "seq", "fence")
            found = zip(task_ids, pipeline.execute(), strict=True)
        return {task_id: Head(int(seq), fence.decode()) for task_id, (seq, fence) in found if seq}

    def entries(self, task_id: str, after: int, *, artifacts: bool = True) -> list[Entry]:
        if not is_task_id(task_id):
            return []
        page = self._call(scripts.ENTRIES, task_id, after, PAGE, PAGE_BYTES, int(artifacts))
        found = zip(page[::3], page[1::3], page[2::3], strict=True)
        return [Entry(seq, TaskState(state), body) for seq, state, body in found]

    def notes(self, task_id: str) -> dict[str, bytes]:
        if not is_task_id(task_id):
            return {}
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
        with self._redis():
            return Subscription(self._server, f"{self._prefix}changes")

    def renew(self, worker: str, lease: float) -> None:
        self._call(scripts.RENEW, worker, round(lease * 1000))

    def resign(self, worker: str) -> None:
        with self._redis() as client:
            client.hdel(f"{self._prefix}workers", worker)

    def living(self, grace: float) -> set[str]:
        return {worker.decode() for worker in self._call(scripts.LIVING, round(grace * 1000))}

    def webhooks(self, task_id: str) -> list[Webhook]:
        if not is_task_id(task_id):
            return []
        with self._redis() as client:
            both = client.pipeline().hgetall(f"{self._prefix}hooks:{task_id}")
            hooks, configs = both.hgetall(f"{self._prefix}configs:{task_id}").execute()
        return [encoding.read_webhook(hooks[key], configs[key]) for key in sorted(hooks)]

    def put_webhook(self, webhook: Webhook) -> bool:
        progress = json.dumps(encoding.webhook_progress(webhook))
        return bool(self._call(scripts.PUT_WEBHOOK, progress, webhook.config, records.MAX_WEBHOOKS))

    def update_webhook(self, webhook: Webhook, expect: str) -> bool:
        progress = json.dumps(encoding.webhook_progress(webhook))
        return bool(self._call(scripts.UPDATE_WEBHOOK, progress, expect, records.now()))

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
            names = (member.decode().split() for member in members)
            wanted = [
                (task_id, key) for origin, task_id, key in names if origin not in skip_origins
            ]
            for hook in self._named_webhooks(wanted[: limit - len(due)]):
                # Another process may have claimed it between the two reads.
                if hook.due is not None and hook.due <= until:
                    due[hook.task_id, hook.key] = hook
            if len(members) < step:
                break
            offset += step
        return list(due.values())

    def _named_webhooks(self, names: list[tuple[str, str]]) -> list[Webhook]:
        with self._redis() as client:
            pipeline = client.pipeline()
            for task_id, key in names:
                pipeline.hget(f"{self._prefix}hooks:{task_id}", key)
                pipeline.hget(f"{self._prefix}configs:{task_id}", key)
            found = pipeline.execute()
        pairs = zip(found[::2], found[1::2], strict=True)
        return [encoding.read_webhook(progress, config) for progress, config in pairs if progress]

    def _rows(self, index: str, *query: object) -> list[TaskRow]:
        return [encoding.read_row(*found) for found in self._call(scripts.ROWS, index, *query)]

    def _call(self, script: str, *arguments: object) -> Any:
        with self._redis() as client:
            return self._run(client, script, *arguments)

    def _run(self, client: Any, script: str, *arguments: object) -> Any:
        if script not in self._scripts:
            self._scripts[script] = self._server.register(script)
        return self._scripts[script](args=[self._prefix, *arguments], client=client)

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        with self._server.use() as client:
            if not self._checked:
                self.migrate() if self._may_migrate else self._check_format(client)
            yield client

    def _check_format(self, client: Any) -> None:
        stored = int(client.get(self._format_key) or 0)
        if stored > FORMAT:
            raise FormatError(
                f"Redis holds format version {stored}, but this a2a-flask knows only up to "
                f"{FORMAT}. Upgrade a2a-flask."
            )
        if stored < FORMAT:
            raise FormatError("The format in Redis is out of date. Run: flask a2a migrate")
        if not self._checked:
            self._checked = True
            self._server.warn_of_loss()


def _oldest(search: Search) -> str:
    if search.since is None:
        return "-"
    return f"[{encoding.position(Position(max(search.since, 0), ''))}"
