"""One HTTP POST to a receiver: to a checked address, with no proxy or redirect, by a deadline."""

import socket
import ssl
import threading
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPSConnection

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
    # A socket's timeout is for each read, and a receiver can drip. This ends the whole exchange.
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

    # Not urllib3, which logs the URL, secrets and all, when it dislikes a reply's headers.
    connection = (
        HTTPSConnection(host, port, context=_tls()) if secure else HTTPConnection(host, port)
    )
    timer = threading.Timer(seconds, cut)
    timer.daemon = True
    timer.start()
    try:
        connection.sock = connect_checked()
        if secure:
            connection.sock = _tls().wrap_socket(connection.sock, server_hostname=host.rstrip("."))
        connection.request("POST", url.request_uri, body, headers)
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
