"""Whether today's surface still serves a program that was written against a recorded one."""

import ast
from typing import NamedTuple


def breaks(released, current):
    """A line for each entry that is gone, or has changed in a way that a program could notice."""
    return [
        f"{name}: was {then}, is {current.get(name, 'gone')}"
        for name, then in released.items()
        if name not in current or not _serves(then, current[name])
    ]


def _serves(then, now):
    if then.startswith("(") and now.startswith("("):
        return _takes_every_call(_parameters(then), _parameters(now))
    # A class that had no constructor of its own may gain one.
    return then == now or (then == "class" and now.startswith("("))


#: None stands for the old default, unless the function brings its own.
_SAME_MEANING = {("retries", "0", "None"), ("overlap", "'allow'", "None")}


class _Parameters(NamedTuple):
    """Each is known by the ways to pass it: its place, its name, or both."""

    #: The default of the parameter that each place or name reaches, or None if it is required.
    defaults: dict
    ways: list[set]
    stars: set[str]


def _parameters(signature):
    parsed = ast.parse(f"def function{signature}: ...").body[0].args
    positional = [*parsed.posonlyargs, *parsed.args]
    ways = [
        {place, each.arg} if each in parsed.args else {place}
        for place, each in enumerate(positional)
    ] + [{each.arg} for each in parsed.kwonlyargs]
    required = [None] * (len(positional) - len(parsed.defaults))
    values = zip(ways, required + parsed.defaults + parsed.kw_defaults, strict=True)
    defaults = {way: value and ast.unparse(value) for each, value in values for way in each}
    stars = {star for star, taken in [("*", parsed.vararg), ("**", parsed.kwarg)] if taken}
    return _Parameters(defaults, ways, stars)


def _takes_every_call(then, now):
    reachable = all(any(old <= new for new in now.ways) for old in then.ways)
    changes = {(way, old, now.defaults.get(way)) for way, old in then.defaults.items() if old}
    same_defaults = all(old == new for _, old, new in changes - _SAME_MEANING)
    added = [new for new in now.ways if not new & then.defaults.keys()]
    none_required = all(now.defaults[way] for new in added for way in new)
    # A new place before *args would take what was meant for them.
    none_shifted = "*" not in then.stars or _places(then) == _places(now)
    return (
        reachable and same_defaults and none_required and none_shifted and then.stars <= now.stars
    )


def _places(parameters):
    return sum(isinstance(way, int) for way in parameters.defaults)
