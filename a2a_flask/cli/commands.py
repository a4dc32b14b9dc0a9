"""The commands and their own options."""

from collections.abc import Callable
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Final

import click

from ..client.client import Client
from ..protocol.codec import dump
from ..protocol.errors import UnsupportedOperationError
from ..protocol.messages import Task
from ..protocol.states import TaskState
from .answer import AnswerPrinter, Style, state_name
from .chat import Chat
from .connecting import agent_command
from .describing import card_lines, task_row
from .exits import LEGEND, Exit, Program, exit_for_state
from .inputs import message_parts, read_json
from .terminal import Terminal

_STATES: Final = {state_name(state): state for state in TaskState if state}
_MAX_PAGE: Final = 100

_json = click.option("--json", "as_json", is_flag=True, help="Print the protocol's JSON.")
_quiet = click.option("-q", "--quiet", is_flag=True, help="Print no progress.")
_folder = click.option(
    "--save",
    "folder",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    metavar="FOLDER",
    help="Write the answer's files here, and download its links. Nothing is overwritten.",
)
_skill = click.option("--skill", metavar="ID", help="Use this skill of the agent's card.")
_task = click.option("--task", "task_id", metavar="ID", help="Answer this paused task.")
_context = click.option("--context", "context_id", metavar="ID", help="Go on in this context.")


def _save(command: Callable[..., Exit]) -> Callable[..., Exit]:
    any_origin = click.option(
        "--any-origin",
        is_flag=True,
        help="With --save, also fetch links to other origins, without your credentials.",
    )
    return _folder(any_origin(command))


def _live_output(command: Callable[..., Exit]) -> Callable[..., Exit]:
    events = click.option("--events", is_flag=True, help="Print each event as a line of JSON.")
    whole = click.option(
        "--no-stream", is_flag=True, help="Open no stream, and print the answer once it is whole."
    )
    return _json(events(whole(_save(_quiet(command)))))


@click.group(
    cls=Program,
    epilog=LEGEND,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="a2a-flask")
def program() -> None:
    """Talk to any A2A agent. URL is the agent's address, or its card's.

    Answers go to standard output, and progress to standard error.
    """


@agent_command
@click.option("--extended", is_flag=True, help="The card for an authenticated caller.")
@_json
def card(client: Client, extended: bool, as_json: bool) -> None:
    """Show an agent's card."""
    shown, terminal = client.extended_card() if extended else client.card, Terminal()
    if as_json:
        terminal.json(dump(shown), indented=True)
    else:
        terminal.line("\n".join(card_lines(shown)))


def _object(ctx: click.Context, param: click.Parameter, given: str | None) -> object:
    document = None if given is None else read_json(given)
    if given is not None and not isinstance(document, dict):
        raise click.BadParameter("it must be a JSON object.")
    return document


@agent_command
@click.argument("words", metavar="[TEXT]...", nargs=-1)
@click.option("-f", "--file", "files", metavar="PATH", multiple=True, help="Attach a file, or -.")
@click.option("--link", "links", metavar="URL", multiple=True, help="Attach a file by its URL.")
@click.option("-d", "--data", metavar="JSON", multiple=True, help="Attach JSON, @FILE or @-.")
@click.option("--media-type", metavar="TYPE", help="Of the files; by default from their names.")
@click.option("--encoding", metavar="NAME", default="UTF-8", help="Of text on standard input.")
@click.option("--metadata", metavar="JSON", callback=_object, help="For the request; or @FILE.")
@click.option("--accept", metavar="TYPE", multiple=True, help="A media type to answer in.")
@click.option("--idempotency-key", metavar="KEY", help="Makes repeated runs one send.")
@_skill
@_task
@_context
@click.option("--no-wait", is_flag=True, help="Print the task's id as soon as it is accepted.")
@_live_output
def send(
    client: Client,
    words: tuple[str, ...],
    files: tuple[str, ...],
    links: tuple[str, ...],
    data: tuple[str, ...],
    media_type: str | None,
    encoding: str,
    metadata: dict[str, Any] | None,
    accept: tuple[str, ...],
    idempotency_key: str | None,
    skill: str | None,
    task_id: str | None,
    context_id: str | None,
    no_wait: bool,
    **shown: Any,
) -> Exit:
    """Send a message, and print the answer as it comes.

    Standard input is sent as text if TEXT ends with -, or if there is nothing else to send.
    Its line ends become newlines, and the last is dropped. Files are sent byte for byte.
    --file, --link and --data may be repeated.
    """
    # As from an unset shell variable. It must not start a new task without a word.
    if "" in (skill, task_id, context_id):
        raise click.UsageError("The id after --skill, --task or --context is empty.")
    parts = message_parts(words, files, links, data, media_type, encoding)
    options: dict[str, Any] = {
        "skill": skill,
        # Data may answer a form, whose id is on the task.
        "task": client.get_task(task_id, history_length=0) if task_id and data else task_id,
        "context_id": context_id,
        "metadata": metadata,
        "accepted_output_modes": accept,
        "idempotency_key": idempotency_key,
    }
    style = Style(**shown)
    if style.folder:
        style.folder.mkdir(parents=True, exist_ok=True)  # fails before the work, if it fails
    answer = AnswerPrinter(client, style)
    if not no_wait:
        return answer.follow(client.stream(parts, **options))
    result = client.send(parts, wait=False, **options)
    if isinstance(result, Task) and not (style.as_json or style.events):
        Terminal().line(result.id)
        return exit_for_state(result.state)
    return answer.show(result)


@agent_command
@_skill
@_task
@_context
@_save
@_quiet
def chat(
    client: Client, skill: str | None, task_id: str | None, context_id: str | None, **shown: Any
) -> Exit:
    """Hold a conversation, a line at a time.

    /file PATH and /data JSON attach to the next message, /skill ID starts a task of that skill,
    /new starts a new context, and /quit or Ctrl-D leaves. Ctrl-C during an answer cancels its task.

    A form is filled in field by field. Enter alone keeps the value in [brackets], skips an optional
    field or ends a list. - empties a field, and "" is an empty text. Write JSON for a dictionary,
    a tuple, a union or an object that contains itself. Ctrl-C leaves the form, and its task paused.

    Lines may be piped in, as UTF-8. The chat then stops at the first error, and exits with the
    code of its last answer.
    """
    style = Style(chatting=True, **shown)
    return Chat(client, style, task_id or "", context_id or "").run(skill or "")


@agent_command
@click.argument("task")
@_json
@_save
@_quiet
def get(client: Client, task: str, **shown: Any) -> Exit:
    """Print a task's answer so far."""
    return AnswerPrinter(client, Style(**shown)).show(client.get_task(task))


def _time(ctx: click.Context, param: click.Parameter, given: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(given).astimezone() if given is not None else None
    except (ValueError, OverflowError):
        raise click.BadParameter("write it as 2030-01-31 or 2030-01-31T08:00Z.") from None


@agent_command
@click.option("--context", "context_id", metavar="ID", help="Only the tasks of this context.")
@click.option("--state", type=click.Choice(list(_STATES)), help="Only the tasks in this state.")
@click.option("--since", metavar="TIME", callback=_time, help="Only those updated since then.")
@click.option("--limit", type=click.IntRange(0), metavar="N", default=50, help="50; 0 for all.")
@_json
def list_(
    client: Client,
    context_id: str | None,
    state: str | None,
    since: datetime | None,
    limit: int,
    as_json: bool,
) -> None:
    """List your tasks, the most recently updated first."""
    tasks = client.list_tasks(
        context_id=context_id,
        state=_STATES.get(state or ""),
        updated_since=since,
        page_size=min(limit + 1, _MAX_PAGE) if limit else _MAX_PAGE,
    )
    terminal = Terminal()
    for task in islice(tasks, limit or None):
        if as_json:
            terminal.json(dump(task))
        else:
            terminal.line(task_row(task))
    if next(tasks, None):
        terminal.progress("There are more. --limit 0 lists them all.")


@agent_command
@click.argument("task")
@click.option("--until-end", is_flag=True, help="Go on through pauses.")
@_live_output
def watch(client: Client, task: str, until_end: bool, **shown: Any) -> Exit:
    """Follow a task until it pauses or ends."""
    answer = AnswerPrinter(client, Style(**shown))
    try:
        stream = client.subscribe(task)
    except UnsupportedOperationError:
        if not (found := client.get_task(task)).state.ended:
            raise
        return answer.show(found)
    return answer.follow(stream, past_pauses=until_end)


@agent_command
@click.argument("task")
@_json
def cancel(client: Client, task: str, as_json: bool) -> None:
    """Cancel a task, and print its state."""
    canceled = client.cancel(task)
    if as_json:
        Terminal().json(dump(canceled), indented=True)
    else:
        Terminal().line(state_name(canceled.state))


for _command in (card, send, chat, get, list_, watch, cancel):
    program.add_command(_command)
