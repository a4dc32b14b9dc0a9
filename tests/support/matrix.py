"""Of a test's cross product over stores and dialects, the usual run takes a covering part.

A test still runs with each of its own cases, in each dialect, and on memory, Redis and
one of the SQL databases, which share their code. The other combinations are marked as slow.
The tests of the stores themselves, and those marked ``whole_matrix``, run in every combination.
"""

from collections import defaultdict
from pathlib import Path
from random import Random

import pytest

from tests.support.databases import SQL_KINDS

STORES = {"any_database", "shared_database"}
AXES = {*STORES, "dialect"}
STORE_TESTS = Path(__file__).parents[1] / "store"


def few_or_many(few, many):
    """A ``count`` of random rounds for the usual run, and a larger one for the slow run."""
    marks = [pytest.mark.slow, pytest.mark.timeout(600)]
    return pytest.mark.parametrize("count", [few, pytest.param(many, marks=marks)])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):  # which takes each test's first case, on no server
        return
    tests = defaultdict(list)
    for item in filter(_may_be_left_out, items):
        tests[item.nodeid.partition("[")[0]].append(item)
    for name, cases in tests.items():
        # So that tests differ in their choice, and each makes the same one in every run.
        Random(name).shuffle(cases)
        uncovered = set().union(*map(_covers, cases))
        while uncovered:
            cases.remove(best := max(cases, key=lambda case: len(_covers(case) & uncovered)))
            uncovered -= _covers(best)
        for case in cases:
            case.add_marker("slow")


def _may_be_left_out(item):
    return (
        hasattr(item, "callspec")
        and AXES & item.callspec.params.keys()
        and not item.path.is_relative_to(STORE_TESTS)
        and not any(map(item.get_closest_marker, ["slow", "whole_matrix"]))
    )


def _covers(item):
    parameters = item.callspec.params
    own_case = tuple(id(value) for name, value in parameters.items() if name not in AXES)
    return {own_case} | {
        (name, "sql" if name in STORES and value in SQL_KINDS else id(value))
        for name, value in parameters.items()
        if name in AXES
    }
