"""Telling a repeated send from a new one."""

import hashlib
from dataclasses import replace
from typing import Any

from ..protocol import jsontext
from ..protocol.codec import dump_raw
from ..protocol.messages import Message
from ..store.records import Receipt, Scope, TaskRow
from .eventlog.notes import REPLY_PREFIX, Envelope
from .webhooks.configs import Receiver


def blank_receipt(
    scope: Scope, key: str | None, message: Message, envelope: Envelope, receiver: Receiver | None
) -> Receipt:
    """Return a send's receipt, with no task yet. Without a key, its id and content are the key.

    A repeat under a key may differ in its message id, and in how it waits.
    """
    asked: list[Any] = [{**dump_raw(message), "messageId": None}]
    asked += envelope.metadata, envelope.accepted_output_modes
    if key and receiver:
        asked.append([receiver.config.url, receiver.config.id])
    content = _digest(asked)
    if key is None:
        return Receipt(scope.key_for("message", content + message.message_id), content, "", 0)
    return Receipt(scope.key_for("idempotency", key), content, "", 0)


def reply_note(row: TaskRow, reply: Message) -> str:
    """Return the name of the note that a reply to ``ask`` leaves, by its id and content."""
    whole = replace(reply, context_id=reply.context_id or row.context_id)
    return REPLY_PREFIX + _digest([dump_raw(whole)])


def _digest(documents: list[Any]) -> str:
    hashed = hashlib.blake2b(digest_size=16)
    for piece in jsontext.encode_in_pieces(documents, sort_keys=True):
        hashed.update(piece)
    return hashed.hexdigest()
