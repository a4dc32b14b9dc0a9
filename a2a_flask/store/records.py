"""What a store holds, and the one kind of write that changes a task."""

import hashlib
import re
import time
from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum
from functools import lru_cache
from json.encoder import encode_basestring_ascii
from typing import Final, Literal, NamedTuple

from msgspec import Struct, structs

from ..protocol.messages import Event, time_of
from ..protocol.states import AT_REST, TaskState

#: When a webhook that was given up, or a wait with no timeout, is due. It is exact as a double.
NEVER: Final = 2**53
MAX_WEBHOOKS: Final = 10
#: A note that the store counts up: by 1 for each note that is settled, and for each child's end.
BELL: Final = "bell"
#: A child's pause counts for more than any parent waits for, so that its question is seen at once.
_RINGS_OF_A_PAUSE: Final = 10**9

#: Callers choose the ids that are looked up. Any other text than this names no task, and must
#: reach no database: PostgreSQL raises on a NUL, MySQL on an emoji, and ignores a last space.
is_task_id: Final = re.compile(r"[!-~]{1,40}").fullmatch


def now() -> int:
    """Unix milliseconds."""
    return time.time_ns() // 1_000_000


def at_bell(rings: int) -> str:
    """What a timer awaits that is due once its task's ``BELL`` has reached this count."""
    return f"{BELL}>{rings}"


@lru_cache(maxsize=1024)  # an agent and its callers come up in every request
def digest(*names: str) -> str:
    """A short ASCII key for any texts, so that no collation or length limit can confuse two."""
    as_json = f"[{', '.join(map(encode_basestring_ascii, names))}]"
    return hashlib.blake2b(as_json.encode(), digest_size=16).hexdigest()


def handler_key(skill_id: str) -> str:
    """Which of an agent's handlers a task is for. The general one has no skill."""
    return digest(skill_id)[:16]


class Scope(Struct, frozen=True):
    """Whose tasks these are. The caller is empty for an agent without authentication."""

    agent: str
    tenant: str = ""
    caller: str = ""

    @property
    def key(self) -> str:
        return digest(self.agent, self.tenant, self.caller)

    def key_for(self, kind: str, name: str) -> str:
        """The key of something that this caller named, such as a context."""
        return digest(self.agent, self.tenant, self.caller, kind, name)


class Phase(IntEnum):
    """What, if anything, the server still owes a task."""

    WAITING = 0  # a turn is due, and any process may claim it
    RUNNING = 1  # ``owner`` is running a turn
    PAUSED = 2
    ENDED = 3
    COMPACTED = 4  # ended, with its log folded into one entry
    ANSWERED = 5  # no task, but a direct message, kept for its conversation and for a repeat
    PARKED = 6  # its handler waits for a wake or a time, and the task is WORKING
    ASKING = 7  # the same, but the task is paused: its handler waits for its caller
    HELD = 8  # it may not start until the earlier tasks of its context are at rest
    OWING = 9  # ended, with steps to undo or other tasks to cancel
    CLEANING = 10  # ``owner`` is doing that


OWING_PHASES: Final = (Phase.OWING, Phase.CLEANING)
ENDED_PHASES: Final = (Phase.ENDED, Phase.COMPACTED, *OWING_PHASES)
CLAIMED_PHASES: Final = (Phase.RUNNING, Phase.CLEANING)
OPEN_PHASES: Final = frozenset(Phase) - {*ENDED_PHASES, Phase.ANSWERED}
#: A task has a ``Timer`` just while it is in one of these.
TIMED_PHASES: Final = frozenset({Phase.PARKED, Phase.ASKING, Phase.OWING})
OPEN_STATES: Final = tuple(state for state in TaskState if state and not state.ended)


def phases_of(state: TaskState | None) -> tuple[Phase, ...]:
    """Return the phases in which to look for tasks in a state, or for all tasks."""
    if state is None:
        return (*OPEN_PHASES, *ENDED_PHASES)
    return ENDED_PHASES if state.ended else tuple(OPEN_PHASES)


class Kind(StrEnum):
    """Why a turn waits to start. Each kind has queues of its own, so none holds up another."""

    NEW = "n"
    CHILD = "c"
    RESUMED = "r"
    #: It has lost its process twice in a row, or more often, and may be why the last one died.
    SUSPECT = "s"
    PRIME_SUSPECT = "t"
    #: A task of stored format 2, whose row does not name its handler.
    UNSORTED = "u"
    NOT_WAITING = "x"


#: Sorts after every lane that begins with the same text.
PAST_LANES: Final = "~"


class TaskRow(NamedTuple):
    """All that is known of a task without reading its log. Times are Unix milliseconds."""

    id: str
    scope: Scope
    context_id: str
    state: TaskState
    phase: Phase
    #: The status's timestamp.
    updated: int
    #: The sequence number of the log's last entry.
    seq: int
    #: Random, and replaced whenever the task changes hands. Writes are conditional on it.
    fence: str
    owner: str = ""
    #: How many messages the task has taken, and how often the last one's turn has started.
    turn: int = 1
    attempt: int = 0
    #: When a waiting turn is next announced to a queue.
    due: int = 0
    #: The id of the task that spawned it.
    parent: str = ""
    #: A ``handler_key``, and the bytes of memory that its largest message takes, if that is many.
    handler: str = ""
    weight: int = 0

    @property
    def kind(self) -> Kind:
        if not self.handler:
            return Kind.UNSORTED
        if self.phase is not Phase.WAITING:
            return Kind.NOT_WAITING
        if self.owner:
            return Kind.SUSPECT if self.attempt == 2 else Kind.PRIME_SUSPECT
        if self.state is not TaskState.SUBMITTED:
            return Kind.RESUMED
        return Kind.CHILD if self.parent else Kind.NEW

    @property
    def queue(self) -> str:
        """What the lanes of one handler's turns of one kind begin with."""
        return self.kind + self.handler

    @property
    def lane(self) -> str:
        """One caller's part of a queue, in which turns start in order."""
        return self.queue + self.scope.key[:16] if self.handler else self.queue

    @property
    def is_listed(self) -> bool:
        """A direct message is in nobody's list of tasks."""
        return self.phase is not Phase.ANSWERED

    @property
    def created(self) -> int:
        return round(time_of(self.id).timestamp() * 1000)

    @property
    def labels(self) -> tuple["Label", "Label"]:
        return Label("caller", self.scope.caller), Label("context_id", self.context_id)

    @property
    def listed_under(self) -> tuple[str, str]:
        """The keys of its caller and its context. For a child, its parent stands for its caller."""
        if self.parent:
            return digest("children", self.parent), digest("children", self.parent, self.context_id)
        if not self.is_listed:
            return "", self.scope.key_for("answers", self.context_id)
        return self.scope.key, self.scope.key_for("context", self.context_id)


class Entry(NamedTuple):
    """One event in a task's log."""

    seq: int
    #: The state it puts the task in; UNSPECIFIED for an artifact.
    state: TaskState
    #: The event as a ``StreamResponse`` in JSON, just as listeners get it.
    body: bytes
    #: Only in the process that wrote it, which so need not parse it again.
    event: Event | None = None


class Head(NamedTuple):
    """How far a task's log reaches, and who may write to it."""

    seq: int
    fence: str


class Receipt(NamedTuple):
    """Proof that an idempotency key was used: for what content, and where in which log."""

    key: str
    content: str
    task_id: str
    seq: int


class Webhook(NamedTuple):
    """A receiver's cursor on a task's log."""

    task_id: str
    key: str
    #: The digest of the agent's id.
    agent: str
    #: A digest of the receiver's host and port, by which slow receivers are told apart.
    origin: str
    config: bytes
    fence: str
    #: Entries up to ``delivered`` have arrived. Those up to ``sending`` are the next delivery.
    delivered: int
    sending: int = 0
    #: When to look at it next; None while there is nothing to deliver.
    due: int | None = 0
    failures: int = 0
    failing_since: int = 0


class Timer(NamedTuple):
    """What makes a task due: a time by the store's clock, a note being settled, or ``at_bell``."""

    due: int
    awaits: str


@dataclass
class Attachments:
    """What belongs to a task besides its log and its notes. The lists are ordered by key."""

    receipts: list[Receipt] = field(default_factory=list)
    webhooks: list[Webhook] = field(default_factory=list)
    timer: Timer | None = None


class Quota(Enum):
    """What a limit on tasks counts. The value is the phases of those tasks."""

    #: Its caller's tasks that have not ended.
    OPEN = tuple(sorted(OPEN_PHASES))
    #: The tasks of its context that are submitted or working, and not held.
    ACTIVE = (Phase.WAITING, Phase.RUNNING, Phase.PARKED)
    #: The tasks of its context that are held.
    HELD = (Phase.HELD,)
    #: The running turns of its handler, for all callers.
    RUNNING = (Phase.RUNNING,)

    def key_of(self, row: TaskRow) -> str:
        """Return what the tasks that count together with this one have in common."""
        if self is Quota.RUNNING:
            return digest(row.scope.agent, row.handler)
        return row.listed_under[self is not Quota.OPEN]


class Change(Struct):
    """An atomic, conditional write to one task."""

    #: The row afterwards. Its ``seq`` is ignored: the store numbers the entries.
    row: TaskRow
    #: The fence that the task must have now; None to create it.
    expect: str | None
    #: The sequence number that its log must end at; None to append wherever it ends.
    #: A new task's entries are numbered on from it.
    after: int | None
    entries: list[Entry] = []
    #: Private values to set, by name.
    notes: dict[str, bytes] = {}
    #: The change is refused if this receipt's key has been used.
    receipt: Receipt | None = None
    #: The change is refused if the task has ``most_webhooks`` others.
    webhook: Webhook | None = None
    most_webhooks: int = MAX_WEBHOOKS
    #: Drop the earlier entries and the notes: the new entry stands for them all.
    compacts: bool = False
    #: It only adds entries after ``after``, and sets notes, so no index needs rewriting.
    keeps_row: bool = False
    #: Parks the task. If the note that it awaits is there already, it is due at once.
    timer: Timer | None = None
    drops_timer: bool = False
    #: The change is refused if one of these quotas already counts that many tasks.
    limits: tuple[tuple[Quota, int], ...] = ()
    #: The change is refused if a task of its context has a later id. It must have ``limits`` too.
    is_latest: bool = False
    #: The webhooks that a new task takes over from a failed one.
    inherited: list[Webhook] = []
    #: Whether the turn that holds the task makes it.
    by_owner: bool = False

    def __post_init__(self) -> None:
        if self.row.phase is Phase.OWING:  # whoever ends a task, its cleanup comes due
            self.timer, self.drops_timer = self.timer or Timer(0, ""), True

    @classmethod
    def between(cls, before: TaskRow, after: TaskRow, *entries: Entry) -> "Change":
        """Return the change from a row, just as it was read, to another."""
        drops_timer = before.phase in TIMED_PHASES
        return cls(after, before.fence, before.seq, list(entries), drops_timer=drops_timer)

    def followed_by(self, row: TaskRow, more: list[Entry]) -> "Change":
        """Return one change that does this and then adds more entries."""
        return structs.replace(self, row=row, entries=self.entries + more)

    @property
    def is_likely(self) -> bool:
        """Whether it is seldom refused, since nobody races for its task."""
        return self.by_owner or self.expect is None

    @property
    def counted_under(self) -> set[str]:
        """The keys of the callers and handlers whose tasks its limits count."""
        row = self.row
        return {
            quota.key_of(row) if quota is Quota.RUNNING else row.listed_under[0]
            for quota, _ in self.limits
        }

    @property
    def webhooks(self) -> list[Webhook]:
        """All that it puts."""
        return [*self.inherited, self.webhook] if self.webhook else self.inherited

    @property
    def rings(self) -> int:
        """What it adds to the ``BELL`` of the task's parent, if that is still open."""
        row = self.row
        is_move = self.entries and self.expect not in (None, row.fence) and not self.compacts
        if not (row.parent and is_move and row.state in AT_REST):
            return 0
        return 1 if row.state.ended else _RINGS_OF_A_PAUSE

    @property
    def is_chunks(self) -> bool:
        """Whether it only adds to artifacts, which nobody has to wait for."""
        return self.keeps_row and not self.notes


class Position(NamedTuple):
    """A task's place in a listing."""

    updated: int
    id: str


class Label(NamedTuple):
    """What some of an agent's tasks have in common, whatever their tenant or parent."""

    column: Literal["caller", "context_id"]
    text: str


@dataclass(frozen=True)
class Search:
    """One caller's tasks."""

    scope: Scope
    context_id: str | None = None
    state: TaskState | None = None
    since: int | None = None
    #: Find the context's direct messages instead.
    answers: bool = False
    #: Find this task's children instead, of any agent.
    parent: str = ""

    @property
    def key(self) -> str:
        """What the tasks are listed under."""
        if self.parent:
            return digest("children", self.parent)
        if self.context_id is None:
            return self.scope.key
        return self.scope.key_for("answers" if self.answers else "context", self.context_id)
