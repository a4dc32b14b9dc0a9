"""The app, for gevent workers that are forked with it loaded."""

from gevent import monkey

monkey.patch_all(os=False, signal=False)

from .tools import create_app  # noqa: E402

__all__ = ["create_app"]
