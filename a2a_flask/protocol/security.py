"""The security schemes that a card can declare."""

from dataclasses import dataclass, field
from typing import TypeAlias

from .messages import ALWAYS, ONE_OF, REQUIRED


@dataclass(kw_only=True, slots=True)
class AuthorizationCodeOAuthFlow:
    """OAuth 2.0's authorization code flow."""

    authorization_url: str = field(default="", metadata=ALWAYS)
    token_url: str = field(default="", metadata=ALWAYS)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=dict, metadata=ALWAYS)
    pkce_required: bool = False


@dataclass(kw_only=True, slots=True)
class ClientCredentialsOAuthFlow:
    """OAuth 2.0's client credentials flow."""

    token_url: str = field(default="", metadata=ALWAYS)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=dict, metadata=ALWAYS)


@dataclass(kw_only=True, slots=True)
class ImplicitOAuthFlow:
    """OAuth 2.0's implicit flow, which the protocol deprecates."""

    authorization_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True, slots=True)
class PasswordOAuthFlow:
    """OAuth 2.0's password flow, which the protocol deprecates."""

    token_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True, slots=True)
class DeviceCodeOAuthFlow:
    """The device code flow of RFC 8628."""

    device_authorization_url: str = field(default="", metadata=ALWAYS)
    token_url: str = field(default="", metadata=ALWAYS)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=dict, metadata=ALWAYS)


@dataclass(kw_only=True, slots=True)
class OAuthFlows:
    """Exactly one OAuth flow."""

    authorization_code: AuthorizationCodeOAuthFlow | None = field(default=None, metadata=ONE_OF)
    client_credentials: ClientCredentialsOAuthFlow | None = field(default=None, metadata=ONE_OF)
    implicit: ImplicitOAuthFlow | None = field(default=None, metadata=ONE_OF)
    password: PasswordOAuthFlow | None = field(default=None, metadata=ONE_OF)
    device_code: DeviceCodeOAuthFlow | None = field(default=None, metadata=ONE_OF)


@dataclass(kw_only=True, slots=True)
class APIKeySecurityScheme:
    """A key in a ``header``, ``query`` parameter or ``cookie``."""

    description: str = ""
    location: str = field(metadata=REQUIRED)
    name: str = field(metadata=REQUIRED)


@dataclass(kw_only=True, slots=True)
class HTTPAuthSecurityScheme:
    """A scheme of the ``Authorization`` header, such as Bearer or Basic."""

    description: str = ""
    scheme: str = field(metadata=REQUIRED)
    bearer_format: str = ""


@dataclass(kw_only=True, slots=True)
class OAuth2SecurityScheme:
    """A bearer token obtained through OAuth 2.0."""

    description: str = ""
    flows: OAuthFlows = field(metadata=REQUIRED)
    oauth2_metadata_url: str = ""


@dataclass(kw_only=True, slots=True)
class OpenIdConnectSecurityScheme:
    """A bearer token obtained through OpenID Connect."""

    description: str = ""
    open_id_connect_url: str = field(metadata=REQUIRED)


@dataclass(kw_only=True, slots=True)
class MutualTlsSecurityScheme:
    """A TLS client certificate."""

    description: str = ""


Scheme: TypeAlias = (
    APIKeySecurityScheme
    | HTTPAuthSecurityScheme
    | OAuth2SecurityScheme
    | OpenIdConnectSecurityScheme
    | MutualTlsSecurityScheme
)

_SCHEME_FIELDS = {
    APIKeySecurityScheme: "api_key_security_scheme",
    HTTPAuthSecurityScheme: "http_auth_security_scheme",
    OAuth2SecurityScheme: "oauth2_security_scheme",
    OpenIdConnectSecurityScheme: "open_id_connect_security_scheme",
    MutualTlsSecurityScheme: "mtls_security_scheme",
}


@dataclass(kw_only=True, slots=True)
class SecurityScheme:
    """The wrapper in which a card lists exactly one scheme."""

    api_key_security_scheme: APIKeySecurityScheme | None = field(default=None, metadata=ONE_OF)
    http_auth_security_scheme: HTTPAuthSecurityScheme | None = field(default=None, metadata=ONE_OF)
    oauth2_security_scheme: OAuth2SecurityScheme | None = field(default=None, metadata=ONE_OF)
    open_id_connect_security_scheme: OpenIdConnectSecurityScheme | None = field(
        default=None, metadata=ONE_OF
    )
    mtls_security_scheme: MutualTlsSecurityScheme | None = field(default=None, metadata=ONE_OF)

    @classmethod
    def of(cls, scheme: Scheme) -> "SecurityScheme":
        """Wrap a scheme."""
        wrapper = cls()
        setattr(wrapper, _SCHEME_FIELDS[type(scheme)], scheme)
        return wrapper

    @property
    def scheme(self) -> Scheme:
        """Whichever field is set."""
        for name in _SCHEME_FIELDS.values():
            scheme: Scheme | None = getattr(self, name)
            if scheme is not None:
                return scheme
        raise ValueError("This SecurityScheme holds no scheme.")


@dataclass(kw_only=True, slots=True)
class StringList:
    """The scopes that one scheme must grant."""

    # Spelled with a string because the field's own name hides the builtin.
    list: "_Strings" = field(default_factory=list)


_Strings: TypeAlias = list[str]


@dataclass(kw_only=True, slots=True)
class SecurityRequirement:
    """Schemes, by name, that together admit a caller."""

    schemes: dict[str, StringList] = field(default_factory=dict)
