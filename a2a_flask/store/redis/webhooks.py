"""The tasks' webhooks, and the queue of those that are due."""

from collections.abc import Collection

from .. import records
from ..base import WebhookStore
from ..records import Webhook, digest, is_task_id
from . import encoding, scripts
from .database import Database
from .server import ScriptCall


class RedisWebhooks(WebhookStore):
    """Keeps each task's webhooks in two hashes, and each agent's queue in a sorted set."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._prefix = database.prefix

    def of_task(self, task_id: str) -> list[Webhook]:
        if not is_task_id(task_id):
            return []
        with self._database.use() as client:
            both = client.pipeline().hgetall(f"{self._prefix}hooks:{task_id}")
            hooks, configs = both.hgetall(f"{self._prefix}configs:{task_id}").execute()
        return [encoding.read_webhook(hooks[key], configs[key]) for key in sorted(hooks)]

    def put(self, webhook: Webhook) -> bool:
        with self._database.use() as client:
            self._database.refuse_oversize(client, [webhook.config])
        call = encoding.webhook_call(webhook, webhook.config, records.MAX_WEBHOOKS)
        return bool(self._database.run(scripts.PUT_WEBHOOK, call))

    def update(self, webhook: Webhook, expect: str) -> bool:
        call = encoding.webhook_call(webhook, expect, records.now(), webhook.config)
        return bool(self._database.run(scripts.UPDATE_WEBHOOK, call))

    def delete(self, task_id: str, key: str) -> None:
        self._database.run(scripts.DELETE_WEBHOOK, ScriptCall(encoding.task_keys(task_id), [key]))

    def due(
        self, agent: str, until: int, skip_origins: Collection[str], limit: int
    ) -> list[Webhook]:
        due: dict[tuple[str, str], Webhook] = {}
        queue, offset, step = f"{self._prefix}due:{digest(agent)}", 0, 1000
        while len(due) < limit:
            with self._database.use() as client:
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

    def count_due(self, agent: str, earliest: int, latest: int) -> int:
        with self._database.use() as client:
            return int(client.zcount(f"{self._prefix}due:{digest(agent)}", earliest, latest))

    def _named_webhooks(self, names: list[tuple[str, str]]) -> list[Webhook]:
        with self._database.use() as client:
            pipeline = client.pipeline()
            for task_id, key in names:
                pipeline.hget(f"{self._prefix}hooks:{task_id}", key)
                pipeline.hget(f"{self._prefix}configs:{task_id}", key)
            found = pipeline.execute()
        pairs = zip(found[::2], found[1::2], strict=True)
        return [encoding.read_webhook(progress, config) for progress, config in pairs if progress]
