"""Telling calls of one name apart, by what they are given.

A call's inputs are digests, by the name of each argument or variable. They are of three kinds:

firm   An argument, or a plain value of the handler's own in a closure or a partial. It must match.
held   The handler's own dict or list, or an object's attributes. It must match unless steps
       change it, which a run that skips them does not see.
hint   Any other object, and all that is from outside the handler. It only helps to choose.
"""

import dataclasses
import hashlib
import inspect
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import chain, islice
from pathlib import PurePath
from typing import Any, Final, NamedTuple
from uuid import UUID

from ...log.notes import Record, Secrets
from ...protocol.messages import Message, Part, Task
from ...skills.form import substance_of
from ..incoming import Incoming

Inputs = dict[str, str]

#: These begin the name of an input that is not firm.
HELD: Final = "="
HINT: Final = "~"
#: In place of a digest: the input may have any value.
ANY: Final = ""
_COUNT: Final = "the number of arguments"

_PLAIN: Final = (
    *(str, int, float, type(None), bytes, Decimal, UUID),
    *(date, time, timedelta, Enum, PurePath, range),
)
_UNSET: Final = [(each.name, each.default) for each in dataclasses.fields(Part)]
#: So many values of an input that is not firm count, and so many characters of each.
_MOST_VALUES: Final = 200
_MOST_CHARACTERS: Final = 2000
_MOST_LEVELS: Final = 64
#: An object deeper than this is a part of some machinery, and not the data of a call.
_OBJECT_LEVELS: Final = 2
_MOST_CANDIDATES: Final = 64


def digest_of(value: object) -> str:
    """Return a digest of all of a value. Of an object that holds no data, only its class counts."""
    return _digest(_Describer(whole=True).text(value))


def question_inputs(question: Message) -> Inputs:
    return {"question": digest_of(substance_of(question))}


class Variables:
    """Finds the inputs of one run's steps."""

    def __init__(self, handler: object, secrets: Secrets, memory: Callable[[], object]) -> None:
        self._memory = memory
        self._secrets = secrets
        #: The ids of the variables and objects that were there before the handler was called.
        self._outside: set[int] = set()
        self._note_outside(handler)
        #: By a step's name and a hint's, the object that it last was, and its digest then.
        self._last: dict[tuple[str, str], tuple[object, str]] = {}

    def inputs(self, step: str, function: object, args: Sequence[object]) -> Inputs:
        """Return a call's inputs. One object that has changed between calls tells none apart."""
        values = self._of_call(function, args)
        inputs = self._digests(values)
        for name in [name for name in inputs.keys() & values.keys() if name[0] == HINT]:
            before, digest = self._last.get((step, name), (None, inputs[name]))
            self._last[step, name] = values[name], inputs[name]
            if before is values[name] and digest != inputs[name]:
                inputs[name] = ANY
        return inputs

    def unchanged(self, inputs: Inputs, function: object, args: Sequence[object]) -> Inputs:
        """Disregard what changed while the step ran: a run that skips it will not see that."""
        now = self._digests(self._of_call(function, args))
        return {name: each if now.get(name) == each else ANY for name, each in inputs.items()}

    def _of_call(self, function: object, args: Sequence[object]) -> dict[str, object]:
        """Return the values that a call depends on, by the names that its inputs have."""
        found: dict[str, object] = {_COUNT: len(args)} if args else {}
        for place, value in enumerate(args, 1):
            found[f"argument {place}"] = value
            if not isinstance(value, _PLAIN):
                found[f"{HINT}argument {place}"] = value
                if id(value) not in self._outside and (state := _state_of(value)):
                    found[f"{HELD}argument {place}"] = state
        found.update(self._held_by(function, "", is_own=True))
        return {name: value for name, value in found.items() if not isinstance(value, Incoming)}

    def _digests(self, values: Mapping[str, object]) -> Inputs:
        inputs: Inputs = {}
        for name, value in values.items():
            text = _Describer(whole=name[0] not in (HELD, HINT), objects=name[0] == HINT).text(
                value
            )
            masked = self._secrets.masked(text)
            if masked == text:
                inputs.setdefault(name, _digest(text))
            else:  # a later run has another secret, or none
                inputs |= {name: ANY, HINT + name.lstrip(HELD + HINT): _digest(masked)}
        return inputs

    def _held_by(self, function: Any, prefix: str, is_own: bool) -> Iterator[tuple[str, object]]:
        is_own = is_own and id(function) not in self._outside
        held: list[tuple[str, object, bool]] = []
        if isinstance(function, partial):
            given = chain(enumerate(function.args, 1), function.keywords.items())
            held = [(f"partial's {name}", value, is_own) for name, value in given]
            yield from self._held_by(function.func, prefix, is_own)
        elif inspect.isfunction(function):
            code = function.__code__
            is_own = (
                is_own and "<locals>" in code.co_qualname and "__wrapped__" not in vars(function)
            )
            names = reversed(code.co_varnames[: code.co_argcount])
            defaults = zip(names, reversed(function.__defaults__ or ()), strict=False)
            held = [
                (*each, is_own) for each in chain(defaults, (function.__kwdefaults__ or {}).items())
            ]
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                with suppress(ValueError):  # not assigned yet
                    held.append(
                        (name, cell.cell_contents, is_own and id(cell) not in self._outside)
                    )
            constants = [each for each in code.co_consts if isinstance(each, _PLAIN)]
            yield f"{HINT}{prefix}its code", (code.co_name, code.co_names, constants)
        else:
            owner = getattr(function, "__self__", function)
            yield f"{HINT}{prefix}its code", getattr(function, "__name__", "")
            if not inspect.ismodule(owner):
                yield f"{HINT}{prefix}self", owner
        for name, value, is_handlers in held:
            is_firm = is_handlers and id(value) not in self._outside
            if not prefix and (inspect.isroutine(value) or isinstance(value, partial)):
                yield from self._held_by(value, f"{name}: ", is_own=False)
            elif is_firm and _is_fixed(value):
                yield name, value
            elif is_firm and type(value) in (dict, list) and value is not self._memory():
                yield HELD + name, value
                yield HINT + name, value
            else:
                yield HINT + prefix + name, value
                if is_firm and (row_id := _id_of(value)) is not None:
                    yield HELD + name, row_id

    def _note_outside(self, value: object) -> None:
        if id(value) not in self._outside and not isinstance(value, _PLAIN):
            self._outside.add(id(value))
            if inspect.isfunction(value):
                named = (value.__globals__.get(name) for name in value.__code__.co_names)
                self._outside.update(id(each) for each in named if not isinstance(each, _PLAIN))
                for cell in value.__closure__ or ():
                    self._outside.add(id(cell))
                    with suppress(ValueError):
                        self._note_outside(cell.cell_contents)


class Fit(NamedTuple):
    """How well a record fits a call. The least is the best."""

    #: Whether they have inputs of other names, as after a deploy.
    other_shape: bool
    differing_hints: int
    other_branch: bool
    slot: int


class Unclaimed:
    """The records of one name in one frame that no call of this run has taken yet."""

    def __init__(self, kind: str, name: str, do_steps_change: Callable[[str], bool]) -> None:
        self.kind = kind
        self.name = name
        self._do_steps_change = do_steps_change
        #: How many records the name has, claimed or not. They are in the slots from 1 to this.
        self.slots = 0
        #: The slot after which no record was found. Format 2 may have left some beyond a gap.
        self.looked_after = -1
        #: Whether a call has waited in vain for a better owner of a record.
        self.is_impatient = False
        self.records: OrderedDict[int, Record] = OrderedDict()
        #: How many are not void, claimed or not.
        self.live = 0
        #: How many of the unclaimed a run must come to.
        self.required = 0
        self._by_input: defaultdict[tuple[str, str], OrderedDict[int, None]] = defaultdict(
            OrderedDict
        )
        #: By an input's name, the digests that it has, and in how many of all the records.
        self._digests: defaultdict[str, set[str]] = defaultdict(set)
        self._counts: defaultdict[str, int] = defaultdict(int)

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots

    def has_given(self, slot: int) -> bool:
        return slot not in self.records

    def add(self, record: Record) -> None:
        slot = self.new_slot()
        if record.void:
            return
        self.records[slot] = record
        self.live += 1
        self.required += not record.may_be_outdated
        self._by_input["", record.branch][slot] = None
        for name, digest in (record.inputs or {}).items():
            self._by_input[name, digest][slot] = None
            if digest != ANY:
                self._digests[name].add(digest)
                self._counts[name] += 1

    def take(self, slot: int) -> Record:
        record = self.records.pop(slot)
        self.required -= not record.may_be_outdated
        for each in [("", record.branch), *(record.inputs or {}).items()]:
            del self._by_input[each][slot]
        return record

    def fits(self, inputs: Inputs, branch: str) -> list[Fit]:
        """Return the records that may be this call's, the best first."""
        if not self.records:
            return []
        telling = [each for each in inputs.items() if self._tells_apart(each[0])]
        alike = sorted(filter(None, map(self._by_input.get, [*telling, ("", branch)])), key=len)
        pools: list[Iterable[int]] = [*alike, self.records]
        candidates = (islice(slots, _MOST_CANDIDATES) for slots in pools)
        found = set()
        for slot in chain(islice(self.records, 1), *candidates):
            if fit := self._fit(slot, inputs, branch):
                found.add(fit)
                if not any(fit[:-1]):
                    break
        return sorted(found)

    def is_sure(self, fit: Fit, inputs: Inputs) -> bool:
        """Whether no call in another branch could fit the record better."""
        firm = [each for each in inputs.items() if each[0][0] != HINT]
        if fit.other_shape:
            return False
        if not fit.other_branch and (firm or not fit.differing_hints):
            return True
        evidence = firm if fit.differing_hints else inputs.items()
        telling = (each for each in evidence if len(self._digests[each[0]]) > 1)
        return any(self._by_input.get(each) == {fit.slot: None} for each in telling)

    def difference(self, inputs: Inputs) -> str:
        """Return the name of an input in which a call differs from the first record."""
        first = next(iter(self.records.values()), Record()).inputs or {}
        differing = [name for name in inputs if _differ(first.get(name, ANY), inputs[name])]
        return min(differing, key=lambda name: name[0] == HINT, default="its branch").lstrip(
            HELD + HINT
        )

    def _tells_apart(self, name: str) -> bool:
        if name[0] == HINT and self._counts[name] < self.live:
            return False
        return len(self._digests[name]) > 1 or self.live == 1

    def _fit(self, slot: int, inputs: Inputs, branch: str) -> Fit | None:
        record = self.records[slot]
        if record.inputs is None:  # of format 2, which went by order alone
            return Fit(False, 0, False, slot)
        hints = 0
        for name, digest in inputs.items():
            if name[0] == HINT:
                hints += _differ(record.inputs.get(name, "absent"), digest) and self._tells_apart(
                    name
                )
            elif _differ(record.inputs.get(name, ANY), digest):
                # Only when a step ends does its record say which inputs it changes.
                is_open = name[0] == HELD and not record.ended and record.branch == branch
                if not (is_open and self._do_steps_change(name)):
                    return None
        if all(name[0] == HINT for name in inputs.keys() ^ record.inputs.keys()):
            return Fit(False, hints, record.branch != branch, slot)
        # A deploy may have rewritten the call, if it is next in line and has the same values.
        is_next = slot == next(iter(self._by_input["", branch]), None)
        fewer, more = sorted((_values(inputs), _values(record.inputs)), key=len)
        return Fit(True, hints, False, slot) if is_next and fewer <= more else None


def is_same_call(one: Inputs, other: Inputs) -> bool:
    """Whether two calls have one function and the same values, whatever their names."""
    names = [name for name in one.keys() | other.keys() if name[0] != HINT or "its code" in name]
    return not any(_differ(one.get(name, "absent"), other.get(name, "absent")) for name in names)


def changed_by_steps(records: Iterable[Record]) -> set[str]:
    """Return the inputs that an ended step changed, or that unlike unfinished steps share."""
    changed: set[str] = set()
    first_holder: dict[str, object] = {}
    for record in records:
        inputs = record.inputs or {}
        changed.update(name for name, digest in inputs.items() if digest == ANY)
        if not record.ended:
            call = record.name, {each for each in inputs.items() if each[0][0] not in (HELD, HINT)}
            changed.update(name for name in inputs if first_holder.setdefault(name, call) != call)
    return changed


def _values(inputs: Inputs) -> set[str]:
    return {each for name, each in inputs.items() if name[0] != HINT and name != _COUNT} - {ANY}


def _differ(one: str, other: str) -> bool:
    return one != other and ANY not in (one, other)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _members(value: Any) -> Iterable[Any] | None:
    """Return what a container, a dataclass or a pydantic model holds. None for any other value."""
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, dict):
        return value.items()
    # Their other fields differ from run to run, or in a retry.
    if isinstance(value, Task):
        return [value.id]
    if isinstance(value, Message):
        return [("parts", value.parts), ("metadata", value.metadata)]
    if isinstance(value, Part):  # most of its fields are unset, and every replay digests questions
        return [(name, each) for name, unset in _UNSET if (each := getattr(value, name)) != unset]
    if dataclasses.is_dataclass(type(value)):
        fields = dataclasses.fields(value)
        return [(each.name, getattr(value, each.name, None)) for each in fields if each.compare]
    return vars(value).items() if hasattr(type(value), "__pydantic_fields__") else None


def _is_fixed(value: Any) -> bool:
    frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    if frozen or isinstance(value, tuple | frozenset):
        return all(map(_is_fixed, _members(value) or ()))
    return isinstance(value, _PLAIN)


def _id_of(value: object) -> object:
    """A database row is the same one, whatever has become of its other columns."""
    row_id = getattr(value, "__dict__", {}).get("id")
    return row_id if isinstance(row_id, int | str | UUID) else None


def _state_of(value: object) -> dict[str, object]:
    """Return the public, plain attributes of an object that has nothing else to be known by."""
    if _members(value) is not None or _id_of(value) is not None or isinstance(value, Incoming):
        return {}
    attributes = list(getattr(value, "__dict__", {}).items())
    return {name: each for name, each in attributes if name[0] != "_" and _is_fixed(each)}


class _Describer:
    """Makes a text that is the same for equal values, in any process.

    :param whole: Whether all of the value counts, or just its beginning.
    :param objects: Whether the attributes of any object count, or just its class.
    """

    def __init__(self, *, whole: bool, objects: bool = False) -> None:
        self._left = sys.maxsize if whole else _MOST_VALUES
        self._characters = None if whole else _MOST_CHARACTERS
        self._objects = objects
        self._holders: list[int] = []

    def text(self, value: Any) -> str:
        self._left -= 1
        if isinstance(value, str):
            return f"{len(value)}:{value[: self._characters]}"
        if isinstance(value, bytes):
            return hashlib.blake2b(value[: self._characters]).hexdigest()
        is_sequence = type(value) in (list, tuple)
        if not is_sequence and isinstance(value, _PLAIN):
            return repr(value)
        members = value if is_sequence else _members(value)
        if members is None and self._objects and len(self._holders) < _OBJECT_LEVELS:
            members = getattr(value, "__dict__", {}).items()
        if members is None or len(self._holders) > _MOST_LEVELS or id(value) in self._holders:
            return f"{type(value).__name__} {_id_of(value)}"
        is_set = isinstance(value, set | frozenset)
        if is_set and len(value) > self._left:  # it has no beginning
            return f"{len(value)} members"
        self._holders.append(id(value))
        texts = [
            self.text(each)
            for each in list(islice(members, max(self._left, 0)))
            if is_set or self._left > 0
        ]
        self._holders.pop()
        return f"[{','.join(texts if isinstance(value, list | tuple) else sorted(texts))}]"
