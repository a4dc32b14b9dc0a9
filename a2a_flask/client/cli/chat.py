"""A conversation, a line at a time."""

import io
import sys
from contextlib import suppress
from importlib import import_module
from typing import Final

import click

from ...protocol.errors import (
    A2AError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from ...protocol.messages import Part
from ..client import Client
from .answer import AnswerPrinter, Style
from .exits import Exit, explain
from .inputs import data_part, file_part
from .terminal import Terminal

_HELP: Final = (
    "/file PATH and /data JSON attach to the next message, /new starts over, /quit leaves. "
    "Ctrl-C cancels a task."
)


class Chat:
    def __init__(self, client: Client, style: Style, task_id: str, context_id: str) -> None:
        self._client = client
        self._style = style
        self._paused_task = task_id
        self._context_id = context_id
        self._attached: list[Part] = []
        self._terminal = Terminal(quiet=style.quiet)
        self._at_keyboard = sys.stdin.isatty()

    def run(self) -> Exit:
        """A person may try again after an error. A script stops, and gets the last exit code."""
        name, code = self._client.card.name, Exit.OK
        if self._at_keyboard:
            with suppress(ImportError):
                import_module("readline")  # gives input() editing and a history
            self._terminal.progress(f"Talking to {name}. {_HELP}")
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
        while (line := self._read()) not in (None, "/quit"):
            try:
                code = self._obey(line) if line else code
            except (A2AError, click.UsageError, ValueError) as error:
                if not self._at_keyboard:
                    raise
                self._terminal.error(explain(error) if isinstance(error, A2AError) else str(error))
        if self._context_id:
            task = f" --task {self._paused_task}" if self._paused_task else ""
            self._terminal.progress(f"To go on later: --context {self._context_id}{task}")
        return Exit.OK if self._at_keyboard else code

    def _read(self) -> str | None:
        try:
            if self._at_keyboard and sys.stdout.isatty():
                return input("> ").strip()
            if self._at_keyboard:
                click.echo("> ", nl=False, err=True)
            return input().strip()
        except UnicodeDecodeError as error:
            raise click.UsageError(f"Standard input is not {error.encoding.upper()}.") from None
        except EOFError:
            if self._at_keyboard:
                click.echo(err=True)
            return None

    def _obey(self, line: str) -> Exit:
        match line.split(maxsplit=1):
            case ["/file", path]:
                self._attached.append(file_part(path))
            case ["/data", given]:
                self._attached.append(data_part(given))
            case ["/new"]:
                self._paused_task, self._context_id, self._attached = "", "", []
            case ["/help" | "/file" | "/data"]:
                self._terminal.warn(_HELP)
            case _:
                return self._say(line)
        return Exit.OK

    def _say(self, text: str) -> Exit:
        parts, self._attached = [Part(text=text), *self._attached], []
        try:
            stream = self._client.stream(parts, task=self._paused_task, context_id=self._context_id)
        except (TaskNotFoundError, UnsupportedOperationError):
            self._paused_task = ""  # it was answered or canceled elsewhere
            raise
        answer = AnswerPrinter(self._style)
        try:
            return answer.follow(stream)
        except KeyboardInterrupt:
            if not (self._at_keyboard and answer.task_id):
                raise
            with suppress(TaskNotCancelableError):
                self._client.cancel(answer.task_id)
                self._terminal.warn("canceled")
            return Exit.FAILED
        finally:
            if result := stream.task or stream.message:
                self._context_id = result.context_id or self._context_id
                self._paused_task = answer.task_id if result.state.paused else ""
