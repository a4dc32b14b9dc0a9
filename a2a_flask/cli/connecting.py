"""The URL and the options that every command has, as a ``Client``."""

import math
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, Final
from urllib.parse import parse_qsl, urlencode, urlsplit

import click

from ..client.client import Client
from ..client.credentials import without_credentials
from ..client.oauth import ClientCredentials
from ..protocol import operations as op
from .inputs import read_json

_BINDINGS: Final[dict[str, Any]] = {"jsonrpc": op.JSONRPC, "rest": op.REST, "grpc": op.GRPC}
_HEADER: Final = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*)", re.ASCII)
_WEEK: Final = 7 * 24 * 3600


class _Header(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return [line for line in rv.splitlines() if line.strip()]

    def convert(self, value: str, param: Any, ctx: Any) -> Any:
        # The value may be a secret, so the error does not quote it.
        if not (match := _HEADER.fullmatch(value.strip())):
            self.fail("write it as 'Name: value', in ASCII.", param, ctx)
        return match[1], match[2]


def _a_number(ctx: click.Context, param: click.Parameter, seconds: float) -> float:
    if math.isnan(seconds):
        raise click.BadParameter("nan is not a number of seconds.")
    return seconds


def _keys(ctx: click.Context, param: click.Parameter, path: str | None) -> list[Any] | None:
    if path is None:
        return None
    document = read_json(f"@{path}")
    keys = document.get("keys", [document]) if isinstance(document, dict) else None
    if not (keys and isinstance(keys, list) and all(isinstance(key, dict) for key in keys)):
        raise click.BadParameter("the file must hold a JSON Web Key, or a set of them.")
    return keys


def _oauth(url: str | None, client: str | None, scopes: list[str]) -> ClientCredentials | None:
    if not (url or client):
        return None
    client_id, _, secret = (client or "").partition(":")
    if not (url and client_id and secret):
        raise click.UsageError("Give both --oauth-url URL and --oauth-client ID:SECRET.")
    return ClientCredentials(url, client_id, secret, scopes=scopes)


def _options() -> list[click.Option]:
    def option(*names: str, envvar: str | None = None, **settings: Any) -> click.Option:
        return click.Option(names, envvar=envvar, show_envvar=bool(envvar), **settings)

    return [
        option(
            "--token",
            envvar="A2A_TOKEN",
            help="A credential, put where the card says. For Basic, USER:PASSWORD.",
        ),
        option(
            "--oauth-url",
            envvar="A2A_OAUTH_URL",
            metavar="URL",
            help="Get tokens from this OAuth token endpoint, with --oauth-client.",
        ),
        option(
            "--oauth-client",
            envvar="A2A_OAUTH_CLIENT",
            metavar="ID:SECRET",
            help="The OAuth client's id and secret.",
        ),
        option(
            "--oauth-scope",
            "oauth_scopes",
            envvar="A2A_OAUTH_SCOPES",
            metavar="SCOPE",
            multiple=True,
            help="A scope to ask for. Repeatable; in the variable, separated by spaces.",
        ),
        option(
            "-H",
            "--header",
            "headers",
            envvar="A2A_HEADERS",
            type=_Header(),
            metavar="'NAME: VALUE'",
            multiple=True,
            help="A header for every request. Repeatable; in the variable, one to a line.",
        ),
        option(
            "--trust-origin",
            "trusted_origins",
            envvar="A2A_TRUST_ORIGINS",
            metavar="URL",
            multiple=True,
            help="Another origin to which the card may point your credentials. Repeatable; in the "
            "variable, separated by spaces.",
        ),
        option(
            "--trust-keys",
            "trusted_keys",
            metavar="FILE",
            callback=_keys,
            help="Public JSON Web Keys, one of which must have signed the card.",
        ),
        option(
            "--extension",
            "extensions",
            metavar="URI",
            multiple=True,
            help="An extension to ask for. Repeatable.",
        ),
        option(
            "--binding",
            type=click.Choice(list(_BINDINGS), case_sensitive=False),
            help="Use this binding rather than the card's first.",
        ),
        option("--endpoint", metavar="URL", help="Send calls here, whatever the card says."),
        option(
            "--protocol-version",
            type=click.Choice([op.VERSION, op.LEGACY_VERSION]),
            help="Speak this version, whatever the card says.",
        ),
        option(
            "--timeout",
            type=click.FloatRange(0, _WEEK, min_open=True),
            callback=_a_number,
            metavar="SECONDS",
            default=600,
            help="How long the agent may be silent; by default 600.",
        ),
        option(
            "--retry-for",
            type=click.FloatRange(0, _WEEK),
            callback=_a_number,
            metavar="SECONDS",
            default=90,
            help="How long to try again after a passing failure; by default 90.",
        ),
    ]


def named_url() -> str:
    """The running command's URL, for advice: with its tenant, but without any credential."""
    parts = urlsplit(without_credentials(click.get_current_context().params["url"])[0])
    kept = [(name, value) for name, value in parse_qsl(parts.query) if name == "tenant"]
    return parts._replace(query=urlencode(kept)).geturl()


def agent_command(function: Callable[..., object]) -> click.Command:
    """A command whose first argument is an agent's URL. The function gets a client for it."""

    options = _options()

    @wraps(function)
    def connected(url: str, **given: Any) -> object:
        settings = {str(option.name): given.pop(str(option.name)) for option in options}
        settings["headers"] = dict(settings["headers"])
        settings["binding"] = _BINDINGS.get(settings["binding"])
        settings["auth"] = _oauth(
            *(settings.pop(f"oauth_{n}") for n in ("url", "client", "scopes"))
        )
        with Client(url, streaming=not given.get("no_stream"), **settings) as client:
            return function(client, **given)

    command = click.command(function.__name__.rstrip("_"))(connected)
    command.params = [click.Argument(["url"]), *command.params, *options]
    return command
