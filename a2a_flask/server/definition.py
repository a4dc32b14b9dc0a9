"""All that an author has declared about an agent. It holds no app's state."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..protocol.card import AgentCard
from ..skills.routing import Router
from ..turn.incoming import Incoming
from .auth import Authenticator


@dataclass(eq=False)
class Definition:
    """What the server reads of an ``Agent``, whose own methods are for its author."""

    id: str
    #: Without the addresses and capabilities, which depend on the app.
    card: AgentCard
    #: Empty if any media type is let through.
    enforced_input_modes: list[str]
    router: Router = field(default_factory=Router)
    #: The author gave the id, so it does not follow the name.
    has_own_id: bool = False
    before_message: list[Callable[[Incoming], object]] = field(default_factory=list)
    before_task: list[Callable[[Incoming], object]] = field(default_factory=list)
    authenticators: list[Authenticator] = field(default_factory=list)
    extended_card: Callable[[AgentCard, str], AgentCard | None] | None = None
    methods: dict[str, Callable[[Any, str | None], object]] = field(default_factory=dict)
