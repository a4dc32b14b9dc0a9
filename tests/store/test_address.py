"""``A2A_DATABASE_URL``, taken apart."""

import traceback

import pytest

from a2a_flask.store.address import Address


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("memory://", Address("memory")),
        ("sqlite://", Address("memory")),
        ("sqlite:///:memory:", Address("memory")),
        ("sqlite:///a2a.db", Address("sqlite", "a2a.db")),
        (" SQLite:////var/my app/a2a.db\n", Address("sqlite", "/var/my app/a2a.db")),
        ("mariadb://db/shop", Address("mysql", "shop", "db")),
        ("mysql+pymysql://me@db:3307/shop", Address("mysql", "shop", "db", 3307, "me")),
        ("postgres://[::1]/my%20shop", Address("postgres", "my shop", "::1")),
        ("postgresql:///shop", Address("postgres", "shop")),
        ("postgresql://%2Frun%2FPG/shop", Address("postgres", "shop", "/run/PG")),
        (
            "postgresql+psycopg://me%40x:p%2F%3F%23%C3%A9+@s@db/shop?sslmode=require",
            Address(
                "postgres", "shop", "db", None, "me@x", "p/?#é+@s", False, {"sslmode": "require"}
            ),
        ),
        (
            "postgresql://me:a,b@one:5433,[::1],three:5434/shop",
            Address(
                "postgres",
                "shop",
                "one,::1,three",
                None,
                "me",
                "a,b",
                False,
                {"port": "5433,,5434"},
            ),
        ),
        ("redis://cache", Address("redis", "", "cache")),
        ("valkey://cache/1", Address("redis", "1", "cache")),
        ("valkeys://cache", Address("redis", "", "cache", tls=True)),
        ("rediss://:pw@cache:6380/2", Address("redis", "2", "cache", 6380, None, "pw", True)),
    ],
)
def test_a_url_is_taken_apart(url, address):
    assert Address.parse(url) == address


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("hunter2", "must start with"),
        ("oracle://me:hunter2@db/shop", "must start with"),
        ("sqlite://hunter2.db", "sqlite:///relative.db"),
        ("sqlite:///", "sqlite:///relative.db"),
        ("sqlite:///a2a.db?key=hunter2", "no options"),
        ("mysql://me:hunter2@db", "name of a database"),
        ("mysql://me:hunter2/shop", "bad host or port"),
        ("mysql://me:hunter2@db:99999/shop", "bad host or port"),
        ("mysql://me:hunter2/x@db/shop", "percent-encode"),
        ("mysql://me:12/hunter2@db/shop", "percent-encode"),
        ("mysql://me:12/hunter2?x@db/shop", "percent-encode"),
        ("mysql://me:12#hunter2@db/shop", "percent-encode"),
        ("mysql://me:[hunter2]@db/shop", "percent-encode"),
        ("redis://:12?hunter2=x@cache/0", "percent-encode"),
        ("redis://:hunter2@cache/shop", "database number"),
        ("redis://:hunter2@one,two/0", "one host"),
        ("postgresql://me:hunter2@one,two:port/shop", "bad host or port"),
        ("postgresql://db/shop?pasword=hunter2", "unknown option 'pasword'.* password,"),
        ("postgresql://db/shop?schema=hunter2", "'schema'.*search_path"),
        ("postgresql://db/shop?sslmode=hunter2", "'sslmode'.*verify-full"),
        ("postgresql://db/shop?sslrootcert=/hunter2", "'sslrootcert'.*file"),
        ("postgresql://db/shop?target_session_attrs=standby", "'target_session_attrs'"),
        ("mysql://db/shop?connect_timeout=hunter2", "'connect_timeout'.*seconds"),
        ("mysql://db/shop?ssl-mode=hunter2", "'ssl-mode'.*required"),
        ("mysql://db/shop?sslaccept=strict", "'sslaccept'.*ssl-mode"),
        ("mysql://db/shop?ssl_ca=/", "'ssl_ca'.*PEM"),
        ("mysql://db/shop?ssl", "'ssl'.*true"),
        ("redis://cache?socket_timeout=0", "'socket_timeout'.*above 0"),
        ("redis://cache?accept_loss=hunter2", "'accept_loss'"),
        ("redis://cache?ssl_cert_reqs=required", "'ssl_cert_reqs'.*rediss://"),
    ],
)
def test_a_bad_url_is_refused_with_advice_and_without_its_password(make_app, url, advice):
    with pytest.raises(ValueError, match=f"^A2A_DATABASE_URL: .*{advice}") as raised:
        make_app(A2A_DATABASE_URL=url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_an_address_does_not_show_its_password():
    assert "hunter2" not in repr(Address.parse("postgresql://me:hunter2@db/x?sslpassword=hunter2"))


@pytest.mark.parametrize(
    ("scheme", "extra"),
    [("mysql", "mysql"), ("mariadb", "mysql"), ("postgresql", "postgres"), ("rediss", "redis")],
)
def test_a_missing_driver_names_its_extra(make_app, monkeypatch, scheme, extra):
    monkeypatch.setattr("a2a_flask.extras.find_spec", lambda name: None)
    with pytest.raises(ImportError, match=f"^A2A_DATABASE_URL: .*'{extra}' extra"):
        make_app(A2A_DATABASE_URL=f"{scheme}://127.0.0.1/0")
