"""What the store asks of a Redis server: its version, settings and limits.

Managed servers and ACLs often deny ``CONFIG`` and ``INFO``, so nothing here depends on either.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Final

from redis.exceptions import ResponseError

from ..base import StoreRefusedError, UnfitError, require_version

logger = logging.getLogger("a2a_flask")

LOWEST_VERSION: Final = (7, 0)
_DURABLE: Final = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
#: No limit on a value's size can be set lower.
_ALWAYS_FITS: Final = 1024 * 1024 - 2
_STREAM_ENTRY_BYTES: Final = 2**30 - 16


def check_version(client: Any) -> None:
    version = _info(client, "server").get("redis_version")
    if version is None:
        with suppress(ResponseError):
            hello = client.execute_command("HELLO", 2)  # which no ACL can deny
            version = hello[hello.index(b"version") + 1].decode()
    if version is not None:
        require_version("Redis", str(version), LOWEST_VERSION)


def refuse_loss(client: Any) -> None:
    """Raise if the server is seen to have settings that lose tasks, and warn if it hides them."""
    actual = _settings(client, *_DURABLE)
    # Most hosts that deny CONFIG still answer INFO.
    if _info(client, "persistence").get("aof_enabled") == 0:
        actual["appendonly"] = "no"
    if policy := _info(client, "memory").get("maxmemory_policy"):
        actual["maxmemory-policy"] = policy
    needed = ", ".join(f"{name} {value}" for name, value in _DURABLE.items())
    wrong = [
        f"{name} {value}"
        for name, value in actual.items()
        # A volatile policy evicts only keys that expire, and none of ours does.
        if value != _DURABLE[name] and not value.startswith("volatile-")
    ]
    if wrong:
        raise UnfitError(
            f"Redis can lose tasks: it has {', '.join(sorted(wrong))}. Give it {needed}, or add "
            "the option accept_loss=true to the database's URL."
        )
    if len(actual) < len(_DURABLE):
        logger.warning("Redis hides its settings. Tasks can be lost unless it has: %s", needed)


def refuse_oversize(client: Any, values: Sequence[str | bytes], any_string_key: str) -> None:
    """Raise if Redis can never take these values in one write. It would only hang up on them."""
    sizes = list(map(len, values))
    largest, total = max(sizes), sum(sizes)
    if total <= _ALWAYS_FITS:
        return
    settings = _settings(client, "proto-max-bulk-len", "client-query-buffer-limit")
    limits = {name: int(value) for name, value in settings.items()}
    limits["limit on an entry of a stream"] = _STREAM_ENTRY_BYTES
    for name, limit in limits.items():
        # The query buffer also holds the end of the line.
        if largest + 2 * (name == "client-query-buffer-limit") > limit:
            raise _too_large(largest, f"{name} of {limit:,} bytes")
    if "proto-max-bulk-len" not in limits and not _may_be_a_string(client, any_string_key, largest):
        raise _too_large(largest, "proto-max-bulk-len")
    memory = _info(client, "memory")
    most = memory.get("maxmemory")
    # Anything smaller waits for room, as all writes to a full server do.
    if most and total > max(most - memory["used_memory"], most // 2):
        raise _too_large(total, f"maxmemory of {most:,} bytes")


def _too_large(size: int, limit: str) -> StoreRefusedError:
    return StoreRefusedError(f"A write of {size:,} bytes is too large for Redis's {limit}.")


def _may_be_a_string(client: Any, key: str, size: int) -> bool:
    """Redis refuses to read a bit beyond the longest string that it allows."""
    try:
        client.getbit(key, size * 8 - 1)
    except ResponseError as error:
        return "out of range" not in str(error)
    return True


def _settings(client: Any, *names: str) -> dict[str, str]:
    with suppress(ResponseError):
        return {name: v for name, v in client.config_get(*names).items() if name in names}
    return {}


def _info(client: Any, section: str) -> dict[str, Any]:
    with suppress(ResponseError):
        return dict(client.info(section))
    return {}
