import pytest

from a2a_flask.testing import connect
from tests.turn.files.agent import act, filing_agent, parts_of


@pytest.fixture
def folder(tmp_path):
    """Where an app of ``make_app`` keeps its files by default."""
    return tmp_path / "instance" / "a2a-files"


@pytest.fixture
def filed(make_app):
    """Run a handler once. Returns the app, the task and its first file."""

    def run(handler=act, text="make 1000", token=None, **config):
        app = make_app(filing_agent(handler, guarded=bool(token)), **config)
        task = connect(app, token=token).send(text)
        return app, task, next(iter(parts_of(task)), None)

    return run
