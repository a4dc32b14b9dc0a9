"""The object that an author declares an agent on."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, get_args, overload

from flask import Blueprint

from ..hosting.forks import expect_forks
from ..protocol.card import AgentCard, AgentExtension, AgentProvider, AgentSkill
from ..protocol.operations import BY_LEGACY_NAME, BY_NAME
from ..protocol.security import Scheme, SecurityScheme
from ..skills.routing import DEFAULTS, Handler, Overlap, Router
from ..skills.skill import Skill
from ..turn.incoming import Incoming
from ..turn.turn import Turn
from .agent_tasks import AgentTasks
from .auth import Authenticator
from .card import as_texts, describe, publish, skill_of
from .definition import Definition
from .routes import make_blueprint

HandlerT = TypeVar("HandlerT", bound=Callable[[Turn], object])
BeforeT = TypeVar("BeforeT", bound=Callable[[Incoming], object])
AuthT = TypeVar("AuthT", bound=Callable[[Any], object])
CardT = TypeVar("CardT", bound=Callable[[AgentCard, str], AgentCard | None])
MethodT = TypeVar("MethodT", bound=Callable[[Any, str | None], object])
FunctionT = TypeVar("FunctionT", bound=Callable[..., object])


class Agent:
    """An A2A agent. Give it a handler or skills, and register its ``blueprint`` on a Flask app.

    :param name: Its name on the card.
    :param description: What it does, for the people and agents that choose among agents.
    :param id: What its tasks are stored under; by default the name. Set it to the old name
        when you rename an agent.
    :param version: The agent's own version.
    :param skills: The handler's skills, for the card. With none, and no ``@agent.skill``, the card
        has one made of the name and description.
    :param input_modes: The media types it takes, such as ``image/*``. If given, they are enforced.
    :param output_modes: The media types it answers in.
    :param extensions: The protocol extensions it supports. Required ones are enforced.
    """

    def __init__(
        self,
        name: str,
        description: str,
        *,
        id: str | None = None,
        version: str = "1.0.0",
        skills: Iterable[AgentSkill | Mapping[str, Any]] = (),
        input_modes: Iterable[str] = (),
        output_modes: Iterable[str] = (),
        extensions: Iterable[AgentExtension] = (),
        provider: AgentProvider | None = None,
        documentation_url: str | None = None,
        icon_url: str | None = None,
    ) -> None:
        declared_inputs, skills = _names(input_modes), list(skills)
        card = describe(
            AgentCard(
                name=name,
                description=description,
                version=version,
                provider=provider,
                documentation_url=documentation_url,
                icon_url=icon_url,
                default_input_modes=declared_inputs,
                default_output_modes=_names(output_modes),
            ),
            skills,
            extensions,
        )
        skill_inputs = [mode for skill in card.skills for mode in skill.input_modes]
        enforced = declared_inputs + skill_inputs if declared_inputs else []
        router = Router(listed=[skill.id for skill in card.skills] if skills else [])
        self._definition = Definition(id or name, card, enforced, router, has_own_id=bool(id))
        #: An ordinary blueprint: ``url_prefix``, ``before_request`` and rate limiters all work.
        self.blueprint: Blueprint = make_blueprint(self._definition)
        #: Every caller's tasks, for the app's own views and scripts: submit, wake, cancel and more.
        self.tasks = AgentTasks(self._definition)
        expect_forks()

    def __repr__(self) -> str:
        return f"<Agent {self._definition.card.name!r}>"

    @overload
    def handler(self, function: HandlerT, /) -> HandlerT: ...

    @overload
    def handler(
        self,
        /,
        *,
        retries: int | None = None,
        queue: str | None = None,
        overlap: Overlap | None = None,
        concurrency: int | None = None,
    ) -> Callable[[HandlerT], HandlerT]: ...

    def handler(
        self,
        function: HandlerT | None = None,
        /,
        *,
        retries: int | None = None,
        queue: str | None = None,
        overlap: Overlap | None = None,
        concurrency: int | None = None,
    ) -> HandlerT | Callable[[HandlerT], HandlerT]:
        """Declare the function that is run, with a ``Turn``, for each incoming message.

        It may be a plain function, a generator, a coroutine function or an async generator.

        :param retries: How often a turn is run again after its process died. Side effects since
            its last step then happen twice. An exception is never retried.
            By default 0, and 3 for a framework's agent.
        :param queue: The Celery queue for its turns, with ``A2A_RUNNER = "celery"``.
        :param overlap: What a new task does while another of its caller and context is submitted
            or working: run beside it, ``"queue"``, be rejected, or ``"cancel"`` the other.
            By default ``"allow"``, and ``"queue"`` for a framework's agent.
        :param concurrency: How many of its turns may run at once, over all processes.
        """
        _check(retries, overlap, concurrency)

        def declare(function: HandlerT) -> HandlerT:
            if self._definition.router.general:
                raise ValueError(f"{self!r} already has a handler.")
            self._definition.router.general = _declared(
                _callable(function), retries, queue, overlap, concurrency
            )
            return function

        return declare if function is None else declare(function)

    @overload
    def skill(self, function: HandlerT, /) -> HandlerT: ...

    @overload
    def skill(
        self,
        /,
        *,
        input: object = None,
        output: object = None,
        id: str = "",
        name: str = "",
        description: str = "",
        tags: Iterable[str] = (),
        examples: Iterable[str | Mapping[str, Any]] = (),
        retries: int | None = None,
        queue: str | None = None,
        overlap: Overlap | None = None,
        concurrency: int | None = None,
        public: bool = True,
    ) -> Callable[[FunctionT], FunctionT]: ...

    def skill(
        self,
        function: Callable[..., object] | None = None,
        /,
        *,
        input: object = None,
        output: object = None,
        id: str = "",
        name: str = "",
        description: str = "",
        tags: Iterable[str] = (),
        examples: Iterable[str | Mapping[str, Any]] = (),
        retries: int | None = None,
        queue: str | None = None,
        overlap: Overlap | None = None,
        concurrency: int | None = None,
        public: bool = True,
    ) -> Callable[..., object]:
        """Declare a skill: a handler for the messages that name it, or whose data fits it.

        :param input: A marshmallow schema or a pydantic model. The function is then called with
            the turn and the loaded value. Input that does not fit is refused, and makes no task.
        :param output: The same for its result. One that does not fit fails the task.
        :param id: By default the function's name.
        :param description: By default the function's docstring.
        :param examples: For the card: requests as text, or as dicts that are shown as JSON.
        :param retries: As for ``handler``, and so are ``queue``, ``overlap`` and ``concurrency``.
        :param public: If false, it is not on the card, and only ``turn.spawn`` and
            ``agent.tasks.submit`` reach it.
        """
        _check(retries, overlap, concurrency)
        agent = self._definition

        def declare(function: FunctionT) -> FunctionT:
            skill = skill_of(agent, _callable(function), id, input, output)
            entry = AgentSkill(
                id=skill.id,
                name=name,
                description=description or inspect.cleandoc(function.__doc__ or ""),
                tags=_names(tags),
                examples=as_texts(examples),
            )
            if public:
                publish(agent, skill, entry)
            skills = agent.router.skills if public else agent.router.private
            skills[skill.id] = _declared(function, retries, queue, overlap, concurrency, skill)
            return function

        return declare if function is None else declare(function)

    def before_message(self, function: BeforeT) -> BeforeT:
        """Run a function in the request, with an ``Incoming``, for every message.

        That includes a reply to a paused task, but not a repeat of an idempotency key. The
        function raises an ``A2AError`` to refuse the message, and returns nothing. What it puts
        in ``incoming.secrets`` or ``incoming.carried``, the handler finds on its ``turn``.
        """
        self._definition.before_message.append(_plain(function))
        return function

    def before_task(self, function: BeforeT) -> BeforeT:
        """Run a function in the request, with an ``Incoming``, before a new task is made.

        If it returns content, that is the answer, as a direct message. None goes on to the
        handler. An ``A2AError`` that it raises is the caller's error.
        """
        self._definition.before_task.append(_plain(function))
        return function

    def authenticate(
        self,
        scheme: Scheme | SecurityScheme,
        *,
        name: str | None = None,
        scopes: Iterable[str] = (),
        optional: bool = False,
    ) -> Callable[[AuthT], AuthT]:
        """Require a credential. The function maps it to a caller's id, or to None for 401.

        This one declaration enforces the scheme, puts it on the card and keeps each caller's
        tasks apart. Several are alternatives. Raise ``ForbiddenError`` to answer 403.

        :param scheme: ``Bearer()``, ``ApiKey()``, ``Basic()`` or any scheme of the protocol.
        :param name: The scheme's name on the card.
        :param scopes: Scopes that a caller needs. The function then returns the pair of the id
            and the scopes that the credential grants.
        :param optional: Admit a request with no credential at all. The function is called with
            None, and returns None to leave the caller anonymous.
        """
        taken = [other.name for other in self._definition.authenticators]
        authenticator = Authenticator(scheme, name, taken, _names(scopes), optional)

        def declare(function: AuthT) -> AuthT:
            authenticator.identify = _plain(function)
            self._definition.authenticators.append(authenticator)
            return function

        return declare

    def extended_card(self, function: CardT) -> CardT:
        """Declare ``function(card, caller)``: an authenticated caller's card, or None for none.

        It gets a copy of the public card, which it may change and return.
        """
        self._definition.extended_card = _plain(function)
        self._definition.router.has_unlisted = True
        return function

    def method(self, name: str) -> Callable[[MethodT], MethodT]:
        """Declare a custom JSON-RPC method, ``function(params, caller)``, that returns JSON."""
        if not isinstance(name, str):
            raise TypeError('Name the method, as in @agent.method("Ping").')
        reserved = name in BY_NAME or name in BY_LEGACY_NAME or re.match(r"rpc\.|$", name)
        if reserved or name in self._definition.methods:
            raise ValueError(f"The method name {name!r} is taken.")

        def declare(function: MethodT) -> MethodT:
            self._definition.methods[name] = _plain(function)
            return function

        return declare


def _declared(
    function: Callable[..., object],
    retries: int | None,
    queue: str | None,
    overlap: Overlap | None,
    concurrency: int | None,
    skill: Skill | None = None,
) -> Handler:
    own = getattr(function, "__dict__", {}).get(DEFAULTS, {})
    retries = own.get("retries", 0) if retries is None else retries
    overlap = overlap or own.get("overlap", "allow")
    return Handler(function, retries, queue, overlap, concurrency, skill)


def _check(retries: int | None, overlap: Overlap | None, concurrency: int | None) -> None:
    if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
        raise ValueError("concurrency must be a whole number, one or more.")
    if retries is not None and (type(retries) is not int or retries < 0):
        raise ValueError("retries must be a whole number, zero or more.")
    if overlap not in (None, *get_args(Overlap)):
        raise ValueError("overlap must be 'allow', 'queue', 'reject' or 'cancel'.")


def _callable(function: FunctionT) -> FunctionT:
    if not callable(function):
        raise TypeError(f"Expected a function, not {type(function).__name__}.")
    return function


def _plain(function: FunctionT) -> FunctionT:
    for candidate in (_callable(function), type(function).__call__):
        if inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate):
            raise TypeError(
                f"{getattr(function, '__name__', function)} is async, and only a handler may be. "
                "This function runs in the request: write 'def' for 'async def'."
            )
    return function


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
