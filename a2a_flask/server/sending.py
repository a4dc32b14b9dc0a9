"""SendMessage and SendStreamingMessage."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from .. import tracing
from ..hosting import app_database
from ..log.entries import event_in, join_runs
from ..log.notes import Envelope
from ..log.snapshots import read_task
from ..log.subscription import Subscription
from ..protocol import requests as r
from ..protocol.card import mode_covers
from ..protocol.codec import clone
from ..protocol.content import media_type_of
from ..protocol.errors import ContentTypeNotSupportedError, InvalidParamsError, TaskNotFoundError
from ..protocol.fold import fold, with_history
from ..protocol.forms import JSON, form_in
from ..protocol.messages import Message, Role, Task
from ..protocol.operations import IDEMPOTENCY_HEADER
from ..runtime.intake import Submission
from ..store.records import Entry, Scope
from ..turn.incoming import Incoming
from ..turn.outcomes import Outcome
from .call import MAX_REFERENCES, Call, check_history_length, check_ids, take_slot
from .definition import Definition


def send(call: Call, request: r.SendMessageRequest) -> r.SendMessageResponse:
    configuration = request.configuration or r.SendMessageConfiguration()
    runtime, blocks = call.runtime, not configuration.return_immediately
    slot = take_slot(runtime.send_slots, runtime.stream_slots) if blocks else None
    try:
        with closing(_submit(call, request, configuration)) as subscription:
            answer = subscription.first
            if not isinstance(answer, Task):
                return r.SendMessageResponse(message=answer)
            if blocks:
                app_database.release(call.mount.site.app)
                entries = join_runs(_until_at_rest(call, subscription))
                answer = fold(answer, map(event_in, entries)) or answer
    finally:
        if slot:
            slot.release()
    return r.SendMessageResponse(task=with_history(answer, configuration.history_length))


def _until_at_rest(call: Call, subscription: Subscription) -> list[Entry]:
    entries: list[Entry] = []
    checked = time.monotonic()
    while not subscription.finished:
        if time.monotonic() - checked >= 1:
            checked = time.monotonic()
            call.check_caller()
        entries += subscription.take(timeout=1)
    return entries


def stream(call: Call, request: r.SendMessageRequest) -> Subscription:
    configuration = request.configuration or r.SendMessageConfiguration()
    subscription = _submit(call, request, configuration)
    if isinstance(subscription.first, Task):
        subscription.first = with_history(subscription.first, configuration.history_length)
    return subscription


def _submit(
    call: Call, request: r.SendMessageRequest, configuration: r.SendMessageConfiguration
) -> Subscription:
    runtime, scope = call.runtime, call.scope(request.tenant)
    check_message(call.agent, request.message, partial(_has_form, call, scope))
    check_history_length(configuration.history_length, "configuration.historyLength")
    message, key = request.message, call.idempotency_key
    names: dict[str, str | None] = {IDEMPOTENCY_HEADER: key}
    if not message.task_id:  # a reply is kept apart by its task's id
        names["message.contextId"] = message.context_id
        if runtime.settings.dedupe_messages and not key:
            names["message.messageId"] = message.message_id
    call.refuse_common_ids(names)
    envelope = Envelope(
        metadata=request.metadata or {},
        extensions=call.extensions,
        accepted_output_modes=configuration.accepted_output_modes,
        trace=tracing.trace_headers(call.trace),
        address=call.address,
        depth=call.depth,
    )
    submission = Submission(scope, message, envelope, key, runtime.settings.dedupe_messages)
    submission.history_length, submission.loan = configuration.history_length, call.loan
    if webhook := configuration.task_push_notification_config:
        path = "configuration.taskPushNotificationConfig."
        check_ids({f"{path}id": webhook.id})
        submission.receiver = runtime.webhook_configs.check(webhook, call.version, path)
    if call.agent.before_message:
        submission.screen = partial(_screen, call, scope, envelope)
    if call.agent.before_task:
        submission.answer_directly = partial(_answer_directly, call, scope, envelope)
    subscription = runtime.intake.submit(submission)
    if isinstance(subscription.first, Task):
        tracing.annotate({"a2a.task.id": subscription.first.id})
    return subscription


def _screen(call: Call, scope: Scope, envelope: Envelope, message: Message) -> None:
    incoming = Incoming(call.runtime.store, scope, clone(message), envelope)
    for function in call.agent.before_message:
        # A filter that returned its refusal would otherwise let the message through.
        if function(incoming) is not None:
            raise TypeError("before_message returns nothing. Raise an A2AError to refuse.")


def _answer_directly(call: Call, scope: Scope, envelope: Envelope, message: Message) -> object:
    incoming = Incoming(call.runtime.store, scope, clone(message), envelope)
    answers = (function(incoming) for function in call.agent.before_task)
    answer = next((answer for answer in answers if answer is not None), None)
    if isinstance(answer, Outcome):
        raise TypeError("before_task has no task to end. Return content, or raise an A2AError.")
    return answer


def _has_form(call: Call, scope: Scope, task_id: str) -> bool:
    """Earlier forms count, since a repeated send may come after the task has moved on."""
    with suppress(TaskNotFoundError):
        task = read_task(
            call.runtime.store, call.runtime.tasks.find(scope, task_id), artifacts=False
        )
        return any(
            form_in(m) for m in (*task.history, task.status.message) if m and m.role is Role.AGENT
        )
    return False


def check_message(
    agent: Definition, message: Message, has_form: Callable[[str], bool] = lambda task_id: False
) -> None:
    """:param has_form: Whether a task has asked for data, which ``input_modes`` then lets in."""
    if message.role is not Role.USER:
        raise InvalidParamsError(violations={"message.role": "must be ROLE_USER"})
    if len(message.reference_task_ids) > MAX_REFERENCES:
        problem = f"may have at most {MAX_REFERENCES} items"
        raise InvalidParamsError(violations={"message.referenceTaskIds": problem})
    ids = {
        "message.messageId": message.message_id,
        "message.contextId": message.context_id,
        "message.taskId": message.task_id,
    }
    for index, task_id in enumerate(message.reference_task_ids):
        ids[f"message.referenceTaskIds[{index}]"] = task_id
    check_ids(ids)
    if modes := agent.enforced_input_modes:
        _check_modes(message, modes, has_form)


def _check_modes(message: Message, modes: list[str], has_form: Callable[[str], bool]) -> None:
    has_data = any(part.data is not None for part in message.parts)
    if has_data and message.task_id and has_form(message.task_id):
        modes = [*modes, JSON]
    for index, part in enumerate(message.parts):
        media_type = media_type_of(part)
        if not any(mode_covers(mode, media_type) for mode in modes):
            raise ContentTypeNotSupportedError(
                f"message.parts[{index}] is {media_type[:100]!r}, but this agent takes only "
                f"{', '.join(dict.fromkeys(modes))}"
            )
