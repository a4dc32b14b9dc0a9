"""Delivery: in order, at least once, from whichever process gets to a due webhook first."""

import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Final

from ..background import Loop
from ..hosting.concurrency import brief_lock, spawn
from ..log.drain import Drain
from ..protocol.errors import TaskNotFoundError
from ..protocol.messages import random_hex
from ..protocol.operations import A2A_JSON, DELIVERY_HEADER, LEGACY_VERSION, WEBHOOK_TOKEN_HEADER
from ..store import records
from ..store.base import Store, StoreError
from ..store.records import NEVER, Webhook
from .configs import SealedError, WebhookConfigs, erase_spent_secrets, is_spent
from .payloads import next_payload
from .post import post

logger = logging.getLogger("a2a_flask")


_AT_ONCE: Final = 200
_AT_ONCE_FOR_AN_ORIGIN: Final = 8
_AT_ONCE_IN_DOUBT: Final = 100
_RESERVED: Final = 50
#: With the origins in use, few enough to be named in one query.
_ORIGINS_REMEMBERED: Final = 300


class Shares:
    """The deliveries under way, by origin: a receiver's host and port.

    Origins that are not known to answer promptly have half of the places between them. When those
    are taken, one that has not been tried yet gets a single place, in which to prove itself.
    Prompt origins can turn slow, so the last places too go one to an origin.
    """

    def __init__(self) -> None:
        self._lock = brief_lock()
        self._active: set[tuple[str, str]] = set()
        self._load: Counter[str] = Counter()
        #: Whether an origin's last post was over promptly, the latest last.
        self._prompt: dict[str, bool] = {}

    @property
    def busy(self) -> bool:
        return bool(self._active)

    @property
    def room(self) -> int:
        return _AT_ONCE - len(self._active)

    def crowded(self) -> set[str]:
        """Return the origins that may start no delivery just now."""
        with self._lock:
            if not self._active:
                return set()
            in_doubt = self._in_doubt()
            return {o for o in (*self._load, *self._prompt) if self._is_crowded(o, in_doubt)}

    def take(self, webhook: Webhook) -> bool:
        """Take a place for a delivery. False if it is under way, or its origin is crowded."""
        name = (webhook.task_id, webhook.key)
        with self._lock:
            if name in self._active or self._is_crowded(webhook.origin, self._in_doubt()):
                return False
            self._active.add(name)
            self._load[webhook.origin] += 1
            return True

    def release(self, webhook: Webhook) -> None:
        with self._lock:
            self._active.remove((webhook.task_id, webhook.key))
            self._load -= {webhook.origin: 1}

    def judge(self, origin: str, *, prompt: bool) -> None:
        """Note how long a post took, whatever came of it."""
        with self._lock:
            self._prompt.pop(origin, None)
            self._prompt[origin] = prompt
            if len(self._prompt) > _ORIGINS_REMEMBERED:
                del self._prompt[next(iter(self._prompt))]

    def _in_doubt(self) -> int:
        return sum(load for origin, load in self._load.items() if not self._prompt.get(origin))

    def _is_crowded(self, origin: str, in_doubt: int) -> bool:
        prompt = self._prompt.get(origin)
        if self.room > _RESERVED and (prompt or in_doubt < _AT_ONCE_IN_DOUBT):
            return self._load[origin] >= _AT_ONCE_FOR_AN_ORIGIN
        return prompt is False or origin in self._load


_FIRST_BACKOFF_SECONDS: Final = 0.5
_MAX_BACKOFF_SECONDS: Final = 1800
_GIVE_UP_SECONDS: Final = 86_400
_SWEEP_GAP_SECONDS: Final = 0.05


class _TakenOverError(Exception):
    """The webhook was deleted, replaced or claimed by another process."""


class Deliveries:
    """Posts tasks' events to their webhooks.

    A process holds a webhook by putting off its due time for a lease, before each post.
    """

    def __init__(
        self,
        store: Store,
        configs: WebhookConfigs,
        drain: Drain,
        agents: Collection[str],
        lease: float,
        on_failure: Callable[[str], None],
    ) -> None:
        self._on_failure = on_failure
        self._store = store
        self._configs = configs
        self._drain = drain
        self._agents = agents
        self._lease = lease
        self._shares = Shares()
        self._last_sweep = 0.0
        self.loop = Loop("webhooks", self._sweep, min(0.5, self._lease / 6))

    @property
    def busy(self) -> bool:
        return self._shares.busy

    def _sweep(self) -> None:
        # Every commit pokes this loop.
        if (too_soon := self._last_sweep + _SWEEP_GAP_SECONDS - time.monotonic()) > 0:
            time.sleep(too_soon)
        agents = list(self._agents)
        # Or the first agent would take every slot of a busy receiver that they share.
        random.shuffle(agents)
        for agent in agents:
            while not self._drain.begun and self._dispatch(agent):
                pass
        self._last_sweep = time.monotonic()

    def _dispatch(self, agent: str) -> bool:
        """Start due deliveries. True if a crowded origin may have hidden some others."""
        shares = self._shares
        if not (room := shares.room):
            return False
        crowded, passed_over = shares.crowded(), False
        for webhook in self._store.webhooks.due(agent, records.now(), crowded, room):
            if not shares.take(webhook):
                passed_over = True
                continue
            try:
                spawn(partial(self._serve, agent, webhook), "webhook")
            except RuntimeError:  # out of threads, so it is left to a later sweep
                shares.release(webhook)
                raise
        return passed_over and not shares.crowded() <= crowded

    def _serve(self, agent: str, webhook: Webhook) -> None:
        try:
            # Whatever is left undone comes due again when the hold runs out.
            with suppress(StoreError, _TakenOverError, TaskNotFoundError):
                self._deliver_backlog(agent, webhook)
                if row := self._store.task(webhook.task_id):
                    erase_spent_secrets(self._store, row)
        finally:
            self._shares.release(webhook)
        self.loop.poke()

    def _deliver_backlog(self, agent: str, webhook: Webhook) -> None:
        version = self._configs.describe(webhook).version
        # After a lease's worth of posts, others that wait for this origin get their turn.
        yield_at = time.monotonic() + self._lease
        while payload := next_payload(self._store, webhook, version):
            if self._drain.begun or time.monotonic() > yield_at:
                self._save(webhook._replace(due=records.now()))
                return
            # Erasing a webhook's secrets makes it due if its log has been compacted.
            if payload.body is not None and not is_spent(webhook):
                held = records.now() + round(self._lease * 1000)
                webhook = self._save(webhook._replace(sending=payload.seq, due=held))
                if problem := self._post(webhook, payload.body):
                    self._on_failure(agent)
                    self._back_off(webhook, problem)
                    return
            webhook = webhook._replace(delivered=payload.seq, failures=0, failing_since=0)
        self._save(webhook._replace(due=None))

    def _save(self, webhook: Webhook) -> Webhook:
        saved = webhook._replace(fence=random_hex())
        if not self._store.webhooks.update(saved, webhook.fence):
            raise _TakenOverError
        return saved

    def _post(self, webhook: Webhook, body: bytes) -> str | None:
        """Returns what went wrong, in words that hold no secret."""
        try:
            receiver = self._configs.unseal(webhook)
        except SealedError as error:
            return str(error)
        config = receiver.config
        headers = {
            "Content-Type": "application/json" if receiver.version == LEGACY_VERSION else A2A_JSON,
            "User-Agent": "a2a-flask",
            DELIVERY_HEADER: f"{webhook.task_id}:{webhook.sending}",
        }
        if config.token:
            headers[WEBHOOK_TOKEN_HEADER] = config.token
        if (given := config.authentication) and given.credentials:
            headers["Authorization"] = f"{given.scheme} {given.credentials}"
        began = time.monotonic()
        try:
            status = post(receiver.url, body, headers, self._configs.policy, self._lease / 2)
        except OSError as error:
            return f"{type(error).__name__}: {str(error)[:200]!r}"
        except Exception as error:
            return type(error).__name__
        finally:
            self._shares.judge(webhook.origin, prompt=time.monotonic() - began < self._lease / 6)
        return None if 200 <= status < 300 else f"HTTP {status}"

    def _back_off(self, webhook: Webhook, problem: str) -> None:
        now = records.now()
        since = webhook.failing_since or now
        pause = min(_FIRST_BACKOFF_SECONDS * 2 ** min(webhook.failures, 20), _MAX_BACKOFF_SECONDS)
        hopeless = now - since >= _GIVE_UP_SECONDS * 1000
        due = NEVER if hopeless else now + round(pause * random.uniform(750, 1250))
        self._save(webhook._replace(due=due, failures=webhook.failures + 1, failing_since=since))
        logger.log(
            logging.ERROR if hopeless else logging.INFO if webhook.failures else logging.WARNING,
            "Task %s: a webhook to %r failed (%s); %s",
            webhook.task_id,
            self._configs.describe(webhook).origin,
            problem,
            "giving up" if hopeless else "will try again",
            extra={"task_id": webhook.task_id},
        )
