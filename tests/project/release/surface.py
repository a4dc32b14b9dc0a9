"""What programs and scripts can rely on, read from the a2a_flask that is imported.

Each entry has a name and a short text: a signature, a value, or just what kind of thing it is.
A release records its own, and the record is never edited::

    python -m tests.project.release.surface > tests/project/release/VERSION.json
"""

import ast
import dataclasses
import inspect
import itertools
import json
import re
from enum import Enum
from importlib import import_module
from importlib.metadata import distribution
from inspect import Parameter, Signature
from unittest.mock import patch

import click
from flask import Flask

from a2a_flask import Agent
from a2a_flask.testing import connect, shutdown

MODULES = [
    "a2a_flask",
    "a2a_flask.protocol",
    "a2a_flask.testing",
    "a2a_flask.gunicorn",
    "a2a_flask.frameworks",
]
#: Programs are handed these, and never call their constructors.
HANDED_OUT = {"ArtifactWriter", "Child", "Incoming", "Run", "Stream", "Turn", "AgentTasks"}
#: Class attributes whose values programs compare with.
CONSTANTS = {"code", "grpc_status", "http_status", "reason"}
#: Stands for a default that is an object of ours, which has no spelling of its own.
OPAQUE = "..."


def surface():
    return dict(sorted(itertools.chain(names(), settings(), commands(), extras(), routes())))


def names():
    exports = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(import_module, MODULES)
        for name in module.__all__
    }
    exports["a2a_flask.Agent().tasks"] = type(Agent("Probe", "Is looked at.").tasks)
    classes = {value for value in exports.values() if inspect.isclass(value)}
    instances = _instances()
    for name, value in exports.items():
        if inspect.isclass(value):
            yield from _class(name, value, classes, instances.get(value))
        else:
            yield name, _signature(value) if inspect.isfunction(value) else "attribute"


def settings():
    loaded = _app().extensions["a2a_flask"].settings
    for name in _public(dir(loaded)):
        if not callable(default := getattr(loaded, name)):
            yield f"setting A2A_{name.upper()}", f"by default {_spelled(default)}"


def commands():
    (script,) = distribution("a2a-flask").entry_points.select(name="a2a-flask")
    with patch.object(click.Command, "__call__", autospec=True) as call:
        script.load()()
    yield from _command("a2a-flask", call.call_args.args[0])
    yield from _command("flask a2a", _app().cli.commands["a2a"])


def extras():
    for extra in distribution("a2a-flask").metadata.get_all("Provides-Extra"):
        yield f"extra {extra}", "extra"


def routes():
    """Each with its endpoint, which ``url_for`` and extensions go by."""
    for prefix in (None, "/a2a"):
        for rule in _app(prefix).url_map.iter_rules():
            # The console's files are its page's own business.
            if "asset" not in rule.arguments:
                verbs = rule.methods - {"HEAD", "OPTIONS"}
                for verb, path in itertools.product(verbs, _paths(rule.rule)):
                    yield f"route {verb} {path} of an agent at {prefix or '/'}", rule.endpoint


def _app(prefix=None, agent=None, **config):
    app = Flask("release", static_folder=None, instance_path="/instance")
    app.config.update(config)
    app.register_blueprint((agent or Agent("Probe", "Is looked at.")).blueprint, url_prefix=prefix)
    return app


def _public(names):
    return [name for name in names if not name.startswith("_")]


def _instances():
    """One of each class whose attributes show only on an instance, from a real turn."""
    agent = Agent("Probe", "Is looked at.")
    found = [agent]
    agent.before_task(found.append)
    agent.handler(lambda turn: found.extend([turn, turn.open_artifact()]))
    app = _app(agent=agent, A2A_DATABASE_URL="memory://")
    with connect(app) as client, client.stream("hello") as stream:
        stream.result()
    shutdown(app)
    return {type(each): each for each in [*found, client, stream]}


def _class(name, cls, exported, instance):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("a2a_flask")]
    defined = {member for base in ours for member in vars(base)}
    is_constructed = defined & {"__init__", "__new__"} and cls.__name__ not in HANDED_OUT
    yield name, _signature(cls) if is_constructed and not issubclass(cls, Enum) else "class"
    for base in cls.__mro__[1:-1]:
        if base in exported or base.__module__ == "builtins":
            yield f"{name} is a {base.__name__}", "base"

    if issubclass(cls, Exception):
        instance = cls("message")
    declared = [member for base in ours for member in inspect.get_annotations(base)]
    protocols = defined & {"__enter__", "__exit__", "__iter__", "__next__", "__len__"}
    for member in {*_public([*defined, *declared, *getattr(instance, "__dict__", ())]), *protocols}:
        yield f"{name}.{member}", _member(cls, member)


def _member(cls, name):
    value = getattr(cls, name, None)
    if issubclass(cls, Enum) and name in cls.__members__:
        return repr(value.value)
    if issubclass(cls, Exception) and name in CONSTANTS:
        return repr(value)
    if (inspect.isfunction(value) or inspect.ismethod(value)) and not name.startswith("_"):
        return _signature(value)
    return "attribute"


def _signature(function):
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    # Other factories, such as that of a new id, make something else each time.
    made = {f.name: f.default_factory() for f in fields if f.default_factory in (list, dict)}

    def bare(parameter):
        default = made.get(parameter.name, parameter.default)
        if default is not Parameter.empty:
            default = _Verbatim(_spelled(default))
        return parameter.replace(annotation=Parameter.empty, default=default)

    return str(Signature([*map(bare, inspect.signature(function).parameters.values())]))


class _Verbatim(str):
    __repr__ = str.__str__


def _spelled(value):
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    try:
        ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return OPAQUE
    return repr(value)


def _command(name, command, parent=None):
    """Its arguments and required options make a signature. Each flag has an entry of its own."""
    context = click.Context(command, parent, **command.context_settings)
    arguments, required = [], []
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Argument):
            form = "*{}" if parameter.nargs < 0 else "{}" if parameter.required else "{}=None"
            arguments.append(form.format(f"argument_{len(arguments) + 1}"))
            continue
        if parameter.required:
            required.append(parameter.name)
        for flag in parameter.opts + parameter.secondary_opts:
            yield from _flag(f"{name} {flag}", parameter)
    yield name, f"({', '.join(required + arguments)})"
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand, context)


def _flag(name, option):
    facts = option.to_info_dict()
    yield name, "switch" if option.is_flag else f"value, by default {_spelled(facts['default'])}"
    if option.multiple:
        yield f"{name} may be repeated", "flag"
    if option.envvar:
        yield f"{name} from ${option.envvar}", "flag"
    for choice in facts["type"].get("choices", ()):
        yield f"{name} {choice}", "choice"


def _paths(rule):
    """The paths of a URL rule, with ``*`` for a variable."""
    if choice := re.search(r"<any\((.*?)\):\w+>", rule):
        words = re.findall(r"[\w.-]+", choice[1])
        return [path for word in words for path in _paths(rule.replace(choice[0], word))]
    return [re.sub(r"<.*?>", "*", rule)]


if __name__ == "__main__":
    print(json.dumps(surface(), indent=0))
