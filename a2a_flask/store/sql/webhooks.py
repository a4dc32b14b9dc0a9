"""The tasks' webhooks, and the queue of those that are due."""

from collections.abc import Collection
from typing import Any, Final

from peewee import SQL, fn

from ..base import WebhookStore
from ..records import MAX_WEBHOOKS, Webhook, digest, now
from . import tasks
from .connection import Connection
from .database import Database
from .dialects import Statement
from .models import Webhooks
from .slots import any_of, assign, columns_of, in_values, insert_row, slot

_PROGRESS: Final = ("fence", "delivered", "sending", "due", "failures", "failing_since")
WEBHOOK_COLUMNS: Final = tuple("name" if name == "key" else name for name in Webhook._fields)


class SqlWebhooks(WebhookStore):
    """Keeps webhooks in their table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def of_task(self, task_id: str) -> list[Webhook]:
        return [
            Webhook(*row) for row in self._database.rows_of_task(_select_webhooks, {"id": task_id})
        ]

    def put(self, webhook: Webhook) -> bool:
        def work(connection: Connection) -> bool:
            locked, others = (
                tasks.lock(connection, [webhook.task_id]),
                count_others(connection, webhook),
            )
            if connection.count(locked):
                if connection.found(others)[0][0] >= MAX_WEBHOOKS:
                    return False
                save(connection, webhook)
            return True

        return self._database.transact(work)

    def update(self, webhook: Webhook, expect: str) -> bool:
        def work(connection: Connection) -> bool:
            values = {**_values(webhook), "expect": expect}
            if webhook.due is None:
                # The lock waits out a commit under way, which found this webhook not yet idle.
                tasks.lock(connection, [webhook.task_id])
                heads = connection.found(tasks.read_head(connection, webhook.task_id))
                if heads and heads[0][1] > webhook.delivered:
                    values["due"] = now()
            return bool(connection.touches(_update_webhook, values))

        return self._database.transact(work, repeatable=False)

    def delete(self, task_id: str, key: str) -> None:
        self._database.write(_delete_webhook, {"task_id": task_id, "name": key})

    def due(
        self, agent: str, until: int, skip_origins: Collection[str], limit: int
    ) -> list[Webhook]:
        values, size = in_values(skip_origins or [""])
        values.update(agent=digest(agent), until=until, limit=limit)
        return [Webhook(*row) for row in self._database.rows(_select_due_webhooks, values, size)]

    def count_due(self, agent: str, earliest: int, latest: int) -> int:
        values = {"agent": digest(agent), "earliest": earliest, "latest": latest}
        return int(self._database.rows(_count_due_webhooks, values)[0][0])


def _select_webhooks() -> Any:
    query = Webhooks.select(*columns_of(Webhooks, WEBHOOK_COLUMNS))
    return query.where(Webhooks.task_id == slot("id")).order_by(Webhooks.name)


def _update_webhook() -> Any:
    unchanged = _this_webhook() & (Webhooks.fence == slot("expect"))
    return Webhooks.update(assign(Webhooks, ("config", *_PROGRESS))).where(unchanged)


def _delete_webhook() -> Any:
    return Webhooks.delete().where(_this_webhook())


def _select_due_webhooks(skipped: int) -> Any:
    return (
        Webhooks.select(*columns_of(Webhooks, WEBHOOK_COLUMNS))
        .where((Webhooks.agent == slot("agent")) & (Webhooks.due <= slot("until")))
        .where(~any_of(Webhooks.origin, skipped))
        .order_by(Webhooks.due)
        .limit(slot("limit"))
    )


def _count_due_webhooks() -> Any:
    due = Webhooks.due.between(slot("earliest"), slot("latest"))
    return Webhooks.select(fn.COUNT(SQL("*"))).where(Webhooks.agent == slot("agent"), due)


def count_others(connection: Connection, webhook: Webhook) -> Statement:
    """How many other webhooks its task has. The task must be locked."""
    return connection.run(_count_other_webhooks, _values(webhook))


def _count_other_webhooks() -> Any:
    others = (Webhooks.task_id == slot("task_id")) & (Webhooks.name != slot("name"))
    return Webhooks.select(fn.COUNT(SQL("*"))).where(others)


def save(connection: Connection, webhook: Webhook) -> None:
    values = _values(webhook)
    connection.run(_replace_webhook, values)
    if webhook.sending:
        connection.run(_rewind_webhook, values)
    connection.run(_insert_webhook, values)


def _insert_webhook() -> Any:
    return insert_row(Webhooks).on_conflict_ignore()


def _replace_webhook() -> Any:
    replaced = ("origin", "config", "fence", "due", "failures", "failing_since")
    return Webhooks.update(assign(Webhooks, replaced)).where(_this_webhook())


def _rewind_webhook() -> Any:
    just_delivered = _this_webhook() & (Webhooks.delivered == slot("sending"))
    return Webhooks.update(assign(Webhooks, ("delivered", "sending"))).where(just_delivered)


def wake(connection: Connection, task_ids: Collection[str]) -> None:
    """Make the idle webhooks of these tasks due."""
    values, size = in_values(task_ids)
    connection.run(_wake_webhooks, {**values, "now": now()}, size)


def _wake_webhooks(size: int) -> Any:
    # Wrapped so that no planner prefers the index on due, where idle webhooks pile up.
    idle = fn.COALESCE(Webhooks.due, -1) == -1
    woken = Webhooks.update({Webhooks.due: slot("now")})
    return woken.where(any_of(Webhooks.task_id, size) & idle)


def _this_webhook() -> Any:
    return (Webhooks.task_id == slot("task_id")) & (Webhooks.name == slot("name"))


def _values(webhook: Webhook) -> dict[str, Any]:
    return {**webhook._asdict(), "name": webhook.key}
