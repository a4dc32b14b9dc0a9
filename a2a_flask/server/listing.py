"""ListTasks."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Final

from ..protocol.errors import InvalidParamsError, TaskNotFoundError
from ..protocol.messages import Artifact
from ..protocol.requests import ListTasksRequest, ListTasksResponse
from ..runtime.eventlog.entries import EPOCH
from ..runtime.eventlog.snapshots import read_task
from ..store.records import Position, Search, digest
from .call import Call, check_history_length

_DEFAULT_PAGE: Final = 50
_MAX_PAGE: Final = 100
_TOKEN: Final = re.compile(r"([0-9]{1,15})\.([0-9a-f-]{36})\.([0-9]{1,9})\.[0-9a-f]{16}")


class _Written(list[Artifact]):
    """Written as ``[]`` when empty. The codec leaves out a list that is false."""

    def __bool__(self) -> bool:
        return True


def list_tasks(call: Call, request: ListTasksRequest) -> ListTasksResponse:
    check_history_length(request.history_length)
    size = _DEFAULT_PAGE if request.page_size is None else request.page_size
    if not 1 <= size <= _MAX_PAGE:
        raise InvalidParamsError(violations={"pageSize": f"must be from 1 to {_MAX_PAGE}"})
    if not (call.caller or request.context_id or call.runtime.settings.open_task_list):
        problem = "is required of an anonymous caller, unless the server sets A2A_OPEN_TASK_LIST"
        raise InvalidParamsError(violations={"contextId": problem})
    call.refuse_common_ids({"contextId": request.context_id})

    store, after = call.runtime.store, request.status_timestamp_after
    search = Search(
        scope=call.scope(request.tenant),
        context_id=request.context_id or None,
        state=request.status or None,
        # Rounded up to the millisecond, which is what statuses are stamped with.
        since=None if after is None else -((EPOCH - after) // timedelta(milliseconds=1)),
    )
    before, total = _read_token(request.page_token, search) if request.page_token else (None, 0)
    rows = store.search(search, before, size + 1)
    if before is None:
        # Counted once. Later pages carry the number in their token.
        total = store.count(search) if len(rows) > size else len(rows)

    tasks, artifacts, history = [], bool(request.include_artifacts), request.history_length
    for row in rows[:size]:
        with suppress(TaskNotFoundError):  # purged since the search
            tasks.append(read_task(store, row, artifacts=artifacts, history=history))
    if artifacts:  # A2A 3.1.4: a task that has none says so
        tasks = [replace(task, artifacts=_Written(task.artifacts)) for task in tasks]
    last = rows[size - 1] if len(rows) > size else None
    token = _token(Position(last.updated, last.id), total, search) if last else ""
    return ListTasksResponse(tasks=tasks, next_page_token=token, page_size=size, total_size=total)


def _token(position: Position, total: int, search: Search) -> str:
    """The check tells a token of another caller or search. Isolation does not rest on it."""
    place = f"{position.updated}.{position.id}.{total}"
    return f"{place}.{digest(place, search.key, str(search.state), str(search.since))[:16]}"


def _read_token(token: str, search: Search) -> tuple[Position, int]:
    if match := _TOKEN.fullmatch(token):
        position, total = Position(int(match[1]), match[2]), int(match[3])
        if token == _token(position, total, search):
            return position, total
    raise InvalidParamsError(violations={"pageToken": "is not from a listing with these filters"})
