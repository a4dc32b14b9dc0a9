"""What a store remembers of the apps that serve it, to refuse a set-up that would lose work.

Each fact is one of the store's named counters, beside those of the metrics.
"""

import json
import os
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

from ..store.base import Store, UnfitError, counter_name
from ..store.records import OPEN_PHASES, now
from ..turn.file_store import FileStore

_TRAITS: Final = "deployment.traits"
_SERVED: Final = "deployment.served"
_FOLDER: Final = "deployment.folder"


class SetUpError(UnfitError):
    """This process is set up so that tasks or files in its store would be out of reach."""


class Traits(NamedTuple):
    """What tells an agent from the others that share its store, other than its id."""

    app: str
    #: Empty if it is not known.
    url: str
    place: str
    description: str
    handlers: str

    def resemble(self, other: "Traits") -> bool:
        """One likeness is too few: many an ``app.py`` has a ``handle``, and any one may change."""
        if self.app != other.app or (self.url and other.url and self.url != other.url):
            return False
        return sum(bool(a) and a == b for a, b in zip(self[1:], other[1:], strict=True)) >= 2


def enrol(
    store: Store,
    agents: Mapping[str, Traits],
    with_own_id: Collection[str],
    present: Collection[str],
) -> None:
    """Remember an app's agents. Refuse a new one that is an old one, with open tasks, renamed.

    :param present: The agents of all this process's apps. None of those was renamed.
    """
    known = {(agent, Traits(*json.loads(key))) for agent, key in _recall(store, _TRAITS)}
    for new in agents.keys() - {agent for agent, _ in known} - set(with_own_id):
        for old, traits in known:
            renamed = old not in present and traits.resemble(agents[new])
            if renamed and any(store.in_phase(old, phase, None, 1) for phase in OPEN_PHASES):
                raise SetUpError(
                    f"The agent {new!r} seems to be {old!r} renamed, whose open tasks it would not "
                    f"find. Give it id={old!r} to keep them, or id={new!r} if it is another agent."
                )
    if changed := set(agents.items()) - known:
        outdated = {fact for fact in known - set(agents.items()) if fact[0] in agents}
        store.counters.update(
            {counter_name(_TRAITS, agent, json.dumps(traits)): 1 for agent, traits in changed},
            {counter_name(_TRAITS, agent, json.dumps(traits)): 0 for agent, traits in outdated},
        )


def note_served(store: Store, agents: Collection[str]) -> None:
    """Remember when a real server, and not a test, first served these agents."""
    if new := set(agents) - {agent for agent, _ in _recall(store, _SERVED)}:
        store.counters.update({counter_name(_SERVED, agent, str(now())): 1 for agent in new}, {})


def was_served(store: Store, agents: Collection[str], before: int) -> bool:
    return any(agent in agents and int(time) < before for agent, time in _recall(store, _SERVED))


class DefaultFolder(FileStore):
    """The files in the instance folder, which the store's other processes may not share.

    The first file leaves a mark in the folder, and its name in the store. So a shared disk passes
    under any path, and an app that makes no files is never refused.
    """

    def __init__(self, address: str, store: Store, agents: Collection[str]) -> None:
        super().__init__(address)
        self._folder = Path(address)
        self._store = store
        self._agents = agents

    def check(self) -> set[str]:
        """Refuse if the agents' files are in another folder. Return the agents that have any."""
        marks = [fact for fact in _recall(self._store, _FOLDER) if fact[0] in self._agents]
        if not all(os.path.exists(self._folder / mark) for _, mark in marks):
            raise SetUpError(
                f"This app has stored files in another folder than {self._folder}, as on another "
                "machine or in an earlier container. Set A2A_FILES_URL to a lasting place that "
                "every server and worker reaches, and move the files there."
            )
        return {agent for agent, _ in marks}

    def put(self, *args: Any, **options: Any) -> Any:
        unmarked = set(self._agents) - self.check()
        stored = super().put(*args, **options)
        if unmarked:
            (self._folder / (mark := f".folder-{secrets.token_hex(8)}")).touch(0o600)
            self._store.counters.update(
                {counter_name(_FOLDER, agent, mark): 1 for agent in unmarked}, {}
            )
        return stored

    def find(self, *args: Any, **options: Any) -> Any:
        if (found := super().find(*args, **options)) is None:
            self.check()
        return found


def _recall(store: Store, kind: str) -> list[tuple[str, str]]:
    names = map(json.loads, store.counters.read())
    return [(agent, key) for each, agent, key in names if each == kind]
