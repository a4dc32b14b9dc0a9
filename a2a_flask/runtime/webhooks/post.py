"""One HTTP POST to a receiver: to a checked address, with no proxy or redirect, by a deadline."""

import socket
import ssl
import threading
from contextlib import suppress
from functools import cache

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url

from .addresses import AddressPolicy


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def post(
    url: Url, body: bytes, headers: dict[str, str], policy: AddressPolicy, seconds: float
) -> int:
    """Returns the status. The response's body is never read."""
    host, secure = (url.host or "").strip("[]"), url.scheme == "https"
    port = url.port or (443 if secure else 80)
    # urllib3's timeout is for each read, and a receiver can drip. This ends the whole exchange.
    handles: list[socket.socket] = []
    overdue = threading.Event()

    def cut() -> None:
        overdue.set()
        for handle in handles:
            with suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

    def connect_checked() -> socket.socket:
        failure: OSError = TimeoutError()
        addresses = policy.resolve(host, port)
        for family, kind, protocol, _, address in addresses:
            if overdue.is_set():
                break
            with socket.socket(family, kind, protocol) as sock:
                try:
                    sock.settimeout(seconds / min(len(addresses), 3))
                    sock.connect(address)
                except OSError as error:
                    failure = error
                    continue
                sock.settimeout(seconds)
                # TLS takes over the socket that it is given, so the timer needs its own.
                handles.append(sock.dup())
                if not overdue.is_set():
                    return sock.dup()
        raise failure

    if secure:
        connection: HTTPConnection = HTTPSConnection(
            host, port, timeout=seconds, ssl_context=_tls()
        )
    else:
        connection = HTTPConnection(host, port, timeout=seconds)
    connection._new_conn = connect_checked  # type: ignore[method-assign]
    timer = threading.Timer(seconds, cut)
    timer.daemon = True
    timer.start()
    try:
        connection.request("POST", url.request_uri, body, headers, preload_content=False)
        with connection.getresponse() as response:
            # Headers cut short by the timer parse as if they were whole.
            if overdue.is_set():
                raise TimeoutError
            return response.status
    except Exception:
        if overdue.is_set():
            raise TimeoutError(f"no answer in {seconds:g} seconds") from None
        raise
    finally:
        timer.cancel()
        connection.close()
        for handle in handles:
            handle.close()
