"""The record of a handler's steps and waits, by which a later run skips what is done."""

import json
from typing import Any, Final

from msgspec.structs import replace

from ...protocol import jsontext
from .. import lifecycle
from ..eventlog import notes
from ..eventlog.claim import Claim
from ..eventlog.entries import EPOCH, MILLISECOND
from ..eventlog.notes import Workflow
from ..eventlog.snapshots import Recap
from .frames import Frame, MisuseError

MAX_STEPS: Final = 50_000
MAX_VALUE_BYTES: Final = 2 * 1024 * 1024

Record = dict[str, Any]


def storable(value: object, what: str) -> Any:
    """Return a value as it will be read back, or say why it cannot be saved."""
    try:
        jsontext.check(value)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{what} must be JSON: {error}. Make it of dicts, lists, strings, numbers and None."
        ) from None
    if len(text := jsontext.encode(value)) > MAX_VALUE_BYTES:
        raise ValueError(
            f"{what} has {len(text):,} bytes as JSON, and the limit is {MAX_VALUE_BYTES:,}. "
            "Store it elsewhere, and pass its key or address."
        )
    return jsontext.parse(text)


class Journal:
    """Reads and writes one attempt's records. Each is a note of the task, found by its name."""

    def __init__(self, claim: Claim, recap: Recap) -> None:
        self._claim = claim
        self._notes = recap.notes
        self._is_stored = bool(recap.workflow.began)
        self._uses = 0
        #: Notes that are written with the next step or wait.
        self.deferred: dict[str, bytes] = {}
        self.workflow: Workflow = recap.workflow
        if not self._is_stored:
            start = recap.notes.get(notes.SAVED, b"").decode()
            since = ((recap.task.status.timestamp or EPOCH) - EPOCH) // MILLISECOND
            self.workflow = replace(recap.workflow, began=claim.row.turn, since=since, start=start)

    @property
    def is_open(self) -> bool:
        """Whether the handler has reached a step or a wait, in this run or an earlier one."""
        return self._is_stored

    def use(self) -> None:
        """Count one more step or wait. After the first, a retry withdraws no output."""
        self._uses += 1
        if self._uses > MAX_STEPS:
            raise MisuseError(
                f"A handler may have {MAX_STEPS:,} steps and waits. Do more in each step, or "
                "go on in a new task with agent.tasks.submit."
            )
        if not self._is_stored:
            self._is_stored = True
            self._claim.note({notes.WORKFLOW: notes.write(self.workflow)})

    def key(self, frame: Frame, kind: str, name: str) -> str:
        """Return the name of the record for a frame's next step or wait of this name."""
        within = frame.key or str(self.workflow.began)
        return notes.record(kind, within, name, frame.count(kind, name))

    def read(self, key: str) -> Record | None:
        note = self._notes.get(key)
        return json.loads(note) if note else None

    def defer(self, key: str, record: Record) -> None:
        self._notes[key] = self.deferred[key] = jsontext.encode(record)

    def commit(self, key: str, record: Record) -> None:
        """Return once a finished step's record is in the store."""
        note = jsontext.encode_checked(record)
        self._claim.save({**self.take_deferred(), key: note}, lifecycle.STEP)
        self._notes[key] = note

    def take_deferred(self) -> dict[str, bytes]:
        # Key by key, since another thread may be adding one, or taking them too.
        taken = {key: self.deferred.pop(key, b"") for key in list(self.deferred)}
        return {key: note for key, note in taken.items() if note}
