"""How the command ends: its exit codes, and each failure as one line."""

import io
import os
import re
import sys
from contextlib import suppress
from enum import IntEnum
from typing import Any, Final

import click

from ..protocol import errors
from ..protocol.states import TaskState
from .terminal import Terminal

_SKILL_ID: Final = "message.metadata.skillId"


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    REFUSED = 4
    UNREACHABLE = 5
    BAD_AGENT = 6
    REPLACED = 7
    LOCAL = 8
    INTERRUPTED = 130
    BROKEN_PIPE = 141


LEGEND: Final = """\b
Exit codes:
  0  done; for get and --no-wait, the task may still be running
  1  the task failed, or was rejected or canceled
  2  wrong usage or input
  3  the task is paused, and waits for an answer
  4  the request was refused: a bad credential, no such task, an untrusted origin
  5  the agent is unreachable or unavailable; a task that it had accepted may go on
  6  the agent had an internal error, or broke the protocol
  7  redirected output holds text that the agent withdrew
  8  a failure on this side, such as a full disk
  130  Ctrl-C; the task goes on
  141  the reader of the output left, as head does
"""


def exit_for_state(state: TaskState) -> Exit:
    if state.paused:
        return Exit.PAUSED
    return Exit.FAILED if state.ended and state is not TaskState.COMPLETED else Exit.OK


def exit_for_error(error: errors.A2AError) -> Exit:
    if isinstance(error, errors.TransportError | errors.UnavailableError):
        return Exit.UNREACHABLE
    if error.http_status < 500 or isinstance(error, errors.UntrustedAgentError):
        return Exit.REFUSED
    return Exit.BAD_AGENT


def explain(error: errors.A2AError) -> str:
    """The error, with its remedy in the command's terms rather than Python's or HTTP's."""
    text = error.message.rstrip(".")
    if isinstance(error, errors.UntrustedAgentError):
        text = text.replace("any_origin=True", "--any-origin")
        return re.sub(r"trusted_origins=\['(.*)'\]", r"--trust-origin \1", text)
    if isinstance(error, errors.UnauthenticatedError):
        return f"{text}. Give one with --token or A2A_TOKEN."
    if isinstance(error, errors.ExtensionSupportRequiredError):
        return f"{text}. Ask for an extension with --extension."
    if isinstance(error, errors.InvalidParamsError) and "contextId" in error.violations:
        return f"{text}. Name the context with --context."
    if isinstance(error, errors.InvalidParamsError) and _SKILL_ID in error.violations:
        return f"{text}. Name one with --skill, or in a chat with /skill."
    return error.message


class Program(click.Group):
    """Its commands return an exit code, and never end in a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        _prepare_streams()
        try:
            code, problem = super().invoke(ctx) or Exit.OK, ""
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            code, problem = Exit.INTERRUPTED, ""
        except BrokenPipeError:
            code, problem = Exit.BROKEN_PIPE, ""
        except errors.A2AError as error:
            code, problem = exit_for_error(error), explain(error)
        except (ValueError, ImportError) as error:
            code, problem = Exit.USAGE, str(error)
        except OSError as error:
            code, problem = Exit.LOCAL, str(error)
        except Exception as error:
            code, problem = Exit.LOCAL, f"a2a-flask failed with {type(error).__name__}: {error}"
        if problem:
            with suppress(OSError):
                Terminal().error(problem)
        _drop_unwritable_output()
        ctx.exit(int(code))


def _prepare_streams() -> None:
    # Python makes a stream None if the shell closed it.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _drop_unwritable_output() -> None:
    """Python would try it again at exit, complain, and change the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
