"""Most of the time to make an app goes on code for ``url_for``, which few tests call.

Once this is imported, Werkzeug compiles that code at its use.
"""

from werkzeug.routing import Rule

_compile_builder = Rule._compile_builder


def _deferred(_, append_unknown):
    return lambda rule, **values: _compile_builder(rule, append_unknown)(rule, **values)


Rule._compile_builder = _deferred
