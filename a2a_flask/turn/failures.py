"""A step's failure: the exception, what the journal keeps of it, and if the caller may see it."""

from typing import Any, Final

from ..log import notes
from ..protocol.errors import A2AError

_MAX_ERROR_CHARACTERS: Final = 2000


class StepFailed(Exception):
    """A step raised, and has no retries left. Every later run of the handler gets this again.

    Only in the run that called the step is the error itself there, as ``__cause__``.
    """

    def __init__(self, name: str, error_type: str = "Exception", message: str = "") -> None:
        super().__init__(name, error_type, message)
        #: The step's name, and the class name and text of what it raised.
        self.name = name
        self.error_type = error_type
        self.message = message

    def __str__(self) -> str:
        return f"Step {self.name!r} failed with {self.error_type}: {self.message}"


class StepFailedPublicly(StepFailed):
    """The step raised an ``A2AError``, whose text is for the caller."""


def is_public(error: BaseException) -> bool:
    return isinstance(error, StepFailedPublicly) or (isinstance(error, A2AError) and error.public)


def described(error: Exception, secrets: notes.Secrets) -> dict[str, Any]:
    """Return what the journal keeps of an error."""
    kind, text, public = type(error).__name__, str(error), is_public(error)
    if isinstance(error, StepFailed):
        kind = error.error_type
    if isinstance(error, StepFailed | A2AError):
        text = error.message
    text = secrets.masked(text).encode(errors="replace").decode()
    return {
        "error_type": kind,
        "message": text if public else text[:_MAX_ERROR_CHARACTERS],
        "public": public,
    }


def failure_of(name: str, error: dict[str, Any]) -> StepFailed:
    """The other way round."""
    failed = StepFailedPublicly if error["public"] else StepFailed
    return failed(name, error["error_type"], error["message"])
