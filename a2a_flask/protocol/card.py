"""The Agent Card: what an agent says about itself."""

from dataclasses import dataclass, field
from typing import Final

from .messages import ALWAYS, REQUIRED, Metadata
from .security import SecurityRequirement, SecurityScheme

CARD_PATH: Final = "/.well-known/agent-card.json"

IDEMPOTENCY_EXTENSION: Final = "urn:a2a-flask:idempotency-key:v1"
RESUME_EXTENSION: Final = "urn:a2a-flask:resume:v1"


@dataclass(kw_only=True, slots=True)
class AgentInterface:
    """An address of the agent, with the binding and protocol version spoken there."""

    url: str = field(metadata=REQUIRED)
    protocol_binding: str = field(default="", metadata=ALWAYS)
    tenant: str = ""
    protocol_version: str = field(default="", metadata=ALWAYS)


@dataclass(kw_only=True, slots=True)
class AgentProvider:
    """Who runs the agent."""

    url: str = field(default="", metadata=ALWAYS)
    organization: str = field(default="", metadata=ALWAYS)


@dataclass(kw_only=True, slots=True)
class AgentExtension:
    """A protocol extension that the agent supports, or with ``required`` insists on."""

    uri: str = ""
    description: str = ""
    required: bool = False
    params: Metadata | None = None


@dataclass(kw_only=True, slots=True)
class AgentCapabilities:
    """The optional parts of the protocol that the agent offers."""

    streaming: bool | None = None
    push_notifications: bool | None = None
    extensions: list[AgentExtension] = field(default_factory=list)
    extended_agent_card: bool | None = None


@dataclass(kw_only=True, slots=True)
class AgentSkill:
    """Something the agent is good at. Callers choose agents by their skills."""

    id: str = field(metadata=REQUIRED)
    name: str = field(default="", metadata=ALWAYS)
    description: str = field(default="", metadata=ALWAYS)
    tags: list[str] = field(default_factory=list, metadata=ALWAYS)
    examples: list[str] = field(default_factory=list)
    input_modes: list[str] = field(default_factory=list)
    output_modes: list[str] = field(default_factory=list)
    security_requirements: list[SecurityRequirement] = field(default_factory=list)


@dataclass(kw_only=True, slots=True)
class AgentCardSignature:
    """A JSON Web Signature over the card, without its payload."""

    protected: str = field(metadata=REQUIRED)
    signature: str = field(metadata=REQUIRED)
    header: Metadata | None = None


@dataclass(kw_only=True, slots=True)
class AgentCard:
    """An agent's name, addresses, skills and security requirements."""

    name: str = field(metadata=REQUIRED)
    description: str = field(default="", metadata=ALWAYS)
    supported_interfaces: list[AgentInterface] = field(default_factory=list, metadata=ALWAYS)
    provider: AgentProvider | None = None
    version: str = field(default="", metadata=ALWAYS)
    documentation_url: str | None = None
    capabilities: AgentCapabilities = field(default_factory=AgentCapabilities, metadata=ALWAYS)
    security_schemes: dict[str, SecurityScheme] = field(default_factory=dict)
    security_requirements: list[SecurityRequirement] = field(default_factory=list)
    default_input_modes: list[str] = field(default_factory=list, metadata=ALWAYS)
    default_output_modes: list[str] = field(default_factory=list, metadata=ALWAYS)
    skills: list[AgentSkill] = field(default_factory=list, metadata=ALWAYS)
    signatures: list[AgentCardSignature] = field(default_factory=list)
    icon_url: str | None = None

    def supports(self, extension_uri: str) -> bool:
        """Whether the card lists an extension."""
        return any(extension.uri == extension_uri for extension in self.capabilities.extensions)


def mode_covers(mode: str, media_type: str) -> bool:
    """Whether a card's mode, such as ``image/*``, admits a media type."""
    mode, media_type = (name.partition(";")[0].strip().lower() for name in (mode, media_type))
    family, _, member = mode.partition("/")
    # Many cards say just "text" for text/*.
    return mode == media_type or (member in ("", "*") and family in ("*", media_type.split("/")[0]))
