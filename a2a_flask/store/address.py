"""A database URL, taken apart. No message here repeats any of it that could be a password."""

import re
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import unquote, urlsplit

from ..extras import require
from .options import read_options

_KINDS: Final = {
    "sqlite": "sqlite",
    "memory": "memory",
    "mysql": "mysql",
    "mariadb": "mysql",
    "postgresql": "postgres",
    "postgres": "postgres",
    "redis": "redis",
    "rediss": "redis",
    "valkey": "redis",
    "valkeys": "redis",
}
_DRIVERS: Final = {"mysql": "pymysql", "postgres": "psycopg", "redis": "redis"}


@dataclass(frozen=True)
class Address:
    kind: str
    #: The file, the database's name or Redis's database number.
    database: str = ""
    #: PostgreSQL may have several, with commas between. Their ports are then an option.
    host: str | None = None
    port: int | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False
    options: dict[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        """Where it is, without the user, the password or the options."""
        server = f"{self.host or ''}{f':{self.port}' if self.port else ''}"
        return f"{self.kind}://{server}/{self.database}"

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Raises ``ValueError`` for a bad URL and ``ImportError`` for a missing driver."""
        scheme, separator, rest = url.strip().partition("://")
        # SQLAlchemy's URLs name a driver after the plus; people will reuse them.
        scheme = scheme.lower().partition("+")[0]
        if not separator or scheme not in _KINDS:
            raise ValueError(f"must start with one of {', '.join(f'{s}://' for s in _KINDS)}")
        kind = _KINDS[scheme]
        if kind == "memory" or (kind == "sqlite" and rest in ("", "/:memory:")):
            return cls("memory")
        if kind == "sqlite":
            if not rest.startswith("/") or rest == "/":
                raise ValueError("must be sqlite:///relative.db or sqlite:////absolute/path.db")
            if "?" in rest:
                raise ValueError("takes no options after a SQLite file's name")
            return cls(kind, rest[1:])
        require(kind, _DRIVERS[kind])
        return cls._parse_server(kind, f"//{rest}", tls=scheme in ("rediss", "valkeys"))

    @classmethod
    def _parse_server(cls, kind: str, rest: str, *, tls: bool) -> "Address":
        unescaped = "has a bad host or port; percent-encode any / ? # [ or ] in its password"
        try:
            # urlsplit takes one host, so it is given each of them by itself.
            before, hosts, after = re.split(r"^(//(?:[^/?#]*@)?)([^/?#]*)", rest)[1:]
            servers = [urlsplit(f"{before}{host}{after}") for host in hosts.split(",")]
            parts, ports = servers[0], [server.port for server in servers]
        except ValueError:
            raise ValueError(unescaped) from None
        # What looks like the host may be the start of a password that was cut short.
        if parts.fragment or "@" in parts.path or ("@" in rest and "@" not in parts.netloc):
            raise ValueError(unescaped)
        database = unquote(parts.path.lstrip("/"))
        if kind == "redis" and database and not database.isdecimal():
            raise ValueError("must end in a database number, as in redis://host/0")
        if kind != "redis" and not database:
            raise ValueError("must end in the name of a database")
        host, user, password = (
            unquote(text) if text else None
            for text in (
                ",".join(s.hostname or "" for s in servers),
                parts.username,
                parts.password,
            )
        )
        port, options = ports[0], read_options(kind, parts.query)
        if len(servers) > 1:
            if kind != "postgres":
                raise ValueError("must name one host: only PostgreSQL takes several")
            port, options = None, {"port": ",".join(str(p or "") for p in ports), **options}
        tls = options.pop("ssl", False) or tls
        if kind == "redis" and not tls and (names := [n for n in options if n.startswith("ssl_")]):
            raise ValueError(f"has the option {names[0]!r}, so it must start with rediss://")
        return cls(kind, database, host, port, user, password, tls, options)
