"""An app that is made at the first request, when gunicorn's loader has left the stack."""

from functools import cache

from tests.support.fragile import create_app


def app(environ, start_response):
    return _loaded()(environ, start_response)


_loaded = cache(create_app)
