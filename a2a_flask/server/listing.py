"""What ``agent.tasks.list`` finds and returns."""

import time
from collections import UserList
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Final, cast

from ..protocol.errors import TaskNotFoundError
from ..protocol.messages import Task
from ..protocol.states import TaskState
from ..store.base import Store, paged
from ..store.records import Label, TaskRow, phases_of

#: A list of more tasks than this does not hold them.
MOST_HELD: Final = 10_000

Read = Callable[[TaskRow], Task]


def matching(
    store: Store, agent: str, labels: list[Label], state: TaskState | None
) -> list[TaskRow]:
    """Return the rows with all these labels, the latest first. The first label's index is used."""
    if labels:
        rows = paged(partial(store.labelled, agent, labels[0]))
    else:
        rows = store.each_of([agent], phases_of(state), newest_first=True)
    found = {
        row.id: row
        for row in rows
        if state in (None, row.state) and all(label in row.labels for label in labels)
    }
    return sorted(found.values(), key=lambda row: (row.updated, row.id), reverse=True)


def as_tasks(rows: list[TaskRow], read: Read) -> list[Task]:
    tasks = LongList.of(rows, read)
    return list(tasks) if len(rows) <= MOST_HELD else cast("list[Task]", tasks)


class LongList(UserList[Task]):
    """Reads each task when it is reached. What needs them all, such as ``sort``, keeps them all."""

    _rows: list[TaskRow]
    _read: Read

    @classmethod
    def of(cls, rows: list[TaskRow], read: Read) -> "LongList":
        """``__init__`` stays that of a list, since ``+`` and ``copy`` call it."""
        tasks = cls()
        del tasks.data
        tasks._rows, tasks._read = rows, read
        return tasks

    @cached_property
    def data(self) -> list[Task]:  # type: ignore[override]
        return list(self._each())

    @property
    def _is_held(self) -> bool:
        return "data" in vars(self)

    def __len__(self) -> int:
        return len(self.data if self._is_held else self._rows)

    def __iter__(self) -> Iterator[Task]:
        return iter(self.data) if self._is_held else self._each()

    def __reversed__(self) -> Iterator[Task]:
        return iter(cast("list[Task]", self[::-1]))

    def __getitem__(self, index: Any) -> Any:
        if self._is_held:
            return self.data[index]
        if isinstance(index, slice):
            return as_tasks(self._rows[index], self._read)
        return self._read(self._rows[index])

    def _each(self) -> Iterator[Task]:
        for row in self._rows:
            with suppress(TaskNotFoundError):  # purged meanwhile
                yield self._read(row)
            # Reading SQLite never blocks, so other greenlets run only if this yields.
            time.sleep(0)
