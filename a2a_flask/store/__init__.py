"""Storage: one interface, with an implementation on peewee and another on Redis."""

from .address import Address
from .base import Store


def open_store(address: Address, lease: float, *, migrate: bool = True) -> Store:
    """A store that connects, and checks or migrates its format, at its first use.

    The drivers are imported only now: some decide at import whether to cooperate with gevent.
    """
    if address.kind == "redis":
        from .redis.store import RedisStore

        return RedisStore(address, migrate=migrate)
    from .sql.store import SqlStore

    return SqlStore(address, lease, migrate=migrate)
