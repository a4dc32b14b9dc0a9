"""The store's operations in Redis commands."""

import json
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...protocol.states import TaskState
from ..address import Address
from ..base import (
    BULKY,
    PAGE,
    PAGE_BYTES,
    SMALL_WAKE_BYTES,
    WAKE,
    CounterStore,
    Feed,
    Store,
)
from ..leases import LeaseRow, LeaseStore
from ..records import (
    PAST_LANES,
    Attachments,
    Change,
    Entry,
    Head,
    Label,
    Phase,
    Position,
    Quota,
    Receipt,
    Scope,
    Search,
    TaskRow,
    Timer,
    digest,
    is_task_id,
)
from . import encoding, scripts
from .database import Database
from .server import ScriptCall
from .webhooks import RedisWebhooks


class RedisStore(Store):
    """Keeps tasks in Redis, under the keys that ``scripts`` lists."""

    def __init__(self, address: Address, *, migrate: bool) -> None:
        self._database = database = Database(address, migrate=migrate)
        self._prefix = database.prefix
        self.webhooks = RedisWebhooks(database)
        self.leases = RedisLeases(database)
        self.counters = RedisCounters(database)

    def migrate(self) -> int:
        return self._database.migrate()

    def close(self) -> None:
        self._database.server.close()

    def commit(self, changes: Sequence[Change]) -> list[int | None]:
        calls = list(map(encoding.commit_call, changes))
        with self._database.use() as client:
            for call in calls:
                self._database.refuse_oversize(client, call.arguments)
            return self._database.server.run(client, scripts.COMMIT, calls)

    def delete(self, task_ids: Collection[str]) -> None:
        calls = [ScriptCall(encoding.task_keys(task_id), [task_id]) for task_id in task_ids]
        with self._database.use() as client:
            self._database.server.run(client, scripts.DELETE, calls)

    def task(self, task_id: str, scope: Scope | None = None) -> TaskRow | None:
        if not is_task_id(task_id):
            return None
        with self._database.use() as client:
            row, seq, key = client.hmget(f"{self._prefix}task:{task_id}", "row", "seq", "scope")
        if row is None or (scope is not None and key.decode() != scope.key):
            return None
        return encoding.read_row(row, seq)

    def heads(self, task_ids: Sequence[str]) -> dict[str, Head]:
        task_ids = list(filter(is_task_id, task_ids))
        with self._database.use() as client:
            pipeline = client.pipeline(transaction=False)
            for task_id in task_ids:
                pipeline.hmget(f"{self._prefix}task:{task_id}", "seq", "fence")
            found = zip(task_ids, pipeline.execute(), strict=True)
        return {task_id: Head(int(seq), fence.decode()) for task_id, (seq, fence) in found if seq}

    def entries(self, task_id: str, after: int, *, artifacts: bool = True) -> list[Entry]:
        if not is_task_id(task_id):
            return []
        keys = [f"log:{task_id}", f"outline:{task_id}"]
        page = self._database.run(
            scripts.ENTRIES, ScriptCall(keys, [after, PAGE, PAGE_BYTES, int(artifacts)])
        )
        found = zip(page[::3], page[1::3], page[2::3], strict=True)
        return [Entry(seq, TaskState(state), body) for seq, state, body in found]

    def notes(
        self, task_id: str, names: Sequence[str] | None = None, *, bulky: bool = True
    ) -> dict[str, bytes]:
        if not is_task_id(task_id):
            return {}
        if names is not None:
            with self._database.use() as client:
                bodies = client.hmget(f"{self._prefix}notes:{task_id}", names)
            return {
                name: body for name, body in zip(names, bodies, strict=True) if body is not None
            }
        call = ScriptCall(
            [f"notes:{task_id}"], [] if bulky else [BULKY, f"{WAKE}-", SMALL_WAKE_BYTES]
        )
        found = self._database.run(scripts.NOTES, call)
        return {name.decode(): body for name, body in zip(found[::2], found[1::2], strict=True)}

    def wake_sizes(self, task_id: str) -> dict[str, int]:
        if not is_task_id(task_id):
            return {}
        found = self._database.run(scripts.SIZES, ScriptCall([f"notes:{task_id}"], [f"{WAKE}-"]))
        return {name.decode(): size for name, size in zip(found[::2], found[1::2], strict=True)}

    def settle(self, row: TaskRow, name: str, body: bytes) -> bool:
        with self._database.use() as client:
            self._database.refuse_oversize(client, [body])
        keys = [*encoding.task_keys(row.id), f"timers:{digest(row.scope.agent)}"]
        return bool(
            self._database.run(
                scripts.SETTLE, ScriptCall(keys, [row.id, encoding.OPEN_PHASES, name, body])
            )
        )

    def clock(self) -> int:
        return int(self._database.run(scripts.CLOCK, ScriptCall([])))

    def due_timers(self, agent: str, limit: int, ahead: int = 0) -> dict[TaskRow, int]:
        timers, run = f"timers:{digest(agent)}", self._database.run
        if not (task_ids := run(scripts.DUE_TIMERS, ScriptCall([timers], [limit, ahead]))):
            return {}
        keys = [timers, *(f"task:{task_id.decode()}" for task_id in task_ids)]
        found = run(scripts.DUE_ROWS, ScriptCall(keys, [ahead, *task_ids]))
        return {encoding.read_row(row, seq): int(float(due)) for row, seq, due in found}

    def waiting(self, agent: str, first_lane: str, end: str, limit: int) -> list[TaskRow]:
        line, index = f"waiting:{digest(agent)}", encoding.phase_index(digest(agent), Phase.WAITING)
        rows: list[TaskRow] = []
        start: str | bytes = f"[{first_lane}"
        # A turn may start between the two reads. Then the page is filled up.
        while wanted := limit - len(rows):
            with self._database.use() as client:
                listed = client.zrangebylex(self._prefix + line, start, f"({end}", 0, wanted)
            keys = [f"task:{place.decode().split(':', 2)[2]}" for place in listed]
            found = self._database.run(scripts.ROWS, ScriptCall(keys, [index])) if keys else []
            read = (encoding.read_row(*stored) for stored in found)
            rows += (row for row in read if first_lane <= row.lane < end)
            if len(listed) < wanted:
                break
            start = b"(" + listed[-1]
        return rows

    def count_waiting(self, agent: str, lanes: str) -> int:
        with self._database.use() as client:
            line = f"{self._prefix}waiting:{digest(agent)}"
            return int(client.zlexcount(line, f"[{lanes}", f"({lanes}{PAST_LANES}"))

    def quota_used(self, row: TaskRow, quota: Quota) -> int:
        signs = encoding.quota_indexes(row, quota)
        with self._database.use() as client:
            pipeline = client.pipeline()
            for name in signs:
                pipeline.zcard(f"{self._prefix}index:{name}")
            return int(sum(map(operator.mul, signs.values(), pipeline.execute())))

    def first_held(self, row: TaskRow) -> TaskRow | None:
        return next(iter(self._page(encoding.held_index(row), None, "+", 1, False)), None)

    def receipt(self, key: str) -> Receipt | None:
        with self._database.use() as client:
            stored = client.get(f"{self._prefix}receipt:{key}")
        return Receipt(*json.loads(stored)) if stored else None

    def attachments(self, task_ids: Sequence[str]) -> dict[str, Attachments]:
        with self._database.use() as client:
            return _attachments(client, self._prefix, task_ids)

    def agents(self) -> list[str]:
        with self._database.use() as client:
            indexes = self._database.phase_indexes(client)
        firsts = (row for index in indexes for row in self._page(index, None, "+", 1, False))
        return sorted({row.scope.agent for row in firsts})

    def search(self, search: Search, before: Position | None, limit: int) -> list[TaskRow]:
        return self._page(encoding.search_index(search), before, _oldest(search), limit, True)

    def count(self, search: Search) -> int:
        with self._database.use() as client:
            index = f"{self._prefix}index:{encoding.search_index(search)}"
            return int(client.zlexcount(index, _oldest(search), "+"))

    def labelled(
        self, agent: str, label: Label, past: Position | None, limit: int
    ) -> list[TaskRow]:
        return self._page(encoding.label_index(agent, label), past, "+", limit, False)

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

    def count_in_phase(self, agent: str, phase: Phase) -> int:
        with self._database.use() as client:
            index = encoding.phase_index(digest(agent), phase)
            return int(client.zcard(f"{self._prefix}index:{index}"))

    def feed(self) -> Feed:
        return self._database.feed()

    def prune_feed(self) -> None:
        """A channel keeps nothing."""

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
            with self._database.use() as client:
                key = f"{self._prefix}index:{index}"
                listed = client.zrange(
                    key, start, end, newest_first, bylex=True, offset=0, num=wanted
                )
            if not listed:
                break
            places = list(map(encoding.read_position, listed))
            last, more = places[-1], len(places) == wanted
            for stored in self._database.run(
                scripts.ROWS, ScriptCall([f"task:{p.id}" for p in places], [index])
            ):
                row = encoding.read_row(*stored)
                place = Position(row.updated, row.id)
                if (not past or precedes(past, place)) and not (more and precedes(last, place)):
                    found.setdefault(row.id, (place, row))
        return [row for _, row in sorted(found.values(), reverse=newest_first)]


class RedisLeases(LeaseStore):
    """Keeps the leases in one hash."""

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database

    def renew(self, worker: str, lease: float) -> None:
        self._database.run(scripts.RENEW, ScriptCall(["workers"], [worker, round(lease * 1000)]))

    def resign(self, worker: str) -> None:
        with self._database.use() as client:
            client.hdel(f"{self._database.prefix}workers", worker)

    def _read(self) -> list[tuple[LeaseRow, float]]:
        now, stored = self._database.run(scripts.LEASES, ScriptCall(["workers"]))
        leases = map(encoding.read_lease, stored[::2], stored[1::2])
        return [(lease, (lease.expires - now) / 1000) for lease in leases]

    def _lapse(self, lease: LeaseRow, grace: float) -> bool:
        arguments = [lease.worker, f"{lease.expires} {lease.suspect:d}", round(grace * 1000)]
        return bool(self._database.run(scripts.LAPSE, ScriptCall(["workers"], arguments)))


class RedisCounters(CounterStore):
    """Keeps the counters in one hash."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._key = f"{database.prefix}counters"

    def read(self) -> dict[str, int]:
        with self._database.use() as client:
            return {name.decode(): int(n) for name, n in client.hgetall(self._key).items()}

    def update(self, added: Mapping[str, int], levels: Mapping[str, int]) -> None:
        with self._database.use() as client:
            pipeline = client.pipeline()
            if levels:
                pipeline.hdel(self._key, *levels)
            for name, amount in {**added, **levels}.items():
                if amount:
                    pipeline.hincrby(self._key, name, amount)
            pipeline.execute()


def _attachments(client: Any, prefix: str, task_ids: Sequence[str]) -> dict[str, Attachments]:
    pipeline = client.pipeline()
    for task_id in task_ids:
        pipeline.smembers(f"{prefix}keys:{task_id}")
        pipeline.hgetall(f"{prefix}hooks:{task_id}").hgetall(f"{prefix}configs:{task_id}")
        pipeline.hmget(f"{prefix}task:{task_id}", "timers", "awaits")
    replies = iter(pipeline.execute())

    found, receipt_keys, awaited = {}, [], {}
    for task_id, keys, hooks, configs, (timers, awaits) in zip(
        task_ids, replies, replies, replies, replies, strict=True
    ):
        webhooks = [encoding.read_webhook(hooks[key], configs[key]) for key in sorted(hooks)]
        found[task_id] = Attachments(webhooks=webhooks)
        receipt_keys += [f"{prefix}receipt:{key.decode()}" for key in sorted(keys)]
        if timers:
            awaited[task_id] = awaits.decode()
            pipeline.zscore(prefix + timers.decode(), task_id)
    # Either read finds nothing for a task that has been deleted since the first.
    for (task_id, awaits), due in zip(awaited.items(), pipeline.execute(), strict=True):
        found[task_id].timer = None if due is None else Timer(int(due), awaits)
    for stored in filter(None, client.mget(receipt_keys)):
        receipt = Receipt(*json.loads(stored))
        found[receipt.task_id].receipts.append(receipt)
    return found


def _oldest(search: Search) -> str:
    if search.since is None:
        return "-"
    return f"[{encoding.position(Position(max(search.since, 0), ''))}"
