"""The options of a database URL: which there are, and what each may be.

A driver finds a bad one only when it connects, and that looks like an outage. It cannot be asked
beforehand, since it must not be imported before gevent's patch.
"""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final
from urllib.parse import parse_qsl

#: Gives an option's value as its driver takes it, or raises ``ValueError`` with what it must be.
_Reader = Callable[[str], Any]


def _choice(values: dict[str, Any]) -> _Reader:
    def read(text: str) -> Any:
        if text.lower() not in values:
            raise ValueError(f"one of {', '.join(values)}")
        return values[text.lower()]

    return read


def _one_of(words: str) -> _Reader:
    return _choice({word: word for word in words.split()})


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("a whole number")
    return int(text)


def _seconds(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) < math.inf):
        raise ValueError("a number of seconds above 0")
    return float(text)


def _path(text: str) -> str:
    if not os.access(text, os.R_OK):
        raise ValueError("the path of a file that this process can read")
    return text


def _pem(text: str) -> str:
    if not (os.path.isfile(_path(text)) and b"-----BEGIN" in Path(text).read_bytes()):
        raise ValueError("the path of a PEM file")
    return text


def _ports(text: str) -> str:
    return ",".join(port and str(_whole(port)) for port in text.split(","))


def _each(reader: _Reader, names: str) -> dict[str, _Reader]:
    return dict.fromkeys(names.split(), reader)


_switch: Final = _choice(
    dict.fromkeys(["true", "yes", "on", "1"], True)
    | dict.fromkeys(["false", "no", "off", "0"], False)
)
_CERT_REQS: Final = {
    prefix + word: word for prefix in ("", "cert_") for word in ("required", "optional", "none")
}
_READERS: Final[dict[str, dict[str, _Reader]]] = {
    "mysql": {
        **_each(str, "host user password unix_socket bind_address program_name init_command"),
        **_each(str, "charset collation sql_mode read_default_group ssl_key_password"),
        **_each(os.path.expanduser, "read_default_file"),
        **_each(_whole, "port max_allowed_packet"),
        **_each(_seconds, "connect_timeout read_timeout write_timeout"),
        **_each(_switch, "ssl ssl_disabled ssl_verify_cert ssl_verify_identity"),
        **_each(_switch, "binary_prefix local_infile"),
        "use_unicode": _one_of("true yes on 1"),
        **_each(_pem, "ssl_ca ssl_cert ssl_key"),
        "ssl_mode": _one_of("disabled preferred required verify_ca verify_identity"),
    },
    "postgres": {
        **_each(str, "host hostaddr user password passfile service options client_encoding"),
        **_each(str, "application_name fallback_application_name requirepeer require_auth"),
        **_each(str, "sslpassword sslcrl sslcrldir krbsrvname gsslib sslkeylogfile"),
        **_each(str, "oauth_issuer oauth_client_id oauth_client_secret oauth_scope"),
        **_each(str, "scram_client_key scram_server_key"),
        **_each(_one_of("3.0 3.2 latest"), "min_protocol_version max_protocol_version"),
        **_each(_whole, "connect_timeout tcp_user_timeout keepalives keepalives_idle"),
        **_each(_whole, "keepalives_interval keepalives_count"),
        **_each(_one_of("0 1"), "sslsni sslcompression gssdelegation"),
        **_each(_one_of("disable prefer require"), "channel_binding gssencmode"),
        **_each(
            _one_of("tlsv1 tlsv1.1 tlsv1.2 tlsv1.3"),
            "ssl_min_protocol_version ssl_max_protocol_version",
        ),
        **_each(_switch, "ssl pgbouncer"),
        **_each(_path, "sslcert sslkey"),
        "port": _ports,
        "sslrootcert": lambda text: text if text == "system" else _pem(text),
        "sslmode": _one_of("disable allow prefer require verify-ca verify-full"),
        "sslcertmode": _one_of("disable allow require"),
        "sslnegotiation": _one_of("postgres direct"),
        "load_balance_hosts": _one_of("disable random"),
        "target_session_attrs": _one_of("any read-write primary"),
    },
    "redis": {
        **_each(str, "prefix username password client_name ssl_password ssl_ciphers ssl_ca_data"),
        **_each(_whole, "db max_connections health_check_interval"),
        **_each(_seconds, "timeout socket_timeout socket_connect_timeout"),
        **_each(_switch, "accept_loss ssl ssl_check_hostname socket_keepalive"),
        **_each(_switch, "decode_responses retry_on_timeout"),
        **_each(_pem, "ssl_ca_certs ssl_certfile ssl_keyfile"),
        "ssl_ca_path": _path,
        "protocol": _one_of("2 3"),
        "encoding": _one_of("utf-8 utf8"),
        "ssl_min_version": _whole,
        "ssl_cert_reqs": _choice(_CERT_REQS),
    },
}
#: What to do in place of an option of another driver's.
_ADVICE: Final = {
    ("postgres", "schema"): "remove it, and choose any schema but public by the role's search_path",
    ("postgres", "currentSchema"): "remove it, and set the role's search_path",
    ("mysql", "sslaccept"): "write ssl-mode=VERIFY_IDENTITY",
    ("mysql", "useSSL"): "write ssl-mode=REQUIRED",
    ("mysql", "sslmode"): "write ssl-mode=REQUIRED",
}


def read_options(kind: str, query: str) -> dict[str, Any]:
    """Raises ``ValueError`` with an option's name, and never with its value."""
    readers, options = _READERS[kind], {}
    for written, text in parse_qsl(query, keep_blank_values=True):
        name = written.replace("-", "_")
        if name not in readers:
            advice = _ADVICE.get((kind, name), f"remove it, or use {', '.join(sorted(readers))}")
            raise ValueError(f"has the unknown option {written!r}; {advice}")
        try:
            value = readers[name](text)
        except ValueError as error:
            raise ValueError(f"has the option {written!r}, which must be {error}") from None
        if value != "":
            options[name] = value
    return options
