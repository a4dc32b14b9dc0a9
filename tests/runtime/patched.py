"""The fragile app as it must be written for ``gunicorn -k gevent --preload``."""

from gevent import monkey

monkey.patch_all(os=False, signal=False)

from tests.support.fragile import create_app  # noqa: E402

app = create_app()
# Many apps use their database as they load. The workers must not inherit that connection.
assert app.test_cli_runner().invoke(args="a2a migrate").exit_code == 0
