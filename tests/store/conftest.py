from contextlib import closing

import pytest

from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from a2a_flask.store.records import Phase
from tests.store.samples import ALICE
from tests.support.databases import ALL_KINDS, fresh_database


@pytest.fixture
def open_at(stack):
    def open_url(url, lease=30, migrate=True):
        return stack.enter_context(closing(open_store(Address.parse(url), lease, migrate=migrate)))

    return open_url


@pytest.fixture(scope="module", params=ALL_KINDS)
def _module_stores(request, tmp_path_factory):
    with fresh_database(request.param, tmp_path_factory.mktemp("store")) as url:
        one, other = (open_store(Address.parse(url), 30) for _ in range(2))
        with closing(one), closing(other):
            yield one, one if request.param == "memory" else other


@pytest.fixture
def store(_module_stores):
    """Each kind of store, with no tasks of ``ALICE``'s agent. A module shares its database."""
    store = _module_stores[0]
    yield store
    store.delete([row.id for phase in Phase for row in store.each_in_phase(ALICE.agent, phase)])


@pytest.fixture
def peer(_module_stores):
    """The same database through other connections, as another process has it."""
    return _module_stores[1]
