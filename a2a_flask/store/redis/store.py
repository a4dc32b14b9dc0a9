"""The store's operations in Redis commands."""

import json
import logging
import operator
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, Final

from ...protocol.states import TaskState
from .. import records
from ..address import Address
from ..base import BULKY, PAGE, PAGE_BYTES, Feed, FormatError, Store
from ..leases import LeaseRow
from ..records import (
    Attachments,
    Change,
    Crowd,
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
from . import encoding, fitness, inventory, scripts
from .feed import RedisFeed
from .figures import RedisFigures
from .server import ScriptCall, Server

logger = logging.getLogger("a2a_flask")

FORMAT: Final = 3
#: Format 2 only adds keys, so those of format 1 stay where they are.
_KEY_LAYOUT: Final = 1
_OPEN_PHASES: Final = f" {' '.join(str(int(phase)) for phase in records.OPEN_PHASES)} "
_NO_CHANNEL: Final = (
    "Redis denies this user the channel %s, so processes hear of each other's events about a "
    "second late. Allow it the channel, PUBLISH and SUBSCRIBE."
)


class RedisStore(Store):
    """Keeps tasks in Redis, under the keys that ``scripts`` lists."""

    def __init__(self, address: Address, *, migrate: bool) -> None:
        super().__init__()
        options = dict(address.options)
        name = options.pop("prefix", "a2a")
        self._accepts_loss = options.pop("accept_loss", False)
        self._format_key = f"{name}:format"
        self._prefix = f"{name}:{_KEY_LAYOUT}:"
        self._channel = f"{self._prefix}changes"
        self._server = Server(address, options, self._prefix)
        self._may_migrate = migrate
        self.figures = RedisFigures(self._redis, self._prefix)
        self._checked = False

    def migrate(self) -> int:
        with self._server.use() as client:
            self._check(client, migrate=True)
        return FORMAT

    def close(self) -> None:
        self._server.close()

    def commit(self, changes: Sequence[Change]) -> list[int | None]:
        calls = list(map(encoding.commit_call, changes))
        with self._redis() as client:
            for call in calls:
                fitness.refuse_oversize(client, call.arguments, self._format_key)
            return self._server.run(client, scripts.COMMIT, calls)

    def delete(self, task_ids: Collection[str]) -> None:
        calls = [ScriptCall(encoding.task_keys(task_id), [task_id]) for task_id in task_ids]
        with self._redis() as client:
            self._server.run(client, scripts.DELETE, calls)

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
        keys = [f"log:{task_id}", f"outline:{task_id}"]
        page = self._run(
            scripts.ENTRIES, ScriptCall(keys, [after, PAGE, PAGE_BYTES, int(artifacts)])
        )
        found = zip(page[::3], page[1::3], page[2::3], strict=True)
        return [Entry(seq, TaskState(state), body) for seq, state, body in found]

    def notes(self, task_id: str, *, bulky: bool = True) -> dict[str, bytes]:
        if not is_task_id(task_id):
            return {}
        found = self._run(scripts.NOTES, ScriptCall([f"notes:{task_id}"], ["" if bulky else BULKY]))
        return {name.decode(): body for name, body in zip(found[::2], found[1::2], strict=True)}

    def named_notes(self, task_id: str, names: Sequence[str]) -> dict[str, bytes]:
        with self._redis() as client:
            bodies = client.hmget(f"{self._prefix}notes:{task_id}", names)
        return {name: body for name, body in zip(names, bodies, strict=True) if body is not None}

    def settle(self, row: TaskRow, name: str, body: bytes) -> bool:
        with self._redis() as client:
            fitness.refuse_oversize(client, [body], self._format_key)
        keys = [*encoding.task_keys(row.id), f"timers:{digest(row.scope.agent)}"]
        return bool(self._run(scripts.SETTLE, ScriptCall(keys, [row.id, _OPEN_PHASES, name, body])))

    def clock(self) -> int:
        return int(self._run(scripts.CLOCK, ScriptCall([])))

    def due_timers(self, agent: str, limit: int, ahead: int = 0) -> dict[str, int]:
        found = self._run(
            scripts.DUE_TIMERS, ScriptCall([f"timers:{digest(agent)}"], [limit, ahead])
        )
        pairs = zip(found[::2], found[1::2], strict=True)
        return {task_id.decode(): int(float(due)) for task_id, due in pairs}

    def count_crowd(self, row: TaskRow, crowd: Crowd) -> int:
        signs = encoding.crowd_indexes(row, crowd)
        with self._redis() as client:
            pipeline = client.pipeline()
            for name in signs:
                pipeline.zcard(f"{self._prefix}index:{name}")
            return int(sum(map(operator.mul, signs.values(), pipeline.execute())))

    def first_held(self, row: TaskRow) -> TaskRow | None:
        return next(iter(self._page(encoding.held_index(row), None, "+", 1, False)), None)

    def receipt(self, key: str) -> Receipt | None:
        with self._redis() as client:
            stored = client.get(f"{self._prefix}receipt:{key}")
        return Receipt(*json.loads(stored)) if stored else None

    def attachments(self, task_ids: Sequence[str]) -> dict[str, Attachments]:
        with self._redis() as client:
            return inventory.attachments(client, self._prefix, task_ids)

    def agents(self) -> list[str]:
        with self._redis() as client:
            indexes = inventory.phase_indexes(client, self._prefix)
        firsts = (row for index in indexes for row in self._page(index, None, "+", 1, False))
        return sorted({row.scope.agent for row in firsts})

    def search(self, search: Search, before: Position | None, limit: int) -> list[TaskRow]:
        return self._page(encoding.search_index(search), before, _oldest(search), limit, True)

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
        index = encoding.phase_index(digest(agent), phase)
        return self._page(index, past, "-" if newest_first else "+", limit, newest_first)

    def feed(self) -> Feed:
        with self._redis():
            return RedisFeed(self._server, self._channel)

    def prune_feed(self) -> None:
        """A channel keeps nothing."""

    def renew(self, worker: str, lease: float) -> None:
        self._run(scripts.RENEW, ScriptCall(["workers"], [worker, round(lease * 1000)]))

    def resign(self, worker: str) -> None:
        with self._redis() as client:
            client.hdel(f"{self._prefix}workers", worker)

    def _leases(self) -> list[tuple[LeaseRow, float]]:
        now, stored = self._run(scripts.LEASES, ScriptCall(["workers"]))
        leases = map(encoding.read_lease, stored[::2], stored[1::2])
        return [(lease, (lease.expires - now) / 1000) for lease in leases]

    def _lapse(self, lease: LeaseRow, grace: float) -> bool:
        arguments = [lease.worker, f"{lease.expires} {lease.suspect:d}", round(grace * 1000)]
        return bool(self._run(scripts.LAPSE, ScriptCall(["workers"], arguments)))

    def webhooks(self, task_id: str) -> list[Webhook]:
        if not is_task_id(task_id):
            return []
        with self._redis() as client:
            both = client.pipeline().hgetall(f"{self._prefix}hooks:{task_id}")
            hooks, configs = both.hgetall(f"{self._prefix}configs:{task_id}").execute()
        return [encoding.read_webhook(hooks[key], configs[key]) for key in sorted(hooks)]

    def put_webhook(self, webhook: Webhook) -> bool:
        with self._redis() as client:
            fitness.refuse_oversize(client, [webhook.config], self._format_key)
        call = encoding.webhook_call(webhook, webhook.config, records.MAX_WEBHOOKS)
        return bool(self._run(scripts.PUT_WEBHOOK, call))

    def update_webhook(self, webhook: Webhook, expect: str) -> bool:
        call = encoding.webhook_call(webhook, expect, records.now(), webhook.config)
        return bool(self._run(scripts.UPDATE_WEBHOOK, call))

    def delete_webhook(self, task_id: str, key: str) -> None:
        self._run(scripts.DELETE_WEBHOOK, ScriptCall(encoding.task_keys(task_id), [key]))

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

    def _page(
        self, index: str, past: Position | None, end: str, limit: int, newest_first: bool
    ) -> list[TaskRow]:
        """The rows of an index, between a position and the bound ``end`` of a ZRANGE.

        The index is read before the rows. A task that changes in between is given where it then
        belongs, if that is on this page.
        """
        precedes = operator.gt if newest_first else operator.lt
        found: dict[str, tuple[Position, TaskRow]] = {}
        last, more = past, True
        while more and (wanted := limit - len(found)):
            start = f"({encoding.position(last)}" if last else "+" if newest_first else "-"
            with self._redis() as client:
                key = f"{self._prefix}index:{index}"
                listed = client.zrange(
                    key, start, end, newest_first, bylex=True, offset=0, num=wanted
                )
            if not listed:
                break
            places = list(map(encoding.read_position, listed))
            last, more = places[-1], len(places) == wanted
            for stored in self._run(
                scripts.ROWS, ScriptCall([f"task:{p.id}" for p in places], [index])
            ):
                row = encoding.read_row(*stored)
                place = Position(row.updated, row.id)
                if (not past or precedes(past, place)) and not (more and precedes(last, place)):
                    found.setdefault(row.id, (place, row))
        return [row for _, row in sorted(found.values(), reverse=newest_first)]

    def _run(self, script: str, call: ScriptCall) -> Any:
        with self._redis() as client:
            return self._server.run(client, script, [call])[0]

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        with self._server.use() as client:
            if not self._checked:
                self._check(client, migrate=self._may_migrate)
            yield client

    def _check(self, client: Any, *, migrate: bool) -> None:
        fitness.check_version(client)
        if not (self._checked or self._accepts_loss):
            fitness.refuse_loss(client)
        stored = int(client.get(self._format_key) or 0)
        if migrate and stored < FORMAT:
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
            with closing(RedisFeed(self._server, self._channel)) as feed:
                if feed.denied:
                    logger.warning(_NO_CHANNEL, self._channel)


def _oldest(search: Search) -> str:
    if search.since is None:
        return "-"
    return f"[{encoding.position(Position(max(search.since, 0), ''))}"
