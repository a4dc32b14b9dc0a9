"""Showing one answer: its text as it comes, then its data and files, then how it ended."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..client.client import Client
from ..client.downloading import inlined, is_fetchable
from ..client.stream import Stream, TextCursor
from ..protocol import forms
from ..protocol.codec import dump
from ..protocol.content import media_type_of
from ..protocol.errors import A2AError, TransportError, UntrustedAgentError
from ..protocol.fold import state_after
from ..protocol.json_schema import keys_of, member
from ..protocol.messages import (
    Artifact,
    Event,
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskStatusUpdateEvent,
)
from ..protocol.states import AT_REST, TaskState
from .connecting import named_url
from .exits import Exit, exit_for_state, explain
from .forms import field_lines
from .terminal import Terminal, one_line


def state_name(state: TaskState) -> str:
    return state.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Style:
    """The options that say how an answer is shown."""

    as_json: bool = False
    events: bool = False
    no_stream: bool = False
    quiet: bool = False
    folder: Path | None = None
    any_origin: bool = False
    #: In a chat, ids and advice on the next command would be noise.
    chatting: bool = False


class AnswerPrinter:
    def __init__(self, client: Client, style: Style) -> None:
        #: Empty until the agent has named a task.
        self.task_id = ""
        self._client = client
        self._style = style
        self._terminal = Terminal(quiet=style.quiet)
        self._prose = not (style.as_json or style.events)
        # Stream.iter_text would keep the progress notes between its pieces to itself.
        self._text = TextCursor(None)
        self._earlier: list[Artifact] = []
        self._replaced = False

    def follow(self, stream: Stream, *, past_pauses: bool = False) -> Exit:
        if before := stream._follower.before:
            self._earlier, self._text = before.artifacts, TextCursor(before)
        with stream:
            try:
                for count, event in enumerate(stream):
                    # A reply's stream opens with the task as it was, perhaps still paused.
                    stale = before and not count
                    self._hear(event, stream, past_pauses)
                    if state_after(event).paused and not (stale or past_pauses):
                        break
            except (KeyboardInterrupt, A2AError):
                with suppress(OSError):
                    self._terminal.end_line()
                    if self.task_id and not self._style.chatting:
                        self._terminal.warn(f"The task may go on: {self._command('watch')}")
                raise
        return self._conclude(stream.task or stream.result(), whole=True)

    def show(self, result: Task | Message) -> Exit:
        if self._style.events:
            self._terminal.json(dump(StreamResponse.of(result)))
        return self._conclude(result, whole=False)

    def _conclude(self, result: Task | Message, *, whole: bool) -> Exit:
        if isinstance(result, Task):
            self.task_id = result.id
        if self._prose:
            self._print_text(result, whole)
        elif not self._style.events:
            self._terminal.json(dump(result), indented=True)
        for name, part in self._parts(result):
            self._deliver(part, part.filename or name)
        if isinstance(result, Task):
            if self._prose and result.state in AT_REST and result.status.message:
                self._print_form(result.status.message)
            self._report(result)
        code = exit_for_state(result.state)
        spoiled = self._replaced and not sys.stdout.isatty()
        if spoiled and code in (Exit.OK, Exit.PAUSED):
            self._terminal.warn(
                f"The output holds withdrawn text. For the answer alone: {self._command('get')}"
            )
            return Exit.REPLACED
        return code

    def _hear(self, event: Event, stream: Stream, past_pauses: bool) -> None:
        if not self.task_id and not isinstance(event, Message):
            self.task_id = event.id if isinstance(event, Task) else event.task_id
            if not self._style.chatting:
                self._terminal.progress(f"task {self.task_id} in context {event.context_id}")
        if self._style.events:
            self._terminal.json(dump(StreamResponse.of(event)))
        if isinstance(event, Task | TaskStatusUpdateEvent):
            note, state = event.status.message, event.status.state
            passing = state not in AT_REST or (state.paused and past_pauses)
            if passing and note and note.role is not Role.USER:
                self._terminal.progress(f"{state_name(state)}: {_summary(note)}")
        if self._prose and not self._style.no_stream:
            self._write(self._text.advance(event), stream)

    def _write(self, pieces: list[str] | None, source: Stream | Task) -> None:
        if pieces is None:
            self._replaced = True
            self._terminal.end_line()
            self._terminal.warn("The agent withdrew that text. Its answer starts over.")
            self._text.restart()
            task = source if isinstance(source, Task) else source.task
            pieces = self._text.advance(task) if task else []
        for piece in pieces or ():
            self._terminal.write(piece)

    def _print_text(self, result: Task | Message, whole: bool) -> None:
        if isinstance(result, Message):
            self._terminal.write("".join(self._text.catch_up(result) or ()))
        else:
            self._write(self._text.advance(result), result)
            last_words = self._text.finish(result, whole=whole)
            if last_words is None:
                self._write(None, result)
                last_words = self._text.finish(result, whole=whole)
            message = result.status.message
            if message and message.text and (last_words or result.state.paused):
                self._terminal.line(message.text)
            elif message and message.text and result.state is TaskState.COMPLETED:
                self._terminal.progress(f"completed: {message.text}")
        self._terminal.end_line()

    def _parts(self, result: Task | Message) -> Iterable[tuple[str, Part]]:
        """From the result rather than the events, so nothing that was withdrawn is kept."""
        if isinstance(result, Message):
            return [("", part) for part in result.parts]
        new = [artifact for artifact in result.artifacts if artifact not in self._earlier]
        said = result.status.message if result.state in AT_REST else None
        return [
            *((artifact.name, part) for artifact in new for part in _whole_files(artifact)),
            *(("", part) for part in (said.parts if said else ()) if not _is_of_form(part)),
        ]

    def _deliver(self, part: Part, name: str) -> None:
        if self._style.folder:
            part = inlined(part)
        named_text = part.text is not None and part.filename
        is_file = part.raw is not None or named_text or is_fetchable(part.url or "")
        if is_file and self._style.folder and self._save(part, name, self._style.folder):
            return
        if not self._prose or part.text is not None:
            return
        if part.raw is not None:
            self._terminal.warn(
                f"The answer has a file, {name or 'unnamed'} "
                f"({media_type_of(part)}, {len(part.raw)} bytes). Keep it with --save FOLDER."
            )
        elif part.url is not None:
            self._terminal.line(part.url)
        else:
            self._terminal.json(dump(part)["data"], indented=True)

    def _print_form(self, question: Message) -> None:
        """Show what was wrong with the last answer, and the fields that the next one needs."""
        for part in forms.parts_in_role(question, forms.ERRORS):
            for unit in member(part.data, "errors", list):
                place = ".".join(keys_of(member(unit, "instanceLocation", str)))
                if (error := member(unit, "error", str)) not in question.text:
                    self._terminal.line(one_line(f"{place}: {error}" if place else error))
        if (form := forms.form_in(question)) and not self._style.chatting:
            for line in field_lines(form.data):
                self._terminal.line(f"  {line}")

    def _save(self, part: Part, name: str, folder: Path) -> bool:
        """False for a link to another origin, unless the user asked for those."""
        folder.mkdir(parents=True, exist_ok=True)
        named, style = replace(part, filename=name), self._style
        try:
            path = self._client.download(
                named, folder, any_origin=style.any_origin, progress=not style.quiet
            )
        except UntrustedAgentError as error:
            self._terminal.warn(explain(error))
            return False
        except (KeyboardInterrupt, TransportError):
            if self.task_id:
                options = ["--save", str(folder), *["--any-origin"] * style.any_origin]
                again = self._command("get", *options)
                self._terminal.warn(f"The download was cut. Resume it with: {again}")
            raise
        self._terminal.progress(f"saved {path}")
        return True

    def _report(self, task: Task) -> None:
        state = state_name(task.state)
        if exit_for_state(task.state) is Exit.FAILED:
            why = f": {_summary(task.status.message)}" if task.status.message else ""
            self._terminal.warn(f"{state}{why}")
        elif task.state.paused and not self._style.chatting:
            what = "--data JSON" if forms.form_in(task.status.message) else "TEXT"
            command = self._command("send", "--task")
            self._terminal.progress(f"{state}; answer with: {command} {what}")
        elif task.state not in AT_REST:
            self._terminal.progress(f"{state}; follow it with: {self._command('watch')}")

    def _command(self, name: str, *options: str) -> str:
        return shlex.join(["a2a-flask", name, named_url(), *options, self.task_id])


def _whole_files(artifact: Artifact) -> Iterator[Part]:
    """Bytes with no name or type of their own are one more chunk of the file before them."""
    runs: list[list[Part]] = []
    for part in artifact.parts:
        bare = not part.filename and media_type_of(part) == "application/octet-stream"
        if bare and part.raw is not None and runs and runs[-1][0].raw is not None:
            runs[-1].append(part)
        elif part.text != "" or part.filename:
            runs.append([part])
    for run in runs:
        yield replace(run[0], raw=b"".join(p.raw or b"" for p in run)) if run[1:] else run[0]


def _is_of_form(part: Part) -> bool:
    return forms.tag_of(part).get("type") in (forms.SCHEMA, forms.ERRORS)


def _summary(message: Message) -> str:
    return message.text or f"({', '.join(map(media_type_of, message.parts))})"
