"""Which of an agent's functions a task goes to."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal, NamedTuple

from ..log import notes
from ..protocol.errors import InvalidParamsError, UnsupportedOperationError
from ..protocol.forms import SKILL_ID
from ..protocol.messages import Message
from ..store.base import Store
from ..store.records import TaskRow, handler_key
from .schema import MisfitError
from .skill import Side, Skill, is_typed, json_carried_by

logger = logging.getLogger("a2a_flask")


Overlap = Literal["allow", "queue", "reject", "cancel"]
#: An attribute of a function that brings its own ``retries`` and ``overlap``, as a dict.
DEFAULTS: Final = "a2a_defaults"


@dataclass(frozen=True)
class Handler:
    """An author's function, with the options that it was declared with."""

    function: Callable[..., object]
    retries: int = 0
    queue: str | None = None
    overlap: Overlap = "allow"
    concurrency: int | None = None
    skill: Skill | None = None


class Route(NamedTuple):
    """Where a message goes: to a skill, nowhere, or else to the general handler."""

    skill: Skill | None = None
    refusal: InvalidParamsError | None = None

    def accept(self, message: Message) -> object:
        """Raise the caller's error, if there is one. Returns what ``Skill.accept`` does."""
        if self.refusal:
            raise self.refusal
        return self.skill.accept(message) if self.skill else None


@dataclass
class Router:
    """An agent's handlers: the general one, if it has that, and one for each skill."""

    general: Handler | None = None
    skills: dict[str, Handler] = field(default_factory=dict)
    #: The skills that only the app's own messages reach.
    private: dict[str, Handler] = field(default_factory=dict)
    #: The card's skills that have no function of their own, and are the general handler's.
    listed: list[str] = field(default_factory=list)
    #: Whether a caller may know of more such skills, from an extended card.
    has_unlisted: bool = False

    @property
    def all(self) -> list[Handler]:
        return list(filter(None, (self.general, *self.skills.values(), *self.private.values())))

    @property
    def by_key(self) -> dict[str, Handler]:
        """All of them, by what a task's row calls each."""
        return {handler_key(each.skill.id if each.skill else ""): each for each in self.all}

    def route(self, message: Message, request_metadata: Mapping[str, Any], is_own: bool) -> Route:
        """Return where a new task's message goes. It ``is_own`` if the app itself sends it."""
        named = (message.metadata or {}).get(SKILL_ID) or request_metadata.get(SKILL_ID)
        if is_own and isinstance(named, str) and named in self.private:
            return Route(self.private[named].skill)
        # A skill's name that the app misspells must not lead to the general handler.
        if not (self.skills or (self.private and (is_own or not self.general))):
            return Route()
        if named:
            return self._named(named)
        if handler := self._by_media_type(message) or self._by_fit(message) or self._fallback:
            return Route(handler.skill)
        why = "The message does not say which skill it is for"
        carried = json_carried_by(message) if self._inputs else None
        if carried and carried.fault:
            why += f". {carried.place}: {carried.fault}"
        elif carried:
            why += ", and its data fits none of them, or several"
        return self._refusal(why)

    def of_task(self, skill_id: str) -> Handler:
        """Return the handler that a task was given. A deploy may have taken it away since."""
        handler = (
            self.skills.get(skill_id, self.private.get(skill_id)) if skill_id else self.general
        )
        if handler:
            return handler

        def refuse(turn: object) -> None:
            lost = f"the skill {skill_id!r}" if skill_id else "the handler"
            raise UnsupportedOperationError(f"The agent has dropped {lost} that this task was for.")

        return Handler(refuse)

    @property
    def _fallback(self) -> Handler | None:
        return self.general or (self.all[0] if len(self.skills) == 1 else None)

    @property
    def _inputs(self) -> list[tuple[Handler, Side]]:
        return [(h, h.skill.input) for h in self.skills.values() if h.skill and h.skill.input]

    def _named(self, skill_id: object) -> Route:
        if isinstance(skill_id, str) and skill_id in self.skills:
            return Route(self.skills[skill_id].skill)
        if self.general and (skill_id in self.listed or self.has_unlisted):
            return Route()
        return self._refusal(f"This agent has no skill {skill_id!r:.100}")

    def _by_media_type(self, message: Message) -> Handler | None:
        hinted = [
            handler
            for handler, side in self._inputs
            if any(is_typed(part, side.media_type) for part in message.parts)
        ]
        return hinted[0] if len(hinted) == 1 else None

    def _by_fit(self, message: Message) -> Handler | None:
        # The only function there is gets the message in any case.
        carried = json_carried_by(message) if len(self.all) > 1 else None
        if not carried or carried.fault:
            return None
        fitting = [h for h, side in self._inputs if _fits(side, carried.data)]
        return fitting[0] if len(fitting) == 1 else None

    def _refusal(self, why: str) -> Route:
        ids = ", ".join([*self.skills, *(self.listed if self.general else ())])
        error = InvalidParamsError(
            f"{why}. Its {SKILL_ID} must be one of: {ids}",
            violations={f"message.metadata.{SKILL_ID}": f"must be one of: {ids}"},
        )
        return Route(refusal=error)


def stored_envelope(store: Store, row: TaskRow) -> notes.Envelope:
    return notes.read(notes.Envelope, store.note(row.id, notes.ENVELOPE))


def _fits(side: Side, data: object) -> bool:
    try:
        side.schema.load(data)
    except MisfitError:
        return False
    except Exception:
        # A hook of one skill's schema need not expect the data of another.
        logger.debug("The schema of %s raised", side.media_type, exc_info=True)
        return False
    return True
