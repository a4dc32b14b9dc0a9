"""Finding a conversation's latest tasks among many."""

import random
from itertools import islice

import pytest

from a2a_flask import Message
from a2a_flask.log.notes import Envelope
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from a2a_flask.store.records import Phase
from a2a_flask.turn.incoming import Incoming
from tests.store.samples import ALICE, append, creation, new_row, status


@pytest.fixture
def store():
    store = open_store(Address.parse("memory://"), 30)
    yield store
    store.close()


def add(store, times):
    """Tasks and answers by turns, each made and last updated at a pair of times."""
    rows = [
        new_row(
            id=f"00000000-{made:04x}-7000-8000-{number:012x}",
            updated=updated,
            phase=Phase.PAUSED if number % 3 else Phase.ANSWERED,
        )
        for number, (made, updated) in enumerate(times)
    ]
    store.commit(list(map(creation, rows)))
    return sorted(rows, key=lambda row: row.id, reverse=True)


def earlier_rows(store):
    return Incoming(
        store, ALICE, Message(parts=[], context_id="context"), Envelope()
    )._earlier_rows()


@pytest.mark.parametrize("seed", range(3))
def test_they_come_in_the_order_they_were_made_however_they_were_updated(store, seed):
    chance = random.Random(seed)
    made = [chance.randrange(10 ** (seed + 1)) for _ in range(600)]
    rows = add(store, [(time, time + chance.choice([0, 0, 1, 30, 5000])) for time in made])
    assert list(earlier_rows(store)) == rows


def test_one_that_is_updated_meanwhile_keeps_its_place(store):
    rows = add(store, [(time, time) for time in range(100)])
    found = earlier_rows(store)
    first = next(found)
    append(store, rows[-2], status(), updated=500)
    assert [row.id for row in [first, *found]] == [row.id for row in rows]


def test_the_latest_cost_the_same_among_ten_times_as_many(store, monkeypatch):
    sizes, search = [], store.search

    def counted(*arguments):
        sizes[-1] += len(page := search(*arguments))
        return page

    monkeypatch.setattr(store, "search", counted)
    for times in (range(100), range(100, 1000)):
        rows = add(store, [(time, time + 1) for time in times])
        sizes.append(0)
        assert list(islice(earlier_rows(store), 4)) == rows[:4]
    assert sizes[0] == sizes[1] < 100
