"""The quick ways through ``jsontext`` give what the standard library's ``json`` gives."""

import enum
import json
from collections import OrderedDict
from datetime import date

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markupsafe import Markup

from a2a_flask.protocol import errors, jsontext

seeded = settings(derandomize=True, deadline=None, max_examples=80, database=None)

TRICKY = st.text('[]{}"\\,:\n\x00\x85\u2028é😀')
NEAR_64_BITS = st.builds(
    lambda power, offset, sign: sign * (2**power + offset),
    st.sampled_from([53, 63, 64, 65, 128, 2000]),
    st.integers(-2, 2),
    st.sampled_from([1, -1]),
)
GOOD = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**21), 10**21),
    NEAR_64_BITS,
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
    TRICKY,
)
BAD = st.sampled_from([float("nan"), float("inf"), float("-inf"), "\ud800", "a\udc00"])


def documents(leaves):
    return st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=12
    )


def depth_of(value):
    if not isinstance(value, (list, dict)):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@seeded
@given(documents(GOOD), st.booleans())
def test_a_good_value_comes_through_every_way_unchanged(value, ascii_only):
    text = json.dumps(value, ensure_ascii=ascii_only).encode()
    written = jsontext.encode(value), jsontext.encode_checked(value)
    copies = jsontext.parse(text), jsontext.checked_copy(value), jsontext.copy(value)
    # repr tells 1 from 1.0 and True, and 0.0 from -0.0.
    assert {repr(each) for each in (*copies, *map(json.loads, written))} == {repr(value)}
    assert [len(each.decode().splitlines()) for each in written] == [1, 1]


@seeded
@given(
    st.from_regex(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?([eE][+-]?[0-9]{1,2})?", fullmatch=True)
)
@example("19446744073709551616")
@example("2.2250738585072011e-308")
def test_a_number_is_read_as_json_reads_it(text):
    assert repr(jsontext.decode(text)) == repr(json.loads(text))


@seeded
@given(documents(GOOD), st.integers(0, 4))
def test_depth_is_that_of_the_value_whatever_its_strings_hold(value, limit):
    text = json.dumps(value).encode()
    if depth_of(value) > limit:
        with pytest.raises(errors.InvalidRequestError, match=f"at most {limit} levels"):
            jsontext.decode(text, limit)
    else:
        assert jsontext.decode(text, limit) == value


@seeded
@given(documents(GOOD), BAD)
def test_nan_and_half_surrogates_are_refused_both_ways(good, bad):
    value = [good, {"key": bad}]
    with pytest.raises(errors.JSONParseError, match=r"NaN|surrogate"):
        jsontext.decode(json.dumps(value))
    with pytest.raises(ValueError, match=r"NaN|surrogate"):
        jsontext.checked_copy(value)


@pytest.mark.parametrize("value", [{1}, b"a", date(2026, 1, 31), enum.Enum("Kind", "A").A])
def test_what_only_msgspec_could_write_is_refused(value):
    with pytest.raises(TypeError, match="as under 'key'"):
        jsontext.checked_copy({"key": value})


def test_subclasses_and_odd_keys_become_what_json_makes_of_them():
    value = OrderedDict({1: Markup("<b>"), None: (enum.IntEnum("Kind", "A").A,)})
    assert repr(jsontext.checked_copy(value)) == "{'1': '<b>', 'null': [1]}"
    assert jsontext.encode_checked([Markup("<b>")]) == b'["<b>"]'


def test_a_value_may_appear_twice_but_not_inside_itself():
    shared = [1]
    assert jsontext.checked_copy([shared, shared]) == [[1], [1]]
    shared += shared, shared
    for check in jsontext.check, jsontext.checked_copy:
        with pytest.raises(ValueError, match="contains itself"):
            check(shared)
