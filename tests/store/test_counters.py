"""The counts and counters behind the metrics, on every kind of store."""

from concurrent.futures import ThreadPoolExecutor

from a2a_flask.store.records import Phase
from tests.store.samples import ALICE, create


def test_tasks_are_counted_by_agent_and_phase(store):
    for phase in (Phase.WAITING, Phase.PAUSED, Phase.PAUSED):
        create(store, phase=phase)
    counts = {phase: store.count_in_phase(ALICE.agent, phase) for phase in Phase}
    assert counts == {**dict.fromkeys(Phase, 0), Phase.WAITING: 1, Phase.PAUSED: 2}
    assert store.count_in_phase("another", Phase.PAUSED) == 0


def test_processes_that_add_at_once_lose_no_count(store, peer):
    names = ["Größe 🙂 " * 50, "a", "A"]

    def add(round_):
        order = names[:: 1 if round_ % 2 else -1]
        (store if round_ % 2 else peer).counters.update(dict.fromkeys(order, 2**40), {})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(40)))
    assert store.counters.read() == dict.fromkeys(names, 40 * 2**40)
    store.counters.update({}, dict.fromkeys(names, 0))


def test_a_level_is_replaced_and_at_zero_removed(store, peer):
    for level in (5, 3):
        store.counters.update({}, {"level": level})
        assert peer.counters.read() == {"level": level}
    store.counters.update({}, {"level": 0})
    assert peer.counters.read() == {}
