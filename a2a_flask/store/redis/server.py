"""A Redis server: the connections to it, its errors, and the running of scripts on it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Final, NamedTuple

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, ReadOnlyError
from redis.retry import Retry

from ..address import Address
from ..base import CONNECT_SECONDS, StoreError, bad_option

_CONNECTIONS: Final = 16
_BAD_OPTIONS: Final = ("DB index is out of range", "Client names cannot")
#: A URL that the app shares may set these, but the store reads bytes in RESP2, and never retries.
_NOT_FOR_THE_STORE: Final = ("decode_responses", "protocol", "retry_on_timeout")


class ScriptCall(NamedTuple):
    """What one run of a script is given."""

    #: Without the prefix.
    keys: list[str]
    arguments: Sequence[Any] = ()


class Server:
    """Lends out the client for one address, and replaces it when the primary has moved."""

    def __init__(self, address: Address, options: dict[str, Any], prefix: str) -> None:
        self._address = address
        self._options = options
        self._prefix = prefix
        self._closed = False
        self.client: Any = None

    @contextmanager
    def use(self) -> Iterator[Any]:
        """The client, with its errors raised as ``StoreError``."""
        client = self.client = self.client or self._new_client()
        try:
            yield client
        except redis.RedisError as error:
            if isinstance(error, ReadOnlyError) and client is self.client:
                # A failover has made this server a replica. Only new connections find the primary.
                self.client = None
            if str(error).startswith(_BAD_OPTIONS):
                raise bad_option(error, dict.fromkeys(["db", *self._options])) from None
            # redis-py quotes a pipeline's failed command, arguments and all, before this phrase.
            cause = str(error).rpartition("caused error: ")[2][:300]
            raise StoreError(f"{type(error).__name__}: {cause}") from None
        except Exception:
            # redis-py raises all sorts when a connection is closed under a reader.
            if self._closed:
                raise StoreError("The store is closed.") from None
            raise

    def run(self, client: Any, script: str, calls: Sequence[ScriptCall]) -> list[Any]:
        """Each call's reply, in one round trip unless a call lacks keys or Redis the script."""
        replies: list[Any] = [None] * len(calls)
        pending, prefix = list(enumerate(calls)), self._prefix
        command = ("EVALSHA", _sha(script))
        while pending:
            pipeline = client.pipeline(transaction=False)
            for _, (names, arguments) in pending:
                keys = [prefix + name for name in names]
                pipeline.execute_command(*command, len(keys), *keys, prefix, *arguments)
            sent, pending = pending, []
            for (index, call), reply in zip(sent, pipeline.execute(False), strict=True):
                if isinstance(reply, NoScriptError):
                    command = ("EVAL", script)
                    pending.append((index, call))
                elif isinstance(reply, bytes):
                    pending.append((index, call._replace(keys=call.keys + reply.decode().split())))
                elif isinstance(reply, Exception):
                    raise reply
                else:
                    replies[index] = reply
        return replies

    def close(self) -> None:
        self._closed = True
        if self.client:
            self.client.connection_pool.disconnect()

    def _new_client(self) -> Any:
        address = self._address
        options: dict[str, Any] = {
            "max_connections": _CONNECTIONS,
            "timeout": 10,
            "host": address.host or "localhost",
            "port": address.port or 6379,
            "db": int(address.database or 0),
            "username": address.user,
            "password": address.password,
            "protocol": 2,
            "socket_connect_timeout": CONNECT_SECONDS,
            "socket_timeout": 30,
            "redis_connect_func": _greet,
            # A commit repeated behind the writer's back would look refused, though applied.
            "retry": Retry(NoBackoff(), 0),
            **{name: v for name, v in self._options.items() if name not in _NOT_FOR_THE_STORE},
        }
        if address.tls:
            options["connection_class"] = redis.SSLConnection
            # Not redis-py's default before its version 6.
            options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
        pool_class: Any = redis.BlockingConnectionPool
        try:
            pool = pool_class(**options)
            # This checks the options' names, and does not connect.
            pool.connection_class(**pool.connection_kwargs)
        except (TypeError, ValueError) as error:
            raise bad_option(error, self._options) from None
        return redis.Redis(connection_pool=pool)


def _greet(connection: Any) -> None:
    """Log in, and have an answer, within the time for connecting: a proxy accepts for the dead."""
    patient = connection.socket_timeout
    connection.socket_timeout = min(patient, connection.socket_connect_timeout)
    connection._sock.settimeout(connection.socket_timeout)
    try:
        connection.on_connect()
        connection.send_command("PING")
        with suppress(redis.ResponseError):
            connection.read_response()
    finally:
        connection.socket_timeout = patient
    connection._sock.settimeout(patient)


@cache
def _sha(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
