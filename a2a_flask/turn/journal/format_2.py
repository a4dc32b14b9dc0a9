"""Reading the work that stored format 2 left unfinished as records of today's journal.

Its steps need nothing: their records lack inputs, and so are taken in order. Its waits had no
records, only endings, and its delegations had records of another shape.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, Final

from ...log import notes
from ...log.notes import Record, Saved
from ...log.snapshots import LoadedTask
from ...protocol import jsontext
from ...protocol.codec import dump_raw
from ...protocol.messages import Message, Part, Role
from .identity import question_inputs
from .journal import Journal

RELAY: Final = "relay"


def upgrade(loaded: LoadedTask, turn: int) -> dict[str, bytes]:
    """Give a task one starting point, and return the notes that this changes.

    :param turn: The number of the task's latest message.
    """
    workflow, old = loaded.workflow, json.loads(loaded.notes.get(notes.WORKFLOW, b"{}"))
    questions = delegated_questions(loaded.notes)
    if not ((workflow.began and "start" in old) or (questions and not workflow.began)):
        return {}
    if workflow.began:
        loaded.saved = notes.read(Saved, old["start"])
    answered = [q for q in questions.values() if q["turn"] == (workflow.began or turn) - 1]
    for question in answered:
        question["reply"] = question["turn"] + 1
    if answered and not workflow.began:
        # It paused on another agent's question, which is now a wait in the work that led to it.
        workflow.began = int(answered[0]["request"].split("-")[1])
        workflow.since = loaded.status_time
        if workflow.began == 1:
            workflow.events_before = {}
        made = [
            each.seq for each in loaded.snapshot.origins.values() if each.turn >= workflow.began
        ]
        # With memory to go by, the handler might not make its artifacts again.
        if made and not loaded.saved.memory:
            loaded.saved.seq = min(made) - 1
    saved = {**json.loads(notes.write(loaded.saved)), "delegated": questions}
    changed = {notes.SAVED: jsontext.encode(saved), notes.WORKFLOW: notes.write(workflow)}
    loaded.notes.update(changed)
    return changed


def delegated_questions(stored: dict[str, bytes]) -> dict[str, dict[str, Any]]:
    """Return, by agent, the questions that were passed on to the caller."""
    saved = stored.get(notes.SAVED, b"")
    return dict(json.loads(saved).get("delegated", {})) if b'"delegated"' in saved else {}


def question(
    journal: Journal, name: str, exchange: Callable[[int, Role], Message], slot: int
) -> Record | None:
    """Return a record for a question that has an ending, with the inputs of what was shown."""
    key = notes.record(notes.ASK, str(journal.workflow.began), name, slot)
    progress = json.loads(journal.notes.get(notes.record(notes.FORM, key, "", 0), b"{}"))
    to_form = notes.record(notes.ASK, key, "", progress.get("repeats", 0))
    note = journal.notes.get(key) or journal.notes.get(to_form)
    ending = progress if "turn" in progress else json.loads(note) if note else None
    if ending is None:
        return None
    turn = ending.get("turn")
    return Record(inputs=question_inputs(exchange(turn, Role.AGENT)) if turn else None)


class Exchanges:
    """Finds what earlier delegations came to, in the shape that ``delegation`` stores today."""

    def __init__(self, journal: Journal, artifact_ids: list[str]) -> None:
        self._journal = journal
        self._artifact_ids = artifact_ids
        self._questions = delegated_questions(journal.notes)
        self._counts: Counter[tuple[str, str]] = Counter()

    def find(self, parts: list[Part], skill: str | None, agents: Collection[str]) -> Any:
        """Return None if there is none. Call it for every exchange, since they went by count."""
        journal, began = self._journal, self._journal.workflow.began
        asked = [*parts, Part(text=skill)] if skill else parts
        digest = hashlib.sha256(jsontext.encode(list(map(dump_raw, asked)), sort_keys=True))
        request = f"turn-{began}-delegated-{digest.hexdigest()[:12]}"
        within, note = journal.frame.key or str(began), None
        for name in (" ".join([request, *sorted(agents)]), request):
            self._counts[within, name] += 1
            key = notes.record(RELAY, within, name, self._counts[within, name])
            note = note or journal.notes.get(key)
        if note:
            record = json.loads(note)
            for agent, question in record.pop("questions").items():
                if question and record["state"].endswith("REQUIRED"):
                    latest = self._questions.get(agent)
                    is_open = latest and latest["turn"] == question["turn"]
                    record |= {
                        **(self._questions.pop(agent) if is_open else question),
                        "agent": agent,
                    }
            return record
        for agent in agents:
            if "reply" in self._questions.get(agent, ()):
                question = self._questions.pop(agent)
                sent = [each for each in self._artifact_ids if each.startswith(question["request"])]
                paused = {"state": "INPUT_REQUIRED", "said": [], "sent": [sent, []]}
                return {**question, **paused, "agent": agent}
        return None


def standing_notes(stored: dict[str, bytes], records: dict[str, Record]) -> dict[str, bytes]:
    """Return a failed task's notes without the setbacks of format 2 that no step came after."""
    steps = (record for key, record in records.items() if key.startswith(notes.STEP))
    went_on = max((each.began for each in steps if each.ended and not each.error), default=0)
    awaited = {record.detail.get("awaits") for record in records.values()}
    setbacks = {key: each.ended for key, each in records.items() if each.error and not each.setback}
    for key, note in notes.of_kind(stored, notes.ASK, notes.EVENT, RELAY):
        old = json.loads(note)
        if key.startswith(RELAY) and old["state"] in ("FAILED", "REJECTED"):
            setbacks[key] = old["ended"]
        elif key not in awaited:
            setbacks[key] = old.get(notes.TIMED_OUT, 0)
    return {key: note for key, note in stored.items() if setbacks.get(key, 0) <= went_on}
