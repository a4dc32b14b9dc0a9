"""One call of a framework's, as a step."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, Final

import msgspec

from ..log.transcripts import ARGUMENTS, CONTRIBUTION, Contribution
from ..protocol.messages import THOUGHT, Part
from ..store.records import digest
from ..turn.artifacts import ArtifactWriter
from ..turn.calling import FAILED_STEP
from ..turn.failures import StepFailed
from ..turn.journal.identity import Inputs, digest_of
from ..turn.steps import OwnStep
from ..turn.turn import Turn
from . import errors
from .context import Changes

_RETRIES: Final = 5
_LONGEST_RETRY_AFTER: Final = 60
#: Each chunk of thoughts stays a part of its own, so they are sent in larger ones.
_THOUGHT_CHARACTERS: Final = 200


class Work:
    """What one try of a step has sent, and what it adds to its task's transcript."""

    def __init__(self, turn: Turn, is_private: bool) -> None:
        self.items: list[Any] = []
        self.is_whole = False
        self.input_tokens = self.output_tokens = 0
        self.texts: list[str] = []
        self.changed_context: Changes = {}
        #: A tool's, for the console. They are kept only in debug mode.
        self.arguments: object = None
        #: Whether it is a tool's, or inside one. What is said there is no answer to the caller.
        self.is_private = is_private
        self._turn = turn
        self._answer = turn.open_artifact()
        self._thoughts: ArtifactWriter = turn.open_artifact("thoughts")
        self._unsent = ""

    def say(self, text: str) -> None:
        self.send_thoughts()
        self._answer.write(text)
        self.texts.append(text)

    def unsay(self) -> None:
        self._answer._withdraw()
        self._answer = self._turn.open_artifact()
        self.texts.clear()

    def think(self, text: str) -> None:
        self._unsent += text
        if len(self._unsent) >= _THOUGHT_CHARACTERS:
            self.send_thoughts()

    def send_thoughts(self) -> None:
        if text := self._unsent:
            self._unsent = ""
            self._thoughts.write(Part(text=text, metadata={THOUGHT: True}))


class FrameworkStep(OwnStep):
    """A step that is known by a key, and raises its function's own exception in every run."""

    def __init__(
        self,
        turn: Turn,
        name: str,
        key: object,
        function: Callable[[], Awaitable[Any]],
        retry_if: Callable[[Exception], bool] | None,
        blank: Callable[[], Contribution],
    ) -> None:
        super().__init__(turn._attempt, name, function, retries=_RETRIES if retry_if else 0)
        #: That of its latest try.
        self.work: Work | None = None
        self._key = key
        self._retry_if = retry_if
        self._blank = blank

    @property
    def skipped_changes(self) -> Changes:
        """What an earlier run's call did to the context, if this one has only its record."""
        is_skipped = self.work is None and hasattr(self, "call")
        changes: Changes = self.call.record.detail.get("context", {}) if is_skipped else {}
        return changes

    def _inputs(self) -> Inputs:
        return {"its key": digest_of(self._key)}

    def _is_worth_a_retry(self, error: Exception) -> bool:
        return bool(self._retry_if and self._retry_if(error))

    def _backoff(self) -> float:
        asked = errors.retry_after(self._error) if self._error else 0
        return max(super()._backoff(), min(asked, _LONGEST_RETRY_AFTER))

    def _record_effects(self) -> None:
        record, work = self.call.record, self.work
        if record.error and self._error:
            masked = self._attempt.envelope.secrets.masked
            record.error["exception"] = errors.flatten(self._error, masked)
        if work and work.arguments is not None:
            record.detail[ARGUMENTS] = json.dumps(work.arguments, default=repr, skipkeys=True)
        if work and work.changed_context:
            record.detail["context"] = work.changed_context
        if work and (work.items or work.texts or work.input_tokens or work.output_tokens):
            part = self._blank()
            part.input_tokens, part.output_tokens = work.input_tokens, work.output_tokens
            if not (record.error or record.cut):
                part.items, part.is_whole = work.items, work.is_whole
                part.said = digest("".join(work.texts)) if work.texts else ""
            record.detail[CONTRIBUTION] = msgspec.structs.asdict(part)
        super()._record_effects()

    def _result(self) -> Any:
        if (work := self.work) and (work.input_tokens or work.output_tokens):
            agent = self._attempt.claim.row.scope.agent
            self._attempt.log.events.tokens_used(agent, work.input_tokens, work.output_tokens)
        try:
            return super()._result()
        except StepFailed:
            error = self._error or errors.rebuild((self.call.record.error or {})["exception"])
        vars(error).setdefault(FAILED_STEP, self._name)
        raise error
