"""To be written."""

from typing import Any

from .run import Run


async def drive(agent: Any, run: Run) -> object:
    raise NotImplementedError
