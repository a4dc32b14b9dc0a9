"""News of commits, pushed over a channel."""

from contextlib import suppress

from ..base import PAGE, Feed, StoreError
from ..records import Head
from .server import Server


class Subscription(Feed):
    """A lost connection raises, so the watcher knows that it missed some news."""

    def __init__(self, server: Server, channel: str) -> None:
        self._server = server
        with server.use() as client:
            self._pubsub = client.pubsub()
            try:
                self._pubsub.subscribe(channel)
                if not self._pubsub.get_message(timeout=5):
                    raise StoreError("Redis did not confirm the subscription.")
            except Exception:
                self.close()
                raise

    def poll(self, pause: float) -> dict[str, Head]:
        news: dict[str, Head] = {}
        with self._server.use():
            for count in range(PAGE):
                message = self._pubsub.get_message(timeout=0 if count else 1)
                if message is None:
                    break
                if message["type"] == "message":
                    task_id, seq, fence = message["data"].decode().split()
                    news[task_id] = Head(int(seq), fence)
        return news

    def close(self) -> None:
        with suppress(StoreError), self._server.use():
            self._pubsub.close()
