"""A Redis server: the connections to it, its errors and its settings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Final
from urllib.parse import urlencode

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..address import Address
from ..base import StoreError, bad_option

logger = logging.getLogger("a2a_flask")

_CONNECTIONS: Final = 16
_DURABLE: Final = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


class Server:
    def __init__(self, address: Address, options: dict[str, str]) -> None:
        self._address = address
        self._options = options
        self._closed = False

    @contextmanager
    def use(self) -> Iterator[Any]:
        """The client, with its errors raised as ``StoreError``."""
        try:
            yield self._client
        except redis.RedisError as error:
            # redis-py quotes a pipeline's failed command, arguments and all, before this phrase.
            cause = str(error).rpartition("caused error: ")[2][:300]
            raise StoreError(f"{type(error).__name__}: {cause}") from None
        except Exception:
            # redis-py raises all sorts when a connection is closed under a reader.
            if self._closed:
                raise StoreError("The store is closed.") from None
            raise

    def register(self, script: str) -> Any:
        return self._client.register_script(script)

    def close(self) -> None:
        self._closed = True
        if "_client" in vars(self):
            self._client.connection_pool.disconnect()

    def warn_of_loss(self) -> None:
        needed = ", ".join(f"{name} {value}" for name, value in _DURABLE.items())
        try:
            actual = self._client.config_get(*_DURABLE)
        except redis.ResponseError:
            logger.warning("Redis hides its settings. Tasks can be lost unless it has: %s", needed)
            return
        wrong = [
            f"{name} {value}"
            for name, value in actual.items()
            # A volatile policy evicts only keys that expire, and none of ours does.
            if value != _DURABLE[name] and not value.startswith("volatile-")
        ]
        if wrong:
            logger.warning(
                "Redis can lose tasks: it has %s. It needs: %s", ", ".join(sorted(wrong)), needed
            )

    @cached_property
    def _client(self) -> Any:
        address = self._address
        pool_class: Any = redis.BlockingConnectionPool
        # A URL that the app shares may ask for text, but the store reads bytes.
        options = {name: v for name, v in self._options.items() if name != "decode_responses"}
        # redis-py knows the types of its options. Those of a URL override the keywords.
        url = f"{'rediss' if address.tls else 'redis'}://?{urlencode(options)}"
        try:
            pool = pool_class.from_url(
                url,
                max_connections=_CONNECTIONS,
                timeout=10,
                host=address.host or "localhost",
                port=address.port or 6379,
                db=int(address.database or 0),
                username=address.user,
                password=address.password,
                protocol=2,
                socket_connect_timeout=5,
                socket_timeout=30,
                # A commit repeated behind the writer's back would look refused, though applied.
                retry=Retry(NoBackoff(), 0),
            )
            # This checks the options' names, and does not connect.
            pool.connection_class(**pool.connection_kwargs)
        except (TypeError, ValueError) as error:
            raise bad_option(error) from None
        return redis.Redis(connection_pool=pool)
