"""The app, for gevent workers that are forked with it loaded."""

from gevent import monkey

monkey.patch_all(os=False, signal=False)

# The client would import these at its first call, in each new worker.
import openai.resources  # noqa: E402, F401

from .tools import create_app  # noqa: E402

__all__ = ["create_app"]
