"""A conversation, a line at a time."""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Final

import click

from ..client.client import Client
from ..client.options import task_id_of
from ..protocol import forms
from ..protocol.errors import (
    A2AError,
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from ..protocol.messages import JSON_NULL, Message, Part, Task
from .answer import AnswerPrinter, Style
from .exits import Exit, explain
from .forms import FORM_HELP, Filling
from .inputs import data_part, file_part
from .terminal import Terminal

_HELP: Final = (
    "/file PATH and /data JSON attach to the next message, /skill ID uses a skill, "
    "/new starts over, /quit leaves. Ctrl-C cancels a task."
)


class Chat:
    def __init__(self, client: Client, style: Style, task_id: str, context_id: str) -> None:
        self._client = client
        self._style = style
        #: The task that the next message answers. Until it has been read, just its id.
        self._paused_task: Task | str = task_id
        self._context_id = context_id
        self._attached: list[Part] = []
        #: The skill that the next message is for.
        self._skill = ""
        #: The paused task's question, until its form has been offered.
        self._question: Message | None = None
        self._terminal = Terminal(quiet=style.quiet)
        self._at_keyboard = sys.stdin.isatty()
        self._filling = Filling(self._read, self._terminal, patient=self._at_keyboard)

    def run(self, skill: str) -> Exit:
        """A person may try again after an error. A script stops, and gets the last exit code."""
        name, code = self._client.card.name, Exit.OK
        if self._at_keyboard:
            with suppress(ImportError):
                import_module("readline")  # gives input() editing and a history
            self._terminal.progress(f"Talking to {name}. {_HELP}")
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
        with suppress(EOFError):
            if skill or self._paused_task:
                code = self._try(partial(self._use, skill) if skill else self._recall, code)
            while True:
                if forms.form_in(self._question):
                    code = self._try(self._answer_form, code)
                elif line := self._read("> "):
                    code = self._try(partial(self._obey, line), code)
        if self._context_id:
            task = f" --task {task_id_of(self._paused_task)}" if self._paused_task else ""
            self._terminal.progress(f"To go on later: --context {self._context_id}{task}")
        return Exit.OK if self._at_keyboard else code

    def _try(self, action: Callable[[], Exit], last_code: Exit) -> Exit:
        try:
            return action()
        except (A2AError, click.UsageError, ValueError) as error:
            if not self._at_keyboard:
                raise
            self._terminal.error(explain(error) if isinstance(error, A2AError) else str(error))
            return last_code

    def _read(self, prompt: str) -> str:
        """Return the next line. Raises ``EOFError`` when the user has no more to say."""
        direct = self._at_keyboard and sys.stdout.isatty()
        if self._at_keyboard and not direct:
            click.echo(prompt, nl=False, err=True)
        try:
            line = input(prompt if direct else "").strip()
        except UnicodeDecodeError as error:
            raise click.UsageError(f"Standard input is not {error.encoding.upper()}.") from None
        except EOFError:
            if self._at_keyboard:
                click.echo(err=True)
            raise
        if line == "/quit":
            raise EOFError
        return line

    def _obey(self, line: str) -> Exit:
        match line.split(maxsplit=1):
            case ["/file", path]:
                self._attached.append(file_part(path))
            case ["/data", given]:
                self._attached.append(data_part(given))
            case ["/skill", skill_id]:
                return self._use(skill_id)
            case ["/skill"]:
                ids = ", ".join(skill.id for skill in self._client.card.skills)
                self._terminal.warn(f"The skills are: {ids}.")
            case ["/new"]:
                self._paused_task, self._context_id, self._skill, self._attached = "", "", "", []
            case ["/help" | "/file" | "/data"]:
                self._terminal.warn(_HELP)
            case _:
                return self._send(Part(text=line))
        return Exit.OK

    def _recall(self) -> Exit:
        """Show the form, if any, of the task that the chat goes on with."""
        self._paused_task = task = self._client.get_task(self._paused_task, history_length=0)
        if task.state.paused and (question := task.status.message) and forms.form_in(question):
            self._question = question
            self._terminal.line(question.text)
        return Exit.OK

    def _use(self, skill_id: str) -> Exit:
        """Start a task of a skill: from its form if it has one, or else with the next message."""
        card = self._client.card
        skill = next((each for each in card.skills if each.id == skill_id), None)
        takes = forms.skill_types(card, skill)[0] if skill else None
        if not (takes and forms.is_json(takes.media_type)):
            self._skill, self._paused_task = skill_id, ""
            return Exit.OK
        answer = None
        while answer := self._fill_skill_form(takes.schema, answer):
            self._skill, self._paused_task, attached = skill_id, "", self._attached
            try:
                return self._send(answer)
            except InvalidParamsError as error:
                if not self._at_keyboard:
                    raise
                self._terminal.error(error.message)
                self._attached = attached
        return Exit.OK

    def _fill_skill_form(self, schema: object, earlier: Part | None) -> Part | None:
        try:
            return self._fill(schema, earlier)
        except EOFError:
            if self._at_keyboard:
                raise
            raise click.UsageError("The input ends before the form is full.") from None

    def _answer_form(self) -> Exit:
        """Fill in the question's form, and again for as long as the agent repeats it."""
        code, answer, form = Exit.PAUSED, None, forms.form_in(self._question)
        while form:
            self._question, form_id = None, forms.tag_of(form).get("id")
            if not (answer := self._fill(form.data, answer)):
                break
            source = "person" if self._at_keyboard else None
            code = self._send(forms.tagged(answer, forms.ANSWER, id=form_id, answered_by=source))
            form = forms.form_in(self._question)
            if form and (form_id is None or forms.tag_of(form).get("id") != form_id):
                break
        return code

    def _fill(self, schema: object, earlier: Part | None) -> Part | None:
        """Return a form's value, or None if the user leaves the form."""
        if self._at_keyboard and earlier is None:
            self._terminal.progress(FORM_HELP)
        try:
            value = self._filling.fill(schema, earlier.data if earlier else None)
        except KeyboardInterrupt:
            if not self._at_keyboard:
                raise
            click.echo(err=True)
            return None
        return Part(data=JSON_NULL if value is None else value, media_type=forms.JSON)

    def _send(self, first: Part) -> Exit:
        parts, skill = [first, *self._attached], self._skill
        self._attached, self._skill = [], ""
        try:
            stream = self._client.stream(
                parts, skill=skill, task=self._paused_task, context_id=self._context_id
            )
        except (TaskNotFoundError, UnsupportedOperationError):
            self._paused_task = ""  # it was answered or canceled elsewhere
            raise
        answer = AnswerPrinter(self._client, self._style)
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
                paused = stream.task if result.state.paused else None
                self._paused_task = paused or ""
                self._question = paused.status.message if paused else None
