"""The tables and their indexes. ``migrations`` creates them.

The models are bound to no database, since one process may have several stores. A released model
only grows: a new table, column or index goes here, and into a new step of ``migrations.STEPS``.
Times are Unix milliseconds.
"""

from typing import Any

from peewee import SQL, BigAutoField, BigIntegerField, CompositeKey, Field, IntegerField, Model

from ..records import OPEN_PHASES, Kind, Phase


class KeyField(Field):
    """At most 40 ASCII characters that compare byte by byte: an id, a digest or a fence."""

    field_type = "KEY"


class BytesField(Field):
    """Bytes of any length. Users' text is kept so: no character set or ban on NUL applies."""

    field_type = "BYTES"


class Table(Model):
    """The base of every table. Names have a prefix, so that they can stand beside an app's own."""

    class Meta:
        @staticmethod
        def table_function(model: type) -> str:
            return f"a2a_{model.__name__.lower()}"


def _index(name: str, *fields: Any) -> Any:
    table = fields[0].model
    return table.index(*fields, name=f"{table._meta.table_name}_{name}", safe=False)


class Schema(Table):
    """One row for each step of the migrations that has been run."""

    version = IntegerField(primary_key=True)


class Tasks(Table):
    """A ``TaskRow``, with the digests under which it is listed."""

    id = KeyField()
    agent_key = KeyField()
    scope_key = KeyField()
    context_key = KeyField()
    agent = BytesField()
    tenant = BytesField()
    caller = BytesField()
    context_id = BytesField()
    state = IntegerField()
    phase = IntegerField()
    turn = IntegerField()
    attempt = IntegerField()
    updated = BigIntegerField()
    seq = BigIntegerField()
    due = BigIntegerField()
    fence = KeyField()
    owner = KeyField()
    parent = KeyField(default="")
    #: Whatever the phase, it has the row's ``handler``.
    lane = KeyField(default=Kind.UNSORTED.value)
    weight = BigIntegerField(default=0)

    class Meta:
        primary_key = CompositeKey("id")
        without_rowid = True


tasks_by_caller = _index("by_caller", Tasks.scope_key, Tasks.updated, Tasks.id, Tasks.state)
tasks_by_context = _index("by_context", Tasks.context_key, Tasks.updated, Tasks.id)
tasks_by_phase = _index("by_phase", Tasks.agent_key, Tasks.phase, Tasks.updated, Tasks.id)
#: Spelled out, since a planner uses a partial index only if a query repeats its very condition.
IS_OPEN = SQL(f"phase IN ({', '.join(str(int(phase)) for phase in sorted(OPEN_PHASES))})")
open_tasks = _index("open", Tasks.scope_key, Tasks.phase, Tasks.context_key, Tasks.id).where(
    IS_OPEN
)
IS_WAITING = SQL(f"phase = {Phase.WAITING:d}")
waiting_tasks = _index(
    "waiting", Tasks.agent_key, Tasks.phase, Tasks.lane, Tasks.updated, Tasks.id
).where(IS_WAITING)
#: Their columns never change, so a task's later commits leave them alone.
tasks_of_caller = _index("of_caller", Tasks.caller, Tasks.agent_key, Tasks.id)
tasks_of_context = _index("of_context", Tasks.context_id, Tasks.agent_key, Tasks.id)


class Events(Table):
    """The tasks' logs. An ``Entry`` is cut into pieces, which are numbered upwards to 0."""

    task_id = KeyField()
    seq = BigIntegerField()
    piece = IntegerField()
    state = IntegerField()
    body = BytesField()

    class Meta:
        primary_key = CompositeKey("task_id", "seq", "piece")


class Notes(Table):
    """The tasks' private values, in pieces as events are."""

    task_id = KeyField()
    name = KeyField()
    piece = IntegerField()
    body = BytesField()

    class Meta:
        primary_key = CompositeKey("task_id", "name", "piece")


class Receipts(Table):
    """A ``Receipt`` for each idempotency key that has been used. ``id`` is its key."""

    id = KeyField()
    content = KeyField()
    task_id = KeyField()
    seq = BigIntegerField()

    class Meta:
        primary_key = CompositeKey("id")
        without_rowid = True


receipts_by_task = _index("by_task", Receipts.task_id)


class Webhooks(Table):
    """Each ``Webhook``. ``name`` is its key, since that word is reserved in MySQL."""

    task_id = KeyField()
    name = KeyField()
    agent = KeyField()
    origin = KeyField()
    fence = KeyField()
    delivered = BigIntegerField()
    sending = BigIntegerField()
    failing_since = BigIntegerField()
    due = BigIntegerField(null=True)
    failures = IntegerField()
    config = BytesField()

    class Meta:
        primary_key = CompositeKey("task_id", "name")
        without_rowid = True


webhooks_by_due = _index("by_due", Webhooks.agent, Webhooks.due)


class Timers(Table):
    """The ``Timer`` of each parked task."""

    task_id = KeyField()
    agent_key = KeyField()
    due = BigIntegerField()
    awaits = KeyField()

    class Meta:
        primary_key = CompositeKey("task_id")
        without_rowid = True


timers_by_due = _index("by_due", Timers.agent_key, Timers.due)


class Tallies(Table):
    """How many tasks each caller has: the sum over its shards. Shard -1 is only ever locked."""

    scope_key = KeyField()
    shard = IntegerField()
    tasks = BigIntegerField()

    class Meta:
        primary_key = CompositeKey("scope_key", "shard")
        without_rowid = True


class Counters(Table):
    """The metrics' counters, which every process adds to. ``id`` is the digest of the name."""

    id = KeyField()
    name = BytesField()
    amount = BigIntegerField()

    class Meta:
        primary_key = CompositeKey("id")
        without_rowid = True


class Workers(Table):
    """The lease of each process that may own turns."""

    id = KeyField()
    #: By the database's clock.
    expires = BigIntegerField()
    #: 1 once the lease has run out. ``expires`` is then the end of the grace.
    suspect = IntegerField()

    class Meta:
        primary_key = CompositeKey("id")
        without_rowid = True


class Changes(Table):
    """The feed: for each recent commit, the ``Head`` of every log that grew, in JSON."""

    id = BigAutoField()
    heads = BytesField()


#: The tables whose rows belong to a task, by ``task_id``, and are deleted with it.
BELONGINGS = (Events, Notes, Receipts, Webhooks, Timers)
