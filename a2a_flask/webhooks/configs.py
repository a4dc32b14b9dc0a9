"""Webhook configs: checking them, and keeping their credentials sealed while those are needed."""

import hashlib
import json
import re
from base64 import urlsafe_b64encode
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any, Final

from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from ..log.lineage import retried_as
from ..protocol import jsontext
from ..protocol.codec import dump, load
from ..protocol.errors import InvalidParamsError, PushNotificationNotSupportedError
from ..protocol.messages import random_hex
from ..protocol.operations import LEGACY_VERSION
from ..protocol.requests import AuthenticationInfo, TaskPushNotificationConfig
from ..protocol.states import AT_REST, TaskState
from ..store.base import Store
from ..store.records import MAX_WEBHOOKS, NEVER, TaskRow, Webhook, digest, now
from .addresses import AddressPolicy

_TOO_MANY: Final = f"A task may have at most {MAX_WEBHOOKS} webhooks"
_MAX_URL: Final = 2048
_HEADER_VALUE: Final = re.compile(r"[ -~]{0,8192}")
_AUTH_SCHEME: Final = re.compile(r"[\w!#$%&'*+.^`|~-]{1,64}", re.ASCII)


class SealedError(Exception):
    """No key of ``A2A_PUSH_KEYS`` opens a webhook's credentials."""


@dataclass
class Receiver:
    """A checked config, and the protocol version in which its payloads are written."""

    config: TaskPushNotificationConfig
    version: str

    @property
    def url(self) -> Url:
        return parse_url(self.config.url)

    @property
    def origin(self) -> str:
        """What may be logged of the URL: its path and query can hold secrets."""
        return f"{self.url.scheme}://{self.url.netloc}"


class WebhookConfigs:
    """Checks, stores and lists the webhooks that callers put on their tasks."""

    def __init__(self, store: Store, policy: AddressPolicy, keys: tuple[str, ...]) -> None:
        self.policy = policy
        self._store = store
        self._cipher = _cipher(keys) if keys else None

    def require_enabled(self) -> None:
        if not self.policy:
            raise PushNotificationNotSupportedError

    def check(self, config: TaskPushNotificationConfig, version: str, path: str = "") -> Receiver:
        """``path`` is where the config stands in the request, for naming its fields."""
        self.require_enabled()
        problems = {}
        if problem := self._url_problem(config.url):
            problems["url"] = problem
        header_values = {"token": config.token}
        if config.authentication:
            header_values["authentication.credentials"] = config.authentication.credentials
            if not _AUTH_SCHEME.fullmatch(config.authentication.scheme):
                problems["authentication.scheme"] = "must be one word, such as Bearer"
        for name, value in header_values.items():
            if not _HEADER_VALUE.fullmatch(value):
                problems[name] = "must be at most 8192 printable ASCII characters"
        if problems:
            raise InvalidParamsError(violations={path + name: p for name, p in problems.items()})
        return Receiver(config, version)

    def _url_problem(self, text: str) -> str | None:
        if len(text) > _MAX_URL:
            return f"may have at most {_MAX_URL} characters"
        try:
            url = parse_url(text)
        except LocationParseError:
            return "must be an http or https URL"
        if url.scheme not in ("http", "https") or not url.host or not text.isprintable():
            return "must be an http or https URL"
        if url.auth:
            return "must not hold credentials; give them as authentication"
        if not self.policy.might_allow(url.host):
            return "points to an address that this agent's A2A_PUSH_ALLOW does not allow"
        return None

    def create(self, receiver: Receiver, row: TaskRow) -> TaskPushNotificationConfig:
        webhook = self._record(receiver, row)
        if row.state in AT_REST:
            # A receiver that comes just too late still learns how the task came to rest.
            webhook = webhook._replace(delivered=row.seq - 1, sending=row.seq)
        if not self._store.webhooks.put(webhook):
            raise InvalidParamsError(_TOO_MANY)
        return self.describe(webhook).config

    def for_message(self, receiver: Receiver, row: TaskRow) -> Webhook:
        """The record to commit with a message, whose entry is the row's last."""
        webhook = self._record(receiver, row)._replace(delivered=row.seq - 1)
        stored = self._store.webhooks.of_task(row.id) if row.seq > 1 else []
        if sum(other.key != webhook.key for other in stored) >= MAX_WEBHOOKS:
            raise InvalidParamsError(_TOO_MANY)
        return webhook

    def inherited(self, failed: TaskRow, row: TaskRow) -> list[Webhook]:
        """A failed task's webhooks as records of its retry, whose whole log they are owed."""
        records = []
        for old in filterfalse(is_spent, self._store.webhooks.of_task(failed.id)):
            receiver = self.describe(old)
            if receiver.config.id == _default_id(receiver, failed):
                receiver.config.id = ""
            new = self._record(receiver, row)
            # Still sealed: the process that retries may lack the keys.
            config = {**json.loads(new.config), "secrets": json.loads(old.config)["secrets"]}
            records.append(new._replace(config=jsontext.encode(config), delivered=0))
        return records

    def _record(self, receiver: Receiver, row: TaskRow) -> Webhook:
        config_id = receiver.config.id or _default_id(receiver, row)
        config = replace(receiver.config, id=config_id, task_id=row.id, tenant=row.scope.tenant)
        return Webhook(
            task_id=row.id,
            key=digest(config_id),
            agent=digest(row.scope.agent),
            origin=digest(receiver.origin),
            config=self._seal(config, receiver.version),
            fence=random_hex(),
            delivered=row.seq,
            due=now(),
        )

    def list(self, row: TaskRow) -> list[TaskPushNotificationConfig]:
        configs = (
            self.describe(webhook).config for webhook in self._store.webhooks.of_task(row.id)
        )
        return sorted(configs, key=lambda config: config.id)

    def delete(self, row: TaskRow, config_id: str) -> None:
        self._store.webhooks.delete(row.id, digest(config_id))

    def describe(self, webhook: Webhook) -> Receiver:
        """The receiver without its token and credentials."""
        stored = json.loads(webhook.config)
        return Receiver(load(TaskPushNotificationConfig, stored["config"]), stored["version"])

    def unseal(self, webhook: Webhook) -> Receiver:
        secrets = json.loads(webhook.config)["secrets"]
        if isinstance(secrets, str):
            secrets = json.loads(self._decrypt(secrets))
        receiver = self.describe(webhook)
        receiver.config.token = secrets["token"]
        if receiver.config.authentication:
            receiver.config.authentication.credentials = secrets["credentials"]
        return receiver

    def _seal(self, config: TaskPushNotificationConfig, version: str) -> bytes:
        given = config.authentication
        scheme = AuthenticationInfo(scheme=given.scheme) if given else None
        secrets: Any = {"token": config.token, "credentials": given.credentials if given else ""}
        if self._cipher:
            secrets = self._cipher.encrypt(jsontext.encode(secrets)).decode()
        public = dump(replace(config, token="", authentication=scheme))
        return jsontext.encode({"config": public, "version": version, "secrets": secrets})

    def _decrypt(self, sealed: str) -> bytes:
        if self._cipher is None:
            raise SealedError("its credentials are encrypted, and A2A_PUSH_KEYS is not set")
        from cryptography.fernet import InvalidToken

        try:
            opened: bytes = self._cipher.decrypt(sealed)
        except InvalidToken:
            raise SealedError("no key of A2A_PUSH_KEYS opens its credentials") from None
        return opened


def erase_spent_secrets(store: Store, row: TaskRow) -> None:
    """Erase the token and credentials of each webhook that will never be posted to again."""
    if not row.state.ended:
        return
    # A failed task's are owed to its retry.
    if row.state is TaskState.FAILED and not retried_as(store, row):
        return
    for webhook in store.webhooks.of_task(row.id):
        if webhook.due in (None, NEVER) and not is_spent(webhook):
            config = jsontext.encode({**json.loads(webhook.config), "secrets": None})
            store.webhooks.update(
                webhook._replace(config=config, fence=random_hex()), webhook.fence
            )


def is_spent(webhook: Webhook) -> bool:
    return json.loads(webhook.config)["secrets"] is None


def _default_id(receiver: Receiver, row: TaskRow) -> str:
    # Protocol 0.3 knows a webhook that was given no id by its task's. Otherwise the URL names
    # it, since clients attach the same config to every message of a conversation.
    return row.id if receiver.version == LEGACY_VERSION else digest(row.id, receiver.config.url)


def _cipher(keys: tuple[str, ...]) -> Any:
    """Encrypts with the first key, and decrypts with any."""
    from cryptography.fernet import Fernet, MultiFernet

    return MultiFernet(
        [Fernet(urlsafe_b64encode(hashlib.sha256(k.encode()).digest())) for k in keys]
    )
